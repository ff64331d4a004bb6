import { el, get } from "./dom.js";

const STAGES = {
  delayed: "waiting for its time",
  written: "committed, and waiting for the relay",
  sequenced: "sequenced, and waiting in Postgres",
  published: "sent to Pub/Sub only",
  in_stream: "in the stream",
  trimmed: "sent, and since trimmed from the stream",
  expired: "not in this outbox any more",
  unknown: "not found: its transaction is open or rolled back, it was cancelled, or it is past the retention",
};

const row = (name, ...value) => el("tr", "", el("th", "", name), el("td", "", ...value));

export async function trace(id) {
  let t;
  try {
    t = await get(`dashboard/trace?id=${encodeURIComponent(id)}`);
  } catch (error) {
    return [el("p", "bad", error.message)];
  }
  const payload = t.payload ?? (t.written_at || t.deliver_at ? "hidden: start the relay with --show-payloads" : "");
  const facts = [
    ["Is", STAGES[t.stage]], ["Stuck", t.stuck], ["Stream", t.stream], ["Key", t.key], ["Type", t.type], ["Due", t.deliver_at],
    ["Written", t.written_at], ["Sequenced", t.sequenced_at], ["Entry", t.entry_id && `${t.entry_id} in ${t.redis_key}`], ["Payload", payload],
  ];
  return [
    el("strong", "", `Event ${t.event_id}`),
    el("table", "",
      ...facts.filter(([, value]) => value).map(([name, value]) => row(name, value)),
      ...t.groups.map((g) => row("Group", `${g.name}: `, el("strong", g.state, g.state), g.error ? ` after ${g.attempts} failure(s): ${g.error}` : null))),
  ];
}
