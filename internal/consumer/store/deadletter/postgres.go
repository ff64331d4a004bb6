package deadletter

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// Postgres is the Store of one namespace in a consumer's database. It also has the letters of the migrated groups
// that no consumer has adopted yet.
type Postgres struct {
	DB        *pgxpool.Pool
	Namespace wire.Namespace
}

// SubscriptionID is a subquery for the subscription of the namespace $1, the stream $2 and the group $3.
const SubscriptionID = `(
	SELECT id FROM tailpost.subscriptions WHERE coalesce(namespace, $1) = $1 AND stream = $2 AND group_name = $3)`

const (
	// namedLetters has each letter with the names of its subscription.
	namedLetters = `(
		SELECT d.*, s.namespace, s.stream, s.group_name
		FROM tailpost.dead_letters d JOIN tailpost.subscriptions s ON s.id = d.subscription) letters`
	columns = `stream, group_name, event_id, key, type, entry_id, error, attempts, died_at, retry, may_be_overtaken`

	// noSeqScan keeps a transaction's lookups on their indexes, whatever the statistics say.
	noSeqScan = `SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)`
	// noSort has a page read in the order of an index, or each page might sort the whole table.
	noSort = `SET LOCAL enable_sort = off`
)

// Matching is a Filter in SQL. Its parameters are the filter's Args.
var Matching = `
	WHERE $1 IN ('', stream)
	  AND $2 IN ('', group_name)
	  AND ($3 = '' OR key = ANY (ARRAY(SELECT tailpost.spellings($3))))
	  AND ($4 = '' OR type = ANY (ARRAY(SELECT tailpost.spellings($4))))
	  AND strpos(error, $5) > 0
	  AND (coalesce(cardinality($6::text[]), 0) = 0 OR event_id = ANY ($6))
	  AND died_at >= $7::timestamptz
	  AND died_at <= coalesce($8::timestamptz, 'infinity')
	  AND ($9 = '' OR $9 = ` + causeSQL + `)
	  AND coalesce(namespace, $10) = $10`

// Args are the parameters of Matching.
func (f Filter) Args(namespace wire.Namespace) []any {
	until := pgtype.Timestamptz{Time: f.Until, Valid: !f.Until.IsZero()}
	return []any{f.Stream, f.Group, f.Key, f.Type, f.Error, f.EventIDs, f.Since, until, f.Cause, string(namespace)}
}

// matchingLetters adds what only a letter has, and a parked event lacks.
var matchingLetters = Matching + ` AND may_be_overtaken = coalesce($11::boolean, may_be_overtaken)`

// args are the parameters of matchingLetters.
func (p Postgres) args(f Filter) []any { return append(f.Args(p.Namespace), f.Overtaken) }

// targets are where the columns go.
func (l *Letter) targets() []any {
	return []any{
		&l.Stream, &l.Group, &l.EventID, &l.Key, &l.Type, &l.EntryID, &l.Error, &l.Attempts, &l.DiedAt, &l.Retry,
		&l.MayBeOvertaken,
	}
}

func scanListed(row pgx.CollectableRow) (Letter, error) {
	var l Letter
	err := row.Scan(append(l.targets(), &l.HoldsKey, &l.Behind)...)
	return l, err
}

func scanRetry(row pgx.CollectableRow) (Letter, error) {
	var l Letter
	err := row.Scan(append(l.targets(), &l.Running, &l.Order)...)
	return l, err
}

// List implements Store.
func (p Postgres) List(ctx context.Context, f Filter, limit int) ([]Letter, error) {
	sql := `
		SELECT stream, group_name, event_id, tailpost.readable(key), tailpost.readable(type), entry_id, tailpost.readable(error),
		       attempts, died_at, retry, may_be_overtaken, held.events IS NOT NULL, coalesce(held.events, 0)
		FROM (SELECT id, subscription, ` + columns + ` FROM ` + namedLetters + matchingLetters + ` ORDER BY id LIMIT $12) d
		LEFT JOIN LATERAL (
		    SELECT w.events FROM tailpost.waiting w
		    WHERE w.letter = d.event_id AND w.subscription + 0 = d.subscription LIMIT 1
		) held ON true
		ORDER BY id`
	var letters []Letter
	err := pg.Run(ctx, p.DB, func(b *pgx.Batch) {
		b.Queue(noSeqScan)
		pg.Collect(b.Queue(sql, append(p.args(f), limit)...), scanListed, &letters)
	})
	return letters, err
}

// Counts implements Store.
func (p Postgres) Counts(ctx context.Context, f Filter) ([]Count, error) {
	return pg.All(ctx, p.DB, pgx.RowToStructByPos[Count],
		`SELECT stream, group_name, count(*) FROM `+namedLetters+matchingLetters+` GROUP BY 1, 2`, p.args(f)...)
}

// Causes implements Store.
func (p Postgres) Causes(ctx context.Context, f Filter) ([]Cause, error) {
	return pg.All(ctx, p.DB, pgx.RowToStructByPos[Cause], `
		SELECT stream, group_name, `+causeSQL+`, count(*), count(*) FILTER (WHERE retry), min(died_at), max(died_at),
		       count(*) FILTER (WHERE may_be_overtaken)
		FROM `+namedLetters+matchingLetters+` GROUP BY 1, 2, 3`, p.args(f)...)
}

// Fields implements Store.
func (p Postgres) Fields(ctx context.Context, ref Ref) (wire.Fields, error) {
	const sql = `SELECT fields FROM tailpost.letter_fields(` + SubscriptionID + `, $4) fields WHERE fields IS NOT NULL`
	found, err := pg.Large(ctx, p.DB, 5*time.Second, pgx.RowTo[[][]byte], sql,
		string(p.Namespace), ref.Stream, ref.Group, ref.EventID)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, pgx.ErrNoRows
	}
	return wire.FieldsOf(found[0]), nil
}

// Retries implements Store.
func (p Postgres) Retries(ctx context.Context, stream, group string, after int64, limit int) ([]Letter, error) {
	const sql = `
		SELECT ` + columns + `, running, id
		FROM (SELECT *, $2::text AS stream, $3::text AS group_name FROM tailpost.dead_letters) letters
		WHERE subscription = ` + SubscriptionID + ` AND retry AND id > $4 ORDER BY id LIMIT $5`
	var letters []Letter
	err := pg.Run(ctx, p.DB, func(b *pgx.Batch) {
		b.Queue(noSeqScan)
		b.Queue(noSort)
		pg.Collect(b.Queue(sql, string(p.Namespace), stream, group, after, limit), scanRetry, &letters)
	})
	return letters, err
}

// Update records a letter's Error, Attempts and Running, unless it has gone.
// If last is set, the attempt has ended, and the retry is no longer asked for.
func (p Postgres) Update(ctx context.Context, l Letter, last bool) error {
	// Adding zero keeps the planner on the primary key.
	const sql = `
		UPDATE tailpost.dead_letters SET error = $5, attempts = $6, running = $7, retry = retry AND NOT $8
		WHERE event_id = $4 AND subscription + 0 = ` + SubscriptionID
	return pg.Run(ctx, p.DB, func(b *pgx.Batch) {
		b.Queue(noSeqScan)
		b.Queue(sql, string(p.Namespace), l.Stream, l.Group, l.EventID, l.Error, l.Attempts, string(l.Running), last)
	})
}
