// The overview's charts. The server gives only each figure's present value, and the browser keeps the earlier ones.

const HISTORY_MS = 120000;
// Samples further apart than this are not joined, so that a gap shows as one.
const GAP_MS = 6000;
// With less time or a lower peak than these, a chart would make much of very little.
const LEAST_SPAN_MS = 20000;
const LEAST_PEAK = 10;

function svgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  return element;
}

// addSample returns the chart's recent samples. They are in the session's storage, to outlive a visit to another page.
function addSample(chart, sample) {
  const stored = JSON.parse(sessionStorage.getItem(chart) ?? "[]");
  const samples = stored.filter((earlier) => sample.at - earlier.at <= HISTORY_MS);
  samples.push(sample);
  sessionStorage.setItem(chart, JSON.stringify(samples));
  return samples;
}

// unbrokenRuns splits the samples at each gap and at each unknown value.
function unbrokenRuns(samples) {
  const runs = [];
  let previous = null;
  for (const sample of samples) {
    if (sample.value === null) {
      previous = null;
      continue;
    }
    if (previous === null || sample.at - previous.at > GAP_MS) {
      runs.push([]);
    }
    runs.at(-1).push(sample);
    previous = sample;
  }
  return runs;
}

// draw adds the figure's value to its chart. A value that is unknown or stale ends the line.
function draw(figure, isCurrent) {
  const { chart, value } = figure.dataset;
  const now = Date.now();
  const samples = addSample(chart, { at: now, value: isCurrent && value ? Number(value) : null });

  // The picture is 100 by 100, with the present at the right and a margin of 2 above and below the line.
  const peak = Math.max(...samples.map((sample) => sample.value), LEAST_PEAK);
  const span = Math.max(now - samples[0].at, LEAST_SPAN_MS);
  const x = (sample) => 100 - (100 * (now - sample.at)) / span;
  const y = (sample) => 98 - (96 * sample.value) / peak;

  const picture = svgElement("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `The last ${Math.round(span / 1000)} seconds`,
  });
  for (const run of unbrokenRuns(samples)) {
    const line = run.map((sample) => `${x(sample)},${y(sample)}`).join(" ");
    const areaBelow = `${x(run[0])},100 ${line} ${x(run.at(-1))},100`;
    picture.append(svgElement("polygon", { points: areaBelow }), svgElement("polyline", { points: line }));
  }
  figure.querySelector("svg")?.remove();
  figure.append(picture);
}

export function drawCharts(main, isCurrent) {
  for (const figure of main.querySelectorAll("[data-chart]")) {
    draw(figure, isCurrent);
  }
}
