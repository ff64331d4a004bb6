import { draw } from "./chart.js";

const main = document.querySelector("main");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
// A page that was opened with a password in its address may not fetch a relative one.
const get = (path, ms) => fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(ms) });

// Each says why what is shown may be out of date, or is empty.
const doubts = { pulse: "", page: "" };
let currentAt = new Date();

function doubt(source, why) {
  doubts[source] = why;
  const reason = doubts.pulse || doubts.page;
  const banner = document.getElementById("stale");
  if (!reason) currentAt = new Date();
  const text = reason && `Stale since ${currentAt.toLocaleTimeString()}. ${reason}`;
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !reason;
  document.body.classList.toggle("stale", Boolean(reason));
}

async function feelPulse() {
  for (;; await sleep(1000)) {
    let pulse = { trouble: "The relay that serves this page does not answer." };
    try {
      pulse = await (await get("dashboard/pulse", 3000)).json();
    } catch { /* that is the trouble */ }
    document.getElementById("relay").textContent = pulse.relay ? `${pulse.relay} is relaying.` : "";
    doubt("pulse", pulse.trouble);
  }
}

function decorate() {
  document.title = `${main.querySelector("h1").textContent} · Tailpost`;
  for (const time of main.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const precise = time.closest(".timeline") ? { fractionalSecondDigits: 3 } : {};
    const day = at.toDateString() === new Date().toDateString() ? {} : { year: "numeric", month: "short", day: "numeric" };
    time.title = time.dateTime;
    time.textContent = at.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false, ...precise });
  }
}

const drawCharts = () => main.querySelectorAll("[data-chart]").forEach((figure) => draw(figure, !doubts.pulse && !doubts.page));

// Only the blocks that have changed are replaced, so that a selection, a half-typed filter and the focus stay.
let shown = [...main.children].map((block) => block.outerHTML);
function update(next) {
  const blocks = [...next.children];
  const focused = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const html = blocks.map((block) => block.outerHTML);
  blocks.forEach((block, i) => {
    const old = main.children[i];
    if (!old) main.append(block);
    else if (html[i] !== shown[i] && !(document.activeElement.matches("input") && old.contains(document.activeElement))) old.replaceWith(block);
  });
  while (main.children.length > blocks.length) main.lastElementChild.remove();
  shown = html;
  if (focused && document.activeElement === document.body) [...main.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus();
  decorate();
}

// A page that is costly to make is fetched less often.
async function keepCurrent() {
  for (let took = 0; ; drawCharts()) {
    await sleep(Math.min(Math.max(1000, 3 * took), 10000));
    if (document.hidden) continue;
    const began = Date.now();
    const slow = setTimeout(() => doubt("page", "The page is slow to load."), 4000);
    try {
      const response = await get(main.dataset.live, 35000);
      const next = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
      const failed = response.status >= 500;
      if (!failed) update(next);
      doubt("page", failed ? next.querySelector("#error").textContent : "");
      took = failed ? 0 : Date.now() - began;
    } catch {
      doubt("page", "The page cannot be loaded.");
    }
    clearTimeout(slow);
  }
}

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    document.getElementById("search").select();
  }
});
decorate();
drawCharts();
feelPulse();
if (main.dataset.live) keepCurrent();
