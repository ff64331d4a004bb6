package integration

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/wire"
)

// This file has the tests' SQL on Tailpost's private tables, which are all but the outbox.
// A change to one of those tables is mended here.

// Sets of rows in a consumer's database, for count and untilRows.
const (
	inboxRows         = `tailpost.inbox`
	inboxRowsOfGroup  = `tailpost.inbox JOIN tailpost.subscriptions ON id = subscription WHERE group_name = $1`
	inboxRowsOfEvent  = `tailpost.inbox WHERE event_id = tailpost.pack_id($1)`
	inboxRowsKeptOpen = `tailpost.inbox WHERE processed_at > now()`
	discardedRows     = `tailpost.inbox WHERE discarded`

	parkedRows      = `tailpost.parked`
	parkedRowsLater = `tailpost.waiting WHERE due > now()`

	waitingKeyRows     = `tailpost.waiting_keys`
	keysThatAreDue     = `tailpost.waiting_keys WHERE due <= now()`
	keysDueInADay      = `tailpost.waiting_keys WHERE due - now() BETWEEN '23:50' AND '24:00'`
	heldKeyRows        = `tailpost.waiting_keys WHERE letter IS NOT NULL`
	keysHeldByLetter   = `tailpost.waiting_keys WHERE letter = $1`
	letterRows         = `tailpost.dead_letters`
	lettersToRetry     = `tailpost.dead_letters WHERE retry`
	lettersAtRest      = `tailpost.dead_letters WHERE NOT retry`
	lettersAtRestAfter = `tailpost.dead_letters WHERE NOT retry AND attempts = $1`

	pausesThatConsumersSaw = `tailpost.subscriptions WHERE paused`
	pausesKnownAtSchemaSix = `tailpost.known_controls WHERE paused`
	idsOfGroupAtSchemaSix  = `tailpost.inbox WHERE group_name = $1`
	horizonRows            = `tailpost.horizons`
	horizonsThatHaveMoved  = `tailpost.horizons WHERE since > '2000-01-01'`
)

// Sets of rows in a source's database, for count and untilRows.
const (
	logRows      = `tailpost.log`
	leftoverRows = `tailpost.leftovers`
	delayedRows  = `tailpost.delayed`
	settingsRows = `tailpost.settings`
	placeRows    = `tailpost.places`

	controlRows   = `tailpost.group_controls`
	pausedGroups  = `tailpost.group_controls WHERE paused`
	resumedGroups = `tailpost.group_controls WHERE NOT paused`

	laneRows                = `tailpost.lanes`
	levelLanes              = `tailpost.lanes WHERE NOT behind`
	lanesOfTwoShards        = `tailpost.lanes WHERE shards = 2`
	levelLanesOfTwoShards   = `tailpost.lanes WHERE shards = 2 AND NOT behind`
	levelLanesWithoutAKey   = `tailpost.lanes WHERE shards = 0 AND NOT behind`
	flowingLanesWithoutAKey = `tailpost.lanes WHERE shards = 0 AND hold = ''`
	heldLanes               = `tailpost.lanes WHERE hold <> ''`
	lanesHeldAs             = `tailpost.lanes WHERE hold = $1`
	lanesHeldBecause        = `tailpost.lanes WHERE strpos(cause, $1) > 0`
	lanesOfBillingAlone     = `tailpost.lanes WHERE groups = '{billing}'`
	lanesDoneWithAReplay    = `tailpost.lanes
		WHERE NOT behind AND replays = 1 AND (floor_batch, floor_id) = (head_batch, head_id)`

	leaseHeldBy      = `tailpost.relay WHERE holder_name = $1`
	leaseGivenUp     = `tailpost.relay WHERE holder_id IS NULL AND expires_at < now()`
	checkpointAtHead = `tailpost.relay WHERE checkpoint_batch = (SELECT max(batch) FROM tailpost.log)`
)

// eventsIn lists the event ids of a set of rows.
func (e *env) eventsIn(rows string) []string {
	e.Helper()
	return column[string](e, `SELECT event_id FROM `+rows)
}

// seededTables are those in which a migration stores a row.
var seededTables = []string{"log", "relay", "published"}

func (e *env) emptyTable(name string) { e.exec(`TRUNCATE tailpost.` + name) }

// requireLaterPrograms does what a later migration would that stops today's programs.
func (e *env) requireLaterPrograms() {
	e.exec(fmt.Sprintf(`
		BEGIN;
		LOCK TABLE tailpost.inbox IN EXCLUSIVE MODE;
		CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN %[1]d;
		CREATE OR REPLACE FUNCTION tailpost.oldest_program() RETURNS int LANGUAGE sql STABLE RETURN %[1]d;
		COMMIT`, schema.Latest+1))
}

// The relay's row: the database's identity, the lease and the checkpoint.

func (e *env) sourceID() string { return value[string](e, `SELECT source FROM tailpost.relay`) }

func (e *env) setSourceID(id string) { e.exec(`UPDATE tailpost.relay SET source = $1`, id) }

func (e *env) drawNewSourceID() { e.exec(`UPDATE tailpost.relay SET source = DEFAULT`) }

func (e *env) expireLease() { e.exec(`UPDATE tailpost.relay SET expires_at = '-infinity'`) }

func (e *env) postponeLeaseExpiry(by time.Duration) {
	e.exec(`UPDATE tailpost.relay SET expires_at = expires_at + $1::interval`, by)
}

// seizeLease gives the lease to a relay of this name that does not exist. Any goroutine may call it.
func (e *env) seizeLease(ctx context.Context, name string) error {
	_, err := e.db.Exec(ctx, `
		UPDATE tailpost.relay
		SET holder_id = gen_random_uuid(), holder_name = $1, expires_at = 'infinity', revision = gen_random_uuid()`, name)
	return err
}

// renewSeizedLease keeps the lease with that relay, although others cut it to the usual length.
func (e *env) renewSeizedLease(ctx context.Context, name string) error {
	_, err := e.db.Exec(ctx, `UPDATE tailpost.relay SET expires_at = 'infinity' WHERE holder_name = $1`, name)
	return err
}

// untilRenewed waits until the working relay has renewed its lease so many times.
func (e *env) untilRenewed(times int) {
	e.Helper()
	const expiry = `SELECT expires_at::text FROM tailpost.relay`
	for range times {
		last := value[string](e, expiry)
		e.until("the lease is renewed", func() bool { return value[string](e, expiry) != last })
	}
}

// relayWrites changes whenever a relay writes anything but its lease.
func (e *env) relayWrites() string {
	return value[string](e, `SELECT format('%s %s', revision, (SELECT max(batch) FROM tailpost.log)) FROM tailpost.relay`)
}

func (e *env) moveCheckpointToHead() {
	e.exec(`
		UPDATE tailpost.relay
		SET (checkpoint_batch, checkpoint_token) = (SELECT batch, token FROM tailpost.log ORDER BY batch DESC LIMIT 1)`)
}

// The log.

func (e *env) loggedEvents() int { return value[int](e, `SELECT sum(events) FROM tailpost.log`) }

// logOrder lists the events of the stream orders as the log has them.
func (e *env) logOrder() []string {
	return column[string](e, `
		SELECT event_id FROM tailpost.log, unnest(ids) r, LATERAL (
		    SELECT * FROM tailpost.outbox WHERE id >= lower(r) AND id < upper(r) AND stream = 'orders' OFFSET 0
		) o ORDER BY batch, id`)
}

func (e *env) eventsLoggedAfter(batch int) []string {
	return column[string](e, `
		SELECT event_id FROM tailpost.log JOIN tailpost.outbox ON ids @> id
		WHERE batch > $1 AND events > 0 ORDER BY batch, id`, batch)
}

// largestTodo is the size in bytes of the largest record of unfinished work in the log.
func (e *env) largestTodo() int {
	return value[int](e, `SELECT max(pg_column_size(todo)) FROM tailpost.log`)
}

// storeRestoredLog logs one event in each of so many batches, as a busier server did. Batch n has the outbox row 2n.
// The batch with the given number is left out.
func (e *env) storeRestoredLog(batches, without int) {
	e.exec(`
		INSERT INTO tailpost.log (batch, writer, ended_below, still_open, events, ids)
		SELECT n, '4000000000', 4000000000, '{}', 1, int8multirange(int8range(2 * n, 2 * n + 1))
		FROM generate_series(1, $1::int) n WHERE n <> $2`, batches, without)
}

// markLogAsRestored makes the log's rows differ from the transactions that wrote them, as a restore does.
func (e *env) markLogAsRestored() { e.exec(`UPDATE tailpost.log SET writer = '0'`) }

// rewriteLog writes each row anew with the values that it had, as logical replication does.
func (e *env) rewriteLog() { e.exec(`UPDATE tailpost.log SET batch = batch`) }

// moveToALaterEpoch makes the stored transaction ids those of a server whose ids have wrapped around once.
func (e *env) moveToALaterEpoch() {
	e.exec(`
		UPDATE tailpost.outbox SET txid = (txid::text::bigint + (1::bigint << 32))::text::xid8;
		UPDATE tailpost.log
		SET ended_below = ended_below + (1::bigint << 32),
		    writer = (pg_current_xact_id()::text::bigint + (1::bigint << 32))::text::xid8`)
}

// backdateStartOfLog is for a log that has only its first batch, whose token begins with the time of its making.
func (e *env) backdateStartOfLog(age time.Duration) {
	e.exec(`
		UPDATE tailpost.log SET token = overlay(
		    token::text PLACING lpad(to_hex((extract(epoch FROM now() - $1::interval) * 1000)::bigint >> 16), 8, '0') FROM 1
		)::uuid`, age)
	e.exec(`UPDATE tailpost.relay SET checkpoint_token = (SELECT token FROM tailpost.log)`)
}

func (e *env) backdateBatches(age time.Duration) {
	e.exec(`UPDATE tailpost.log SET created_at = now() - $1::interval, writer = pg_current_xact_id()`, age)
}

// Lanes, settings and places.

// untilHeld returns the cause.
func (e *env) untilHeld(stream string, kind wire.HoldKind) (cause string) {
	e.Helper()
	e.until(fmt.Sprintf("%q is held as %s", stream, kind), func() bool {
		causes := column[string](e, `SELECT cause FROM tailpost.lanes WHERE stream = $1 AND hold = $2`, stream, kind)
		cause = strings.Join(causes, "\n")
		return cause != ""
	})
	return cause
}

// untilFloorIsHead waits until all of the stream orders has been trimmed.
func (e *env) untilFloorIsHead() {
	e.Helper()
	e.untilRows(`tailpost.lanes
		WHERE stream = 'orders' AND floor_id = (SELECT max(id) FROM tailpost.outbox WHERE stream = 'orders')`, 1)
}

func (e *env) raiseFloorsToHeads() {
	e.exec(`UPDATE tailpost.lanes SET floor_batch = head_batch, floor_id = head_id`)
}

// slowDownLargeSavesOfLanes makes each save of at least 5,000 new lanes outlast the relay's lease and its timeout.
func (e *env) slowDownLargeSavesOfLanes() {
	e.exec(`
		CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN PERFORM pg_sleep(5.5) FROM added HAVING count(*) >= 5000; RETURN NULL; END $$;
		CREATE TRIGGER slowly AFTER INSERT ON tailpost.lanes REFERENCING NEW TABLE AS added EXECUTE FUNCTION slowly()`)
}

// storeDeclaredGroup declares a group without the command's checks of its name.
func (e *env) storeDeclaredGroup(stream, group string) {
	e.exec(`INSERT INTO tailpost.declared_groups (stream, name) VALUES ($1, $2)`, stream, group)
}

// untilRecorded waits until a relay has recorded the other database as a group's or, for no group, as a source.
func (e *env) untilRecorded(other *env, group string) {
	e.Helper()
	e.untilRows(`tailpost.places WHERE stream = 'orders' AND group_name = $1 AND database = $2`, 1, group, other.sourceID())
}

func (e *env) forgetPlaces() { e.exec(`DELETE FROM tailpost.places`) }

// Delayed events.

// storeDelayed stores n events that fall due after the delay.
func (e *env) storeDelayed(n int, delay time.Duration) {
	e.exec(`
		INSERT INTO tailpost.delayed (deliver_at, event_id, stream, key, type, payload)
		SELECT now() + $2::interval, n, 's', '', '', '' FROM generate_series(1, $1::int) n`, n, delay)
}

// makeDue has delayed events fall due now, as of the transaction's commit.
func (e *env) makeDue(tx pgx.Tx, ids ...string) {
	e.execIn(tx, `UPDATE tailpost.delayed SET deliver_at = now() WHERE event_id = ANY ($1)`, ids)
}

func (e *env) makeDueAndCommit(ids ...string) {
	tx := e.begin()
	e.makeDue(tx, ids...)
	e.NoError(tx.Commit(e.ctx))
}

// deliveryTime is when the only delayed event falls due.
func (e *env) deliveryTime() time.Time {
	return value[time.Time](e, `SELECT deliver_at FROM tailpost.delayed`)
}

// Processed ids, and what else a consumer remembers.

// subscriptionOf is SQL for the subscription of a group to the stream orders, which it makes if need be.
func subscriptionOf(group string) string {
	return fmt.Sprintf(`(SELECT id FROM tailpost.subscribe('', 'orders', '%s'))`, group)
}

func (e *env) namespacesOfGroups() []wire.Namespace {
	return column[wire.Namespace](e, `SELECT DISTINCT coalesce(namespace, '') FROM tailpost.subscriptions ORDER BY 1`)
}

// forgetNamespaces makes the groups' rows look as if they had just been migrated.
func (e *env) forgetNamespaces() { e.exec(`UPDATE tailpost.subscriptions SET namespace = NULL`) }

// storeProcessedID stores an id that group billing of stream orders applied long ago.
func (e *env) storeProcessedID(id string, age time.Duration) {
	e.exec(`
		INSERT INTO tailpost.inbox (subscription, event_id, processed_at)
		VALUES (`+subscriptionOf("billing")+`, tailpost.pack_id($1), now() - $2::interval)`, id, age)
}

func (e *env) backdateProcessedIDs(age time.Duration) {
	e.exec(`UPDATE tailpost.inbox SET processed_at = now() - $1::interval`, age)
}

// backdateComingIDs makes each id older by so much as it is stored.
func (e *env) backdateComingIDs(by time.Duration) {
	e.exec(fmt.Sprintf(`
		CREATE FUNCTION backdate() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN new.processed_at := new.processed_at - interval '%s'; RETURN new; END $$;
		CREATE TRIGGER backdate BEFORE INSERT OR UPDATE OF processed_at ON tailpost.inbox
		FOR EACH ROW EXECUTE FUNCTION backdate()`, by))
}

// storeIDsThatStatisticsMiss stores many ids of group old, and then the ids n1 to n42000 of group new, which the
// planner's statistics do not know.
func (e *env) storeIDsThatStatisticsMiss() {
	e.exec(`
		ALTER TABLE tailpost.inbox SET (autovacuum_enabled = off);
		INSERT INTO tailpost.inbox (subscription, event_id)
		SELECT ` + subscriptionOf("old") + `, tailpost.pack_id(md5(n::text)) FROM generate_series(1, 200000) n;
		ANALYZE tailpost.inbox;
		INSERT INTO tailpost.inbox (subscription, event_id)
		SELECT ` + subscriptionOf("new") + `, tailpost.pack_id('n' || n) FROM generate_series(1, 42000) n`)
}

func (e *env) sourcesWithAHorizon() []string {
	return column[string](e, `SELECT source FROM tailpost.horizons`)
}

func (e *env) forgetSeenControls() {
	e.exec(`UPDATE tailpost.subscriptions SET revision = DEFAULT, paused = DEFAULT, start_at = DEFAULT`)
}

// Parked events and dead letters.

// storeParked parks one event of each of n keys for an hour.
func (e *env) storeParked(n int) {
	e.exec(`
		WITH keys AS (
		    INSERT INTO tailpost.waiting_keys (id, subscription, key, route, holds, due, last)
		    SELECT sha256(n::text::bytea), `+subscriptionOf("billing")+`, n::text::bytea, 0, true, now() + interval '1 hour', 1
		    FROM generate_series(1, $1::int) n RETURNING id, encode(key, 'escape') AS key
		)
		INSERT INTO tailpost.parked SELECT id, 1, 0, key, '1-0', key, '', $2, 1, 0, 'no' FROM keys`,
		n, entryOfType("", "id", "k").Pack())
}

// storeLetters stores dead letters that each hold a key, and leaves the tables without statistics.
func (e *env) storeLetters(n int) {
	e.exec(`
		ALTER TABLE tailpost.dead_letters SET (autovacuum_enabled = off);
		ALTER TABLE tailpost.waiting_keys SET (autovacuum_enabled = off)`)
	e.exec(`
		WITH letters AS (
		    INSERT INTO tailpost.dead_letters
		        (subscription, event_id, key, type, entry_id, fields, error, attempts, may_be_overtaken)
		    SELECT `+subscriptionOf("billing")+`, md5(n::text), n::text, '', n || '-0', '{}', 'no', 1, false
		    FROM generate_series(1, $1::int) n
		    RETURNING event_id, key
		)
		INSERT INTO tailpost.waiting_keys (id, subscription, key, route, holds, letter)
		SELECT sha256(key::bytea), `+subscriptionOf("billing")+`, key::bytea, 0, true, event_id FROM letters`, n)
}

// buryAsFormerOwner makes an event of "billing" a dead letter that holds its key, behind the running consumer's back.
func (e *env) buryAsFormerOwner(id, key string) {
	e.exec(`
		WITH billing AS (
		    SELECT * FROM tailpost.subscriptions WHERE id = `+subscriptionOf("billing")+`
		), claim AS (
		    INSERT INTO tailpost.inbox (subscription, event_id) SELECT id, tailpost.pack_id($1::text) FROM billing
		), letter AS (
		    INSERT INTO tailpost.dead_letters
		        (subscription, event_id, key, type, entry_id, fields, error, attempts, may_be_overtaken)
		    SELECT id, $1::text, $2::text, '', '1-0', '{}', 'no', 1, false FROM billing
		)
		INSERT INTO tailpost.waiting_keys (id, subscription, key, route, holds, letter)
		SELECT substr(sha256('\x00'::bytea || namespace::bytea || $3::bytea), 1, 16), id, $2::text::bytea, 0, true, $1::text
		FROM billing`,
		id, key, []byte("\x00billing\x00orders\x00key:"+key))
}

// mostLettersOfOneTransaction is the largest number of letters that one transaction was the last to change.
func (e *env) mostLettersOfOneTransaction() int {
	return value[int](e, `SELECT count(*) FROM tailpost.dead_letters GROUP BY xmin::text ORDER BY 1 DESC LIMIT 1`)
}

// lettersOfOtherTypes describes each dead letter that has none of the types.
func (e *env) lettersOfOtherTypes(types ...string) []string {
	return column[string](e, `SELECT event_id || ': ' || error FROM tailpost.dead_letters WHERE type <> ALL ($1)`, types)
}

// backdateLettersAndWaits makes the dead letters and the waiting keys an hour older.
func (e *env) backdateLettersAndWaits() {
	e.exec(`UPDATE tailpost.dead_letters SET died_at = died_at - interval '1 hour'`)
	e.exec(`UPDATE tailpost.waiting_keys SET since = since - interval '1 hour'`)
}

// onlyKeyWouldBeHeld reports whether a dead letter would hold the one key that waits.
func (e *env) onlyKeyWouldBeHeld() bool {
	return value[bool](e, `SELECT holds FROM tailpost.waiting_keys`)
}

// endWaitOfADay makes a key due, as if it had been parked a day ago.
func (e *env) endWaitOfADay(key string) {
	e.exec(`UPDATE tailpost.waiting_keys SET due = clock_timestamp(), since = since - interval '1 day' WHERE key = $1`,
		[]byte(key))
}

// shiftWaits moves the times at which the waiting keys were scheduled, and at which they are due.
func (e *env) shiftWaits(by time.Duration) {
	e.exec(`UPDATE tailpost.waiting_keys SET due = due + $1::interval, scheduled_at = scheduled_at + $1::interval`, by)
}

func (e *env) shiftDueTimes(by time.Duration) {
	e.exec(`UPDATE tailpost.waiting_keys SET due = due + $1::interval`, by)
}

// stallParking makes whoever parks an event wait, until the returned transaction ends.
func (e *env) stallParking() pgx.Tx {
	stall := e.begin()
	e.execIn(stall, `LOCK tailpost.parked IN SHARE MODE`)
	e.exec(`ALTER FUNCTION tailpost.park SET lock_timeout = 0`)
	return stall
}

// stallCheckpoints makes the consumers' checkpoints wait, until the returned transaction ends.
func (e *env) stallCheckpoints() pgx.Tx {
	stall := e.begin()
	e.execIn(stall, `LOCK tailpost.progress IN SHARE MODE`)
	return stall
}
