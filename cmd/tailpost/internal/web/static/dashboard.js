// The server renders every page whole. This script fetches the page again, and says how old it is.

import { drawCharts } from "./chart.js";
import * as freshness from "./freshness.js";
import { decorate, watchForms, watchKeyboard } from "./page.js";
import { isPointerDown, patch, wouldLoseSelection } from "./patch.js";

const main = document.querySelector("main");

const PULSE_PERIOD_MS = 1000;
const PULSE_TIMEOUT_MS = 3000;
const PAGE_TIMEOUT_MS = 35000;
// A page that is costly to make is fetched less often: the rest between two loads is longer than a load.
const REST_PER_LOAD = 3;
const LEAST_REST_MS = 1000;
const MOST_REST_MS = 10000;

// sleep ends early if the signal is aborted.
function sleep(ms, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, ms);
    signal?.addEventListener("abort", resolve);
  });
}

function get(path, signal) {
  // A page that was opened with a password in its address may not fetch a relative one.
  const address = new URL(path, location.origin + location.pathname);
  return fetch(address, { signal });
}

// describeRefusal is for an answer that is not the dashboard's own, such as a proxy's.
function describeRefusal(response) {
  if (response.status === 401 || response.redirected) {
    return "You are no longer signed in. Reload the page to sign in again.";
  }
  return `The relay that serves this page, or a proxy in front of it, answers with status ${response.status}.`;
}

async function fetchPulse() {
  try {
    const response = await get("dashboard/pulse", AbortSignal.timeout(PULSE_TIMEOUT_MS));
    if (!response.ok || response.redirected) {
      return { trouble: describeRefusal(response) };
    }
    return await response.json();
  } catch {
    return { trouble: "The relay that serves this page does not answer." };
  }
}

// Aborting this ends the present load or rest, so that the page is fetched at once.
let round = new AbortController();

async function watchPulse() {
  let previous = null;
  while (true) {
    const pulse = await fetchPulse();
    freshness.notePulse(pulse);
    const hasChanged = previous !== null && (pulse.trouble !== previous.trouble || pulse.lacking !== previous.lacking);
    if (hasChanged) {
      round.abort();
    }
    previous = pulse;
    await sleep(PULSE_PERIOD_MS);
  }
}

// reload fetches the page again. If that fails, what is shown stays, and is marked as stale.
async function reload(signal) {
  const response = await get(location.search, AbortSignal.any([signal, AbortSignal.timeout(PAGE_TIMEOUT_MS)]));
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const newMain = page.querySelector("main[data-age-ms]");
  if (newMain === null) {
    freshness.noteFailure(describeRefusal(response));
    return;
  }
  if (response.status >= 500) {
    freshness.noteFailure(newMain.querySelector("#error").textContent);
    return;
  }

  decorate(newMain);
  if (isPointerDown()) {
    return; // What is about to be clicked must not move.
  }
  if (wouldLoseSelection(main, newMain)) {
    freshness.noteFailure("The selected text has changed. The page waits until you deselect it.");
    return;
  }
  patch(main, newMain);
  freshness.noteShown(main);
}

async function keepCurrent() {
  let lastLoadMs = 0;
  let restMs = LEAST_REST_MS;
  while (true) {
    await sleep(restMs, round.signal);
    round = new AbortController();
    if (document.hidden) {
      continue;
    }

    const began = Date.now();
    try {
      await reload(round.signal);
    } catch {
      if (!round.signal.aborted) {
        freshness.noteFailure("The page cannot be loaded.");
      }
    }
    drawCharts(main, !freshness.isStale());

    // One slow load may have waited out an outage. It takes two to show that the page is costly.
    const loadMs = Date.now() - began;
    const costMs = Math.min(loadMs, lastLoadMs);
    lastLoadMs = loadMs;
    restMs = round.signal.aborted ? 0 : Math.min(Math.max(REST_PER_LOAD * costMs, LEAST_REST_MS), MOST_REST_MS);
  }
}

decorate(main);
freshness.noteShown(main);
drawCharts(main, !freshness.isStale());
watchKeyboard();
watchForms();
watchPulse();
if ("live" in main.dataset) {
  document.addEventListener("visibilitychange", () => round.abort());
  keepCurrent();
}
