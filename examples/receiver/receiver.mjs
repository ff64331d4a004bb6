// Receives events from `tailpost push`, and applies each once:
//   npm install && DATABASE_URL=postgres://... WEBHOOK_SECRET=whsec_... node receiver.mjs
//   TAILPOST_PUSH_SECRET=whsec_... tailpost push orders receipts --url http://127.0.0.1:3000
import { createHmac, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import pg from "pg";

const key = Buffer.from(process.env.WEBHOOK_SECRET.replace(/^whsec_/, ""), "base64");
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL }).on("error", console.error);
await pool.query(`CREATE TABLE IF NOT EXISTS received (id text PRIMARY KEY);
                  CREATE TABLE IF NOT EXISTS receipts (n serial, customer text, body bytea)`);

function signed({ "webhook-id": id, "webhook-timestamp": time, "webhook-signature": signatures = "" }, body) {
  const expected = Buffer.from("v1," + createHmac("sha256", key).update(`${id}.${time}.`).update(body).digest("base64"));
  const matches = (given) => given.length === expected.length && timingSafeEqual(given, expected);
  return Math.abs(Date.now() / 1000 - time) < 300 && signatures.split(" ").some((s) => matches(Buffer.from(s)));
}

// Delivery is at least once, so the id is recorded in the same transaction as the effect.
async function apply(db, headers, body) {
  await db.query("BEGIN");
  const { rowCount } = await db.query("INSERT INTO received VALUES ($1) ON CONFLICT DO NOTHING", [headers["webhook-id"]]);
  if (rowCount) {
    await db.query("INSERT INTO receipts (customer, body) VALUES ($1, $2)", [decodeURIComponent(headers["ce-subject"] ?? ""), body]);
  }
  await db.query("COMMIT");
}

createServer(async (request, response) => {
  let db;
  try {
    const body = await buffer(request);
    if (!signed(request.headers, body)) return response.writeHead(401).end("bad signature");
    db = await pool.connect();
    await apply(db, request.headers, body);
    db.release();
    response.writeHead(204).end();
  } catch (error) {
    db?.release(true);
    response.writeHead(db ? 500 : 503).end(error.message); // 500 uses an attempt, and 503 none
  }
}).listen(process.env.PORT ?? 3000, "127.0.0.1");
