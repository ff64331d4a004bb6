import { chart } from "./chart.js";
import { age, el, get, number } from "./dom.js";
import { trace } from "./trace.js";

const byId = (id) => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const about = (n, exact) => (exact ? "" : "~") + number(n);
const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

const charts = [
  [chart("Events a second"), (s) => s.rate],
  [chart("Backlog in Postgres"), (s) => s.backlog],
  [chart("Unacknowledged by groups"), (s) => sum(s.groups, (g) => g.lag + g.pending)],
];

function group(g) {
  const facts = [`lag ${about(g.lag, g.lag_exact)}`, `${number(g.pending)} pending`];
  if (g.lag_seconds > 0) facts.push(`oldest ${age(g.lag_seconds)}`);
  return el("div", "card",
    el("div", "title", el("strong", "", g.name), el("span", g.consumers ? "good" : "bad", counted(g.consumers, "consumer"))),
    el("div", "title", el("span", "faint", facts.join(" · ")), g.dead_letters ? el("span", "bad", counted(g.dead_letters, "dead letter")) : null));
}

function flow(s) {
  const holds = s.settings.mode === "pubsub" ? "Pub/Sub only" : `${number(s.length)} entries${s.shards > 1 ? ` in ${s.shards} shards` : ""}`;
  return el("div", "flow",
    el("div", "card",
      el("strong", "", `${about(s.backlog, s.backlog_exact)} waiting`),
      el("div", "faint", `${number(s.rate)} a second${s.backlog ? ` · oldest ${age(s.backlog_seconds)}` : ""}`)),
    el("div", "card",
      el("div", "title", el("strong", "", s.name), el("span", s.state, s.state.replace("_", " "))),
      el("div", "faint", holds)),
    el("div", "groups", ...(s.groups.length ? s.groups.map(group) : [el("div", "card faint", "No group reads this stream.")])));
}

// Leaving unchanged content alone lets people select and copy a cure.
function show(id, children) {
  const node = byId(id);
  if (node.textContent !== children.map((child) => child.textContent).join("")) node.replaceChildren(...children);
}

async function refresh() {
  try {
    const status = await get("dashboard/status");
    show("relay", [status.relay ? el("span", "good", `● ${status.relay} is relaying`) : el("span", "bad", "● No relay is working")]);
    show("problems", status.problems.map((p) => el("div", "card problem", el("strong", "", p.text), el("p", "faint", p.cure))));
    show("streams", status.streams.length ? status.streams.map(flow) : [el("div", "card faint", "No stream yet. Write an event, and it appears here.")]);
    byId("charts").replaceChildren(...charts.map(([draw, value]) => draw(sum(status.streams, value))));
  } catch (error) {
    show("relay", [el("span", "bad", `● These figures are stale: ${error.message}`)]);
  }
  setTimeout(refresh, 1000);
}

byId("lookup").addEventListener("submit", async (event) => {
  event.preventDefault();
  byId("trace").hidden = false;
  byId("trace").replaceChildren("Searching…");
  byId("trace").replaceChildren(...(await trace(byId("event-id").value.trim())));
});
refresh();
