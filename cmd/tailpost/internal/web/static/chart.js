const WINDOW_MS = 120000;
// Samples further apart than this are not joined, so that a gap shows as one.
const GAP_MS = 6000;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// draw adds the figure's value to its last two minutes, which outlive a visit to another page.
// A value that is unknown or stale ends the line.
export function draw(figure, current) {
  const { chart, value } = figure.dataset;
  const now = Date.now();
  const samples = JSON.parse(sessionStorage.getItem(chart) ?? "[]").filter((s) => now - s.at <= WINDOW_MS);
  samples.push({ at: now, value: current && value ? Number(value) : null });
  sessionStorage.setItem(chart, JSON.stringify(samples));

  const peak = Math.max(...samples.map((s) => s.value), 10);
  const span = Math.max(now - samples[0].at, 20000);
  const lines = [[]];
  samples.forEach((s, i) => {
    if (s.value === null || s.at - samples[i - 1]?.at > GAP_MS) lines.push([]);
    if (s.value !== null) lines.at(-1).push([100 - (100 * (now - s.at)) / span, 98 - (96 * s.value) / peak]);
  });
  figure.querySelector("svg")?.remove();
  figure.append(shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `The last ${Math.round(span / 1000)} seconds` },
    ...lines.filter((line) => line.length).flatMap((line) => [
      shape("polygon", { points: `${line[0][0]},100 ${line.join(" ")} ${line.at(-1)[0]},100` }),
      shape("polyline", { points: line.join(" ") }),
    ])));
}
