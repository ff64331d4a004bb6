// Says how old the page is, and why, and which servers it has to do without.

import { localize } from "./page.js";

// A page that is older than the first says so. One that is older than the second is stale, whatever the reason.
const OLD_MS = 2000;
const STALE_MS = 20000;

const isLive = "live" in document.querySelector("main").dataset;

// When the facts on the page were read, by this browser's clock.
let readAt = Date.now();
// When the pulse last found that no page could be current.
let troubledAt = 0;
// Each of these says why the page is not current, or is empty.
let pulseTrouble = "";
let pageTrouble = "";

export function notePulse(pulse) {
  pulseTrouble = pulse.trouble;
  if (pulse.trouble) {
    troubledAt = Date.now();
  }
  setText(document.getElementById("relay"), pulse.relay ? `${pulse.relay} is relaying.` : "");
  setAlert(document.getElementById("lacking"), pulse.lacking ?? "");
  show();
}

// noteShown dates the page by what the server has said of its content.
export function noteShown(main) {
  readAt = Date.now() - Number(main.dataset.ageMs);
  pageTrouble = main.dataset.whyOld;
  show();
}

export function noteFailure(why) {
  pageTrouble = why;
  show();
}

export function isStale() {
  return staleReason() !== "";
}

function staleReason() {
  if (pulseTrouble || pageTrouble) {
    return pulseTrouble || pageTrouble;
  }
  // The end of an outage does not make current what was read before it.
  const isBehind = readAt < troubledAt || Date.now() - readAt > STALE_MS;
  return isLive && isBehind ? "It is being fetched again." : "";
}

function describeAge(ms) {
  const seconds = Math.floor(ms / 1000);
  return seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} min`;
}

// A screen reader announces an alert each time that its text is set.
function setText(element, text) {
  if (element.textContent !== text) {
    element.textContent = text;
  }
}

function setAlert(element, text) {
  setText(element, text);
  element.hidden = text === "";
}

function show() {
  const dated = document.getElementById("dated");
  const time = dated.querySelector("time");
  time.dateTime = new Date(readAt).toISOString();
  localize(time);

  const ageMs = Date.now() - readAt;
  const isOld = ageMs > OLD_MS;
  dated.classList.toggle("old", isOld && isLive);
  setText(document.getElementById("age"), isOld ? `, ${describeAge(ageMs)} ago` : "");

  const reason = staleReason();
  setAlert(document.getElementById("stale"), reason ? `Stale since ${time.textContent}. ${reason}` : "");
  document.body.classList.toggle("stale", reason !== "");
}

// The page grows older even while no answer comes.
setInterval(show, 500);
