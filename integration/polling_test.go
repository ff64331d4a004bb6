package integration

import (
	"testing"
	"time"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/support/connect"
)

func TestLocalPollIsPreparedOnlyWhereThatIsSafe(t *testing.T) {
	e := bareEnv(t)
	server := e.startPostgres()
	pooler, err := server.StartPgBouncer(e.ctx, "default_pool_size = 1")
	e.NoError(err)
	t.Cleanup(pooler.Remove)
	e = e.withDatabase(server.URL("postgres")).migrated()

	// pollIsPrepared polls for one event through a pool like the command's.
	pollIsPrepared := func(url string) (isPrepared bool) {
		db, err := connect.Postgres(e.ctx, url+"&pool_max_conns=1", "")
		e.NoError(err)
		defer db.Close()
		head, err := batchlog.Head(e.ctx, db)
		e.NoError(err)
		e.emit("orders", 1)
		chunk, _, err := batchlog.SequenceAndRead(e.ctx, db, batchlog.Request{
			Anchor: head, After: head, Through: batchlog.End, MaxBytes: 1 << 20, MaxEvents: 10, Patience: time.Minute,
		})
		e.NoError(err)
		e.Len(chunk.Runs, 1)
		e.NoError(db.QueryRow(e.ctx, `SELECT EXISTS (SELECT FROM pg_prepared_statements)`).Scan(&isPrepared))
		return isPrepared
	}
	e.True(pollIsPrepared(server.URL("postgres")))
	e.False(pollIsPrepared(pooler.URL("postgres")), "through a pooler")
	e.False(pollIsPrepared(server.URL("postgres")+"&default_query_exec_mode=cache_describe"), "where the URL says not to")
}

func TestBatchesListAndTallyTheirEvents(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	e.sequenceAll()
	// batchesOf writes events with these ids and streams, and describes the batches that one step makes of them.
	batchesOf := func(ids []int64, streams ...string) []string {
		head := value[int64](e, `SELECT max(batch) FROM tailpost.log`)
		e.exec(`
			INSERT INTO tailpost.outbox (id, event_id, stream, payload) OVERRIDING SYSTEM VALUE
			SELECT id, lpad(id::text, 4), stream, '' FROM unnest($1::bigint[], $2::text[]) event (id, stream)`, ids, streams)
		e.exec(`SELECT tailpost.sequence()`)
		return column[string](e, `
			SELECT concat_ws(' ', ids, streams, counts, events, bytes, CASE WHEN ended_below IS NOT NULL THEN 'last' END)
			FROM tailpost.log WHERE batch > $1 ORDER BY batch`, head)
	}

	e.Equal([]string{"{[1,3)} {a} {2} 2 264 last"}, batchesOf([]int64{1, 2}, "a", "a"))
	e.Equal([]string{"{[3,5),[6,7)} {a,b} {1,2} 3 396 last"}, batchesOf([]int64{6, 3, 4}, "b", "a", "b"))
	e.Equal([]string{"{[2046,2048)} {a,b} {1,1} 2 264", "{[2048,2049)} {a} {1} 1 132 last"},
		batchesOf([]int64{2048, 2046, 2047}, "a", "a", "b"))
}
