// The server renders every page whole. This script only fetches the page again, and says when it is stale.

import { draw } from "./chart.js";

const main = document.querySelector("main");

function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

function get(path, timeoutMs) {
  // A page that was opened with a password in its address may not fetch a relative one.
  const address = new URL(path, location.origin + location.pathname);
  return fetch(address, { signal: AbortSignal.timeout(timeoutMs) });
}

// Each of these says why what is shown may be out of date, or is empty.
const staleReasons = { pulse: "", page: "" };
let lastCurrentAt = new Date();

function staleReason() {
  return staleReasons.pulse || staleReasons.page;
}

function setStaleReason(source, why) {
  staleReasons[source] = why;
  const reason = staleReason();
  let text = "";
  if (reason) {
    text = `Stale since ${lastCurrentAt.toLocaleTimeString()}. ${reason}`;
  } else {
    lastCurrentAt = new Date();
  }

  const banner = document.getElementById("stale");
  // A screen reader announces the banner each time that its text is set.
  if (banner.textContent !== text) {
    banner.textContent = text;
  }
  banner.hidden = !reason;
  document.body.classList.toggle("stale", Boolean(reason));
}

async function fetchPulse() {
  try {
    const response = await get("dashboard/pulse", 3000);
    return await response.json();
  } catch {
    return { trouble: "The relay that serves this page does not answer." };
  }
}

async function watchPulse() {
  while (true) {
    const pulse = await fetchPulse();
    document.getElementById("relay").textContent = pulse.relay ? `${pulse.relay} is relaying.` : "";
    setStaleReason("pulse", pulse.trouble);
    await sleep(1000);
  }
}

// localize shows a time in the viewer's zone, with its date unless that is today.
function localize(time) {
  const at = new Date(time.dateTime);
  const format = { hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false };
  if (at.toDateString() !== new Date().toDateString()) {
    Object.assign(format, { year: "numeric", month: "short", day: "numeric" });
  }
  if (time.closest(".timeline")) {
    format.fractionalSecondDigits = 3;
  }
  time.title = time.dateTime;
  time.textContent = at.toLocaleString([], format);
}

function decorate() {
  document.title = `${main.querySelector("h1").textContent} · Tailpost`;
  for (const time of main.querySelectorAll("time")) {
    localize(time);
  }
}

function drawCharts() {
  const isCurrent = !staleReason();
  for (const figure of main.querySelectorAll("[data-chart]")) {
    draw(figure, isCurrent);
  }
}

// The HTML of each block of the page as the server sent it, before this script decorated it.
let shownHTML = [...main.children].map((block) => block.outerHTML);

function isBeingTypedIn(block) {
  return document.activeElement.matches("input") && block.contains(document.activeElement);
}

// update replaces only the blocks that have changed, so that a selection, a half-typed filter and the focus stay.
function update(newMain) {
  const focusedLink = main.contains(document.activeElement) ? document.activeElement.getAttribute("href") : null;
  const blocks = [...newMain.children];
  const html = blocks.map((block) => block.outerHTML);

  for (const [i, block] of blocks.entries()) {
    const old = main.children[i];
    if (!old) {
      main.append(block);
    } else if (html[i] !== shownHTML[i] && !isBeingTypedIn(old)) {
      old.replaceWith(block);
    }
  }
  while (main.children.length > blocks.length) {
    main.lastElementChild.remove();
  }
  shownHTML = html;

  const lostFocus = focusedLink && document.activeElement === document.body;
  if (lostFocus) {
    const links = [...main.querySelectorAll("a")];
    links.find((link) => link.getAttribute("href") === focusedLink)?.focus();
  }
  decorate();
}

// reload fetches the page again, and returns whether that worked. If not, what is shown stays, and is marked as stale.
async function reload() {
  const slowTimer = setTimeout(() => setStaleReason("page", "The page is slow to load."), 4000);
  try {
    const response = await get(main.dataset.live, 35000);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const newMain = page.querySelector("main");
    if (response.status >= 500) {
      setStaleReason("page", newMain.querySelector("#error").textContent);
      return false;
    }
    update(newMain);
    setStaleReason("page", "");
    return true;
  } catch {
    setStaleReason("page", "The page cannot be loaded.");
    return false;
  } finally {
    clearTimeout(slowTimer);
  }
}

// A page that is costly to make is fetched less often.
async function keepCurrent() {
  let tookMs = 0;
  while (true) {
    await sleep(Math.min(Math.max(1000, 3 * tookMs), 10000));
    if (!document.hidden) {
      const began = Date.now();
      const worked = await reload();
      tookMs = worked ? Date.now() - began : 0;
    }
    drawCharts();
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
watchPulse();
if (main.dataset.live) {
  keepCurrent();
}
