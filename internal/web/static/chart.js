import { el, number } from "./dom.js";

const WINDOW_MS = 120000;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// chart returns a function that takes a new value and draws the last two minutes.
export function chart(title) {
  let samples = [];
  return (value) => {
    const now = Date.now();
    samples = [...samples.filter((s) => now - s.at <= WINDOW_MS), { at: now, value }];
    const span = Math.max(now - samples[0].at, 20000);
    const peak = Math.max(...samples.map((s) => s.value));
    const x = (s) => 100 - (100 * (now - s.at)) / span;
    const points = samples.map((s) => `${x(s)},${100 - (100 * s.value) / Math.max(peak, 10)}`).join(" ");
    return el("div", "card",
      el("h2", "", title),
      el("div", "figure", number(value)),
      shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}, peak ${number(peak)}` },
        shape("polygon", { points: `${x(samples[0])},100 ${points} 100,100` }),
        shape("polyline", { points })),
      el("div", "title faint", el("span", "", `last ${Math.round(span / 1000)} s`), el("span", "", `peak ${number(peak)}`)));
  };
}
