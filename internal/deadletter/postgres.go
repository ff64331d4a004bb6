package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pgtx"
	"github.com/tailpost/tailpost/internal/wire"
)

// Postgres is the Store in a consumer's database.
type Postgres struct{ DB *pgxpool.Pool }

const (
	columns = `stream, group_name, event_id, key, type, entry_id, error, attempts, died_at, retry`
	// The arrays keep the planner on the primary key, whatever its statistics say.
	byRef = ` WHERE ARRAY[stream, group_name] = ARRAY[$1, $2]::text[] AND event_id = $3`
)

var causeSQL = fmt.Sprintf(`coalesce(nullif(left(regexp_replace(left(split_part(error, chr(10), 1), %d), '%s', '#', 'g'), %d), ''), '(none)')`,
	2*causeLength, numbered, causeLength)

// Matching is a Filter in SQL.
var Matching = ` WHERE $1 IN ('', stream) AND $2 IN ('', group_name) AND $3 IN ('', key) AND $4 IN ('', type)
	AND strpos(error, $5) > 0 AND (coalesce(cardinality($6::text[]), 0) = 0 OR event_id = ANY ($6))
	AND died_at >= $7::timestamptz AND died_at <= coalesce($8::timestamptz, 'infinity') AND ($9 = '' OR $9 = ` + causeSQL + `)`

// Args are the parameters of Matching.
func (f Filter) Args() []any {
	until := pgtype.Timestamptz{Time: f.Until, Valid: !f.Until.IsZero()}
	return []any{f.Stream, f.Group, f.Key, f.Type, f.Error, f.EventIDs, f.Since, until, f.Cause}
}

// scan reads the columns, and those that only a retry needs if they follow.
func scan(row pgx.CollectableRow) (l Letter, err error) {
	into := []any{&l.Stream, &l.Group, &l.EventID, &l.Key, &l.Type, &l.EntryID, &l.Error, &l.Attempts, &l.DiedAt, &l.Retry, &l.Running, &l.Order}
	err = row.Scan(into[:len(row.RawValues())]...)
	return l, err
}

// List implements Store.
func (p Postgres) List(ctx context.Context, f Filter, limit int) ([]Letter, error) {
	return pgtx.All(ctx, p.DB, scan, `SELECT `+columns+` FROM tailpost.dead_letters`+Matching+` ORDER BY id LIMIT $10`, append(f.Args(), limit)...)
}

// Counts implements Store.
func (p Postgres) Counts(ctx context.Context, f Filter) ([]Count, error) {
	return pgtx.All(ctx, p.DB, pgx.RowToStructByPos[Count],
		`SELECT stream, group_name, count(*) FROM tailpost.dead_letters`+Matching+` GROUP BY 1, 2`, f.Args()...)
}

// Causes implements Store.
func (p Postgres) Causes(ctx context.Context, f Filter) ([]Cause, error) {
	return pgtx.All(ctx, p.DB, pgx.RowToStructByPos[Cause], `
		SELECT stream, group_name, `+causeSQL+`, count(*), count(*) FILTER (WHERE retry), min(died_at), max(died_at)
		FROM tailpost.dead_letters`+Matching+` GROUP BY 1, 2, 3`, f.Args()...)
}

// Fields implements Store.
func (p Postgres) Fields(ctx context.Context, ref Ref) (wire.Fields, error) {
	found, err := pgtx.Large(ctx, p.DB, 5*time.Second, pgx.RowTo[[][]byte], `SELECT fields FROM tailpost.dead_letters`+byRef, ref.Stream, ref.Group, ref.EventID)
	if err != nil || len(found) == 0 {
		return nil, cmp.Or(err, pgx.ErrNoRows)
	}
	return wire.FieldsOf(found[0]), nil
}

// Retry implements Store.
func (p Postgres) Retry(ctx context.Context, f Filter) (int64, error) {
	return pgtx.Exec(ctx, p.DB, `UPDATE tailpost.dead_letters SET retry = true`+Matching, f.Args()...)
}

// Discard implements Store.
func (p Postgres) Discard(ctx context.Context, f Filter) (int64, error) {
	return pgtx.One(ctx, p.DB, pgx.RowTo[int64], `
		WITH gone AS (
		    DELETE FROM tailpost.dead_letters`+Matching+` RETURNING event_id, group_name, stream
		)
		SELECT coalesce(sum(tailpost.discard(group_name, stream, ids)), 0)::bigint
		FROM (SELECT group_name, stream, array_agg(event_id) AS ids FROM gone GROUP BY 1, 2) g`, f.Args()...)
}

// Retries implements Store.
func (p Postgres) Retries(ctx context.Context, stream, group string, after int64, limit int) ([]Letter, error) {
	return pgtx.All(ctx, p.DB, scan, `SELECT `+columns+`, running, id FROM tailpost.dead_letters
		WHERE retry AND stream = $1 AND group_name = $2 AND id > $3 ORDER BY id LIMIT $4`, stream, group, after, limit)
}

// Update records a letter's Error, Attempts and Running, unless it has gone. The last of an attempt withdraws the retry.
func (p Postgres) Update(ctx context.Context, l Letter, last bool) error {
	_, err := pgtx.Exec(ctx, p.DB, `UPDATE tailpost.dead_letters SET error = $4, attempts = $5, running = $6, retry = retry AND NOT $7`+byRef,
		l.Stream, l.Group, l.EventID, l.Error, l.Attempts, string(l.Running), last)
	return err
}
