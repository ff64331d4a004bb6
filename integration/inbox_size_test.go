package integration

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
)

var migratedIDs = flag.Int("migrated-ids", 200_000, "how many ids TestScaleMigrationOfALargeInbox converts")

// storeIDsAtSix stores the ids that a query returns, as processed by a group of the stream orders at schema version 6.
func (e *env) storeIDsAtSix(group, query string) {
	e.exec(`INSERT INTO tailpost.inbox SELECT $1, 'orders', id FROM (`+query+`) ids (id)`, group)
}

// bytesPerID includes the indexes.
func (e *env) bytesPerID() float64 {
	return value[float64](e, `SELECT pg_total_relation_size('tailpost.inbox')::float8 / count(*) FROM tailpost.inbox`)
}

func TestInboxIsSmall(t *testing.T) {
	const events = 20_000
	t.Parallel()
	for name, c := range map[string]struct {
		keys      int
		mostBytes float64
	}{
		"ids in their order": {keys: 1, mostBytes: 125},
		// Batches take a backlog key by key. That splits the pages of the primary key, and leaves them up to half empty.
		"ids out of order": {keys: 100, mostBytes: 155},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.startRelay()
			e.exec(`
				SELECT count(tailpost.emit('orders', '', key => (n % $2)::text, event_id => id::text))
				FROM (SELECT tailpost.uuidv7() AS id, n FROM generate_series(1, $1::int) n ORDER BY id) drawn`,
				events, c.keys)
			doNothing := func(context.Context, pgx.Tx, []consumerkit.Message) error { return nil }
			e.run(consumerkit.NewBatch(e.config(consumerkit.Config{}), doNothing))
			e.untilRows(inboxRows, events)
			e.Logf("%.1f bytes an event", e.bytesPerID())
			e.LessOrEqual(e.bytesPerID(), c.mostBytes)
		})
	}
}

func TestMigrationKeepsEachIDApartAndShowsItsProgress(t *testing.T) {
	const uuid = "0199a1b2-c3d4-7e5f-8a6b-7c8d9e0fa1b2"
	ids := []string{
		uuid,
		"0199A1B2-C3D4-7E5F-8A6B-7C8D9E0FA1B2",
		"0199a1b2c3d47e5f8a6b7c8d9e0fa1b2",
		"0199a1b2-c3d4-7e5f-8a6b-7c8d9e0fa1b-",
		"0199a1b2-c3d4-7e5f-8a6b-7c8d9e0fa1bg",
		"0199a1b2-c3d4-7e5f-8a6b-7c8d9e0fa1é",
		`\x00 and ü`,
	}
	e := atSchemaSix(t)
	e.exec(`INSERT INTO tailpost.inbox SELECT 'billing', 'orders', unnest($1::text[])`, ids)
	e.storeIDsAtSix("audit", `SELECT gen_random_uuid() FROM generate_series(1, 30000)`) // more than one step converts

	done := e.try("migrate", "up")
	e.Zero(done.code, done.errors)
	e.Regexp(`(?s)converted \d\d percent.*converted 100 percent`, done.errors)
	e.Equal(30_000, e.count(inboxRowsOfGroup, "audit"))
	e.ElementsMatch(ids, column[string](e, `SELECT tailpost.unpack_id(event_id) FROM `+inboxRowsOfGroup, "billing"))
	e.Equal(17, value[int](e, `SELECT octet_length(event_id) FROM `+inboxRowsOfEvent, uuid))
}

// To time ten million ids, add: -timeout 30m -v -args -migrated-ids 10000000
func TestScaleMigrationOfALargeInbox(t *testing.T) {
	e := atSchemaSix(t)
	e.storeIDsAtSix("billing", fmt.Sprintf(`SELECT tailpost.uuidv7() FROM generate_series(1, %d)`, *migratedIDs))
	before := e.bytesPerID()

	began := time.Now()
	e.migrated()
	e.Logf("%d ids took %s, and went from %.0f to %.0f bytes each", *migratedIDs, time.Since(began), before, e.bytesPerID())
	e.Equal(*migratedIDs, e.count(inboxRows))
	e.LessOrEqual(e.bytesPerID(), 125.0)
}

// blocksReadBy counts the blocks of the dead letters' table and indexes that work reads. It closes the pool's
// connections, because a session reports its counts when it ends.
func (e *env) blocksReadBy(work func(letters deadletter.Postgres)) int {
	const (
		blocksSQL = `
			SELECT sum(pg_stat_get_blocks_fetched(oid)) FROM pg_class
			WHERE relnamespace = 'tailpost'::regnamespace AND relname LIKE 'dead\_letters%'`
		sessions = `pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
			AND backend_type = 'client backend'`
	)
	settled := func() int {
		e.db.Reset()
		e.untilRows(sessions, 0)
		return value[int](e, blocksSQL)
	}
	before := settled()
	work(deadletter.Postgres{DB: e.db})
	return settled() - before
}

func TestScaleRetriesOfManyLettersDependOnNoStatistics(t *testing.T) {
	const letters, page = 100_000, 64
	t.Parallel()
	for name, prepare := range map[string]string{
		"never analyzed":      `SELECT`,
		"analyzed when empty": `VACUUM ANALYZE`,
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.exec(prepare)
			e.storeLetters(letters)
			e.tailpost("dlq", "retry", "--all", "--yes")
			e.Equal(letters, e.count(lettersToRetry))

			blocks := e.blocksReadBy(func(store deadletter.Postgres) {
				retries, err := store.Retries(e.ctx, "orders", "billing", -1, page)
				e.NoError(err)
				e.Len(retries, page)
				for _, letter := range retries {
					_, err := store.Fields(e.ctx, letter.Ref)
					e.NoError(err)
					e.NoError(store.Update(e.ctx, letter, false))
				}
			})
			e.Logf("%d blocks for %d letters", blocks, page)
			e.Less(blocks, 30*page)

			claim := `SELECT tailpost.claim_letter(` + subscriptionOf("billing") + `,
				md5('500'), md5('500'), NULL, tailpost.schema_version(), 1000)`
			e.Less(e.pagesRead(claim), 100)
		})
	}
}
