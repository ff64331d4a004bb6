package inbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/deadletter"
	"github.com/tailpost/tailpost/internal/group"
	"github.com/tailpost/tailpost/internal/pgtx"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Operator sees, and changes, what all groups have parked in one database.
type Operator struct{ DB *pgxpool.Pool }

// A Waiter is the event at the head of a key that waits. Its JSON is public.
type Waiter struct {
	deadletter.Ref
	Key      string `json:"key"`
	Type     string `json:"type"`
	Error    string `json:"error"`
	Attempts int    `json:"attempts"`
	// Unavailable counts the tries that found a service unavailable.
	Unavailable int `json:"unavailable"`
	// Held means that it is a dead letter, for which its key waits. It then has no NextTry.
	Held    bool       `json:"held"`
	NextTry *time.Time `json:"next_try"`
	Since   time.Time  `json:"since"`
	// Behind counts the key's later events.
	Behind int64 `json:"behind"`
}

// Due reports whether its time has come. It may still wait for a consumer, or for the end of a pause or an outage.
func (w Waiter) Due() bool { return w.NextTry != nil && w.NextTry.Before(time.Now()) }

const (
	waiters = `(
		SELECT w.id, w.n, w.holds, w.stream, w.group_name, coalesce(w.letter, w.event_id) AS event_id, coalesce(d.key, w.key, '') AS key,
		       coalesce(d.type, w.type, '') AS type, coalesce(d.error, w.error, '') AS error, coalesce(d.attempts, w.attempts, 0) AS attempts,
		       CASE WHEN w.letter IS NULL THEN w.strikes ELSE 0 END AS strikes, w.letter IS NOT NULL AS held, w.due, w.since, w.since AS died_at,
		       w.events - (w.letter IS NULL)::int AS behind
		FROM tailpost.waiting w LEFT JOIN tailpost.dead_letters d ON (d.event_id, d.group_name, d.stream) = (w.letter, w.group_name, w.stream)
		WHERE coalesce(w.letter, w.event_id) IS NOT NULL) w`
	waiterColumns = `stream, group_name, event_id, key, type, error, attempts, strikes, held, due, since, behind`
)

// List returns up to limit waiters, those that have waited longest first.
func (o Operator) List(ctx context.Context, f deadletter.Filter, limit int) ([]Waiter, error) {
	return pgtx.All(ctx, o.DB, pgx.RowToStructByPos[Waiter],
		`SELECT `+waiterColumns+` FROM `+waiters+deadletter.Matching+` ORDER BY since LIMIT $10`, append(f.Args(), limit)...)
}

// Ahead returns, for each group that has parked the event, the head of its key. That may be itself.
func (o Operator) Ahead(ctx context.Context, eventID string) ([]Waiter, error) {
	return pgtx.All(ctx, o.DB, pgx.RowToStructByPos[Waiter],
		`SELECT `+waiterColumns+` FROM `+waiters+` WHERE id = ANY (ARRAY(SELECT key_id FROM tailpost.parked WHERE event_id = $1))`, eventID)
}

// Hurry makes the waiters due now, but for those that are held. It returns how many they were.
func (o Operator) Hurry(ctx context.Context, f deadletter.Filter) (hurried int64, err error) {
	// In pieces, because a consumer soon stops looking for keys that fell due before it last looked.
	for after := []byte{}; ; {
		ids, err := pgtx.All(ctx, o.DB, pgx.RowTo[[]byte], `
			WITH chosen AS (
			    SELECT id FROM `+waiters+deadletter.Matching+` AND NOT held AND id > $10 ORDER BY id LIMIT 1000
			), hurried AS (
			    UPDATE tailpost.waiting_keys SET due = clock_timestamp()
			    WHERE id = ANY (ARRAY(SELECT id FROM chosen)) AND letter IS NULL AND due > clock_timestamp()
			) SELECT id FROM chosen ORDER BY id`, append(f.Args(), after)...)
		if hurried += int64(len(ids)); len(ids) == 0 {
			return hurried, err
		}
		after = ids[len(ids)-1]
	}
}

// burySQL buries the parked events that a query has chosen as c (id, n), in order.
func burySQL(chosen, hold string) string {
	return `
		SELECT stream, group_name, event_id, entry_id, cause, attempts, fields FROM (
		    SELECT *, tailpost.bury(group_name, stream, event_id, id, n, hold, whole_key, route, key, type, entry_id, cause, attempts, tailpost.unpack(fields)) AS verdict
		    FROM (SELECT k.id, k.stream, k.group_name, k.key AS whole_key, k.route, ` + hold + ` AS hold, p.n, p.event_id, p.key, p.type, p.entry_id, p.attempts, p.fields,
		                 coalesce(nullif(p.error, ''), 'buried by an operator while it waited behind another event') AS cause
		          FROM (` + chosen + `) c JOIN tailpost.waiting_keys k ON k.id = c.id JOIN tailpost.parked p ON (p.key_id, p.n) = (c.id, c.n)
		          ORDER BY c.id, c.n OFFSET 0) e OFFSET 0) buried
		WHERE verdict = 'n'`
}

func scanBuried(row pgx.CollectableRow) (l deadletter.Letter, err error) {
	var fields []byte
	err = row.Scan(&l.Stream, &l.Group, &l.EventID, &l.EntryID, &l.Error, &l.Attempts, &fields)
	l.Fields = wire.Unpack(fields)
	return l, err
}

// Bury makes a dead letter of a waiter, as its last attempt would. It returns none if it has gone on meanwhile.
func (o Operator) Bury(ctx context.Context, ref deadletter.Ref) ([]deadletter.Letter, error) {
	return pgtx.All(ctx, o.DB, scanBuried, burySQL(`
		SELECT id, n FROM tailpost.waiting WHERE id = ANY (ARRAY(SELECT key_id FROM tailpost.parked WHERE event_id = $3))
		  AND stream = $1 AND group_name = $2 AND event_id = $3 AND letter IS NULL`, `k.holds AND k.key <> ''`), ref.Stream, ref.Group, ref.EventID)
}

// Empty makes dead letters of some of what a group has parked, and lets the keys go that it holds.
// Call it until it has no more to do.
func (o Operator) Empty(ctx context.Context, name group.Name) (letters []deadletter.Letter, more bool, err error) {
	const some = `SELECT * FROM tailpost.waiting_keys WHERE group_name = $1 AND stream = $2 ORDER BY id LIMIT 100`
	err = pgtx.Run(ctx, o.DB, func(b *pgx.Batch) {
		b.Queue(`SELECT tailpost.release($1, $2, array_agg(letter)), tailpost.settle(array_agg(id)) FROM (`+some+` FOR UPDATE) k`, name.Group, name.Stream)
		pgtx.Collect(b.Queue(burySQL(`
			SELECT id, n FROM (
			    SELECT k.id, p.n, sum(octet_length(p.fields)) OVER (ORDER BY k.id, p.n) - octet_length(p.fields) AS before
			    FROM (`+some+`) k, LATERAL (SELECT n, fields FROM tailpost.parked WHERE key_id = k.id ORDER BY n LIMIT 100) p) sized
			WHERE before < 8000000 ORDER BY id, n LIMIT 500`, `false`), name.Group, name.Stream), scanBuried, &letters)
		b.Queue(`SELECT EXISTS (`+some+`)`, name.Group, name.Stream).QueryRow(func(row pgx.Row) error { return row.Scan(&more) })
	})
	return letters, more, err
}

// Waiting returns the groups that have keys waiting.
func (o Operator) Waiting(ctx context.Context) ([]group.Name, error) {
	// One look into the index for each group, however many keys it has.
	return pgtx.All(ctx, o.DB, pgx.RowToStructByPos[group.Name], `
		WITH RECURSIVE next AS (
		    (SELECT stream, group_name FROM tailpost.waiting_keys ORDER BY group_name, stream LIMIT 1)
		    UNION ALL
		    SELECT k.* FROM next, LATERAL (SELECT stream, group_name FROM tailpost.waiting_keys
		        WHERE (group_name, stream) > (next.group_name, next.stream) ORDER BY group_name, stream LIMIT 1) k
		) SELECT * FROM next`)
}

// Residents returns those of the groups that have recorded an id here.
func (o Operator) Residents(ctx context.Context, names []group.Name) ([]group.Name, error) {
	streams, groups := make([]string, len(names)), make([]string, len(names))
	for i, name := range names {
		streams[i], groups[i] = wire.MakeStorable(name.Stream, wire.MaxName), wire.MakeStorable(name.Group, wire.MaxName)
	}
	return pgtx.All(ctx, o.DB, pgx.RowToStructByPos[group.Name], `
		SELECT g.* FROM unnest($1::text[], $2::text[]) g (stream, name),
		LATERAL (SELECT FROM tailpost.inbox i WHERE i.group_name = g.name AND i.stream = g.stream ORDER BY processed_at DESC LIMIT 1) found`, streams, groups)
}

// Identity is what consumers of this database report as theirs.
func (o Operator) Identity(ctx context.Context) (string, error) {
	return pgtx.One(ctx, o.DB, pgx.RowTo[string], `SELECT tailpost.identity()`)
}

// Census counts what one group has stored.
func (o Operator) Census(ctx context.Context, name group.Name) (group.Census, error) {
	return takeCensus(ctx, o.DB, name)
}
