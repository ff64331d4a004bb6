package deadletter

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pgtx"
	"github.com/tailpost/tailpost/internal/wire"
)

// Postgres is the Store in a consumer's database.
type Postgres struct{ DB *pgxpool.Pool }

const (
	columns  = `stream, group_name, event_id, key, type, entry_id, error, attempts, died_at, retry`
	matching = ` WHERE $1 IN ('', stream) AND $2 IN ('', group_name) AND $3 IN ('', key) AND $4 IN ('', type)
		AND strpos(error, $5) > 0 AND (coalesce(cardinality($6::text[]), 0) = 0 OR event_id = ANY ($6))`
	byRef = ` WHERE stream = $1 AND group_name = $2 AND event_id = $3`
)

func (f Filter) args() []any { return []any{f.Stream, f.Group, f.Key, f.Type, f.Error, f.EventIDs} }

// scan reads the columns, and the fields if they follow.
func scan(row pgx.CollectableRow) (l Letter, err error) {
	var fields [][]byte
	into := []any{&l.Stream, &l.Group, &l.EventID, &l.Key, &l.Type, &l.EntryID, &l.Error, &l.Attempts, &l.DiedAt, &l.Retry, &fields}
	err = row.Scan(into[:len(row.RawValues())]...)
	l.Fields = fromBytes(fields)
	return l, err
}

// Bury stores the letter in the transaction that records its id. If the id is already recorded,
// someone else got there first, and it reports false.
func (p Postgres) Bury(ctx context.Context, l Letter) (bool, error) {
	return pgtx.One(ctx, p.DB, pgx.RowTo[bool], `
		WITH claimed AS (
		    SELECT unnest(tailpost.claim($2, $1, ARRAY[$3::text], 10000))
		), buried AS (
		    INSERT INTO tailpost.dead_letters (stream, group_name, event_id, key, type, entry_id, error, attempts, fields)
		    SELECT $1, $2, $3, $4, $5, $6, $7, $8::int, $9::bytea[] FROM claimed ON CONFLICT DO NOTHING
		)
		SELECT EXISTS (SELECT FROM claimed)`,
		l.Stream, l.Group, l.EventID, l.Key, l.Type, l.EntryID, l.Error, l.Attempts, toBytes(l.Fields))
}

// List implements Store.
func (p Postgres) List(ctx context.Context, f Filter, limit int) ([]Letter, error) {
	return pgtx.All(ctx, p.DB, scan, `SELECT `+columns+` FROM tailpost.dead_letters`+matching+` ORDER BY id LIMIT $7`, append(f.args(), limit)...)
}

// Counts implements Store.
func (p Postgres) Counts(ctx context.Context, f Filter) ([]Count, error) {
	return pgtx.All(ctx, p.DB, pgx.RowToStructByPos[Count],
		`SELECT stream, group_name, count(*) FROM tailpost.dead_letters`+matching+` GROUP BY 1, 2`, f.args()...)
}

// Fields implements Store.
func (p Postgres) Fields(ctx context.Context, ref Ref) (wire.Fields, error) {
	fields, err := pgtx.One(ctx, p.DB, pgx.RowTo[[][]byte], `SELECT fields FROM tailpost.dead_letters`+byRef, ref.Stream, ref.Group, ref.EventID)
	return fromBytes(fields), err
}

// Retry implements Store.
func (p Postgres) Retry(ctx context.Context, f Filter) (int64, error) {
	return pgtx.Exec(ctx, p.DB, `UPDATE tailpost.dead_letters SET retry = true`+matching, f.args()...)
}

// Discard implements Store.
func (p Postgres) Discard(ctx context.Context, f Filter) (int64, error) {
	return pgtx.Exec(ctx, p.DB, `
		WITH gone AS (
		    DELETE FROM tailpost.dead_letters`+matching+` RETURNING event_id, group_name, stream
		), noted AS (
		    UPDATE tailpost.inbox SET discarded = true WHERE (event_id, group_name, stream) IN (TABLE gone)
		)
		SELECT FROM gone`, f.args()...)
}

// NextRetry implements Store.
func (p Postgres) NextRetry(ctx context.Context, stream, group string) (Letter, bool, error) {
	letters, err := pgtx.All(ctx, p.DB, scan, `
		UPDATE tailpost.dead_letters SET retry = false
		WHERE (event_id, group_name, stream) = (
		    SELECT event_id, group_name, stream FROM tailpost.dead_letters
		    WHERE retry AND stream = $1 AND group_name = $2 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
		RETURNING `+columns+`, fields`, stream, group)
	if err != nil || len(letters) == 0 {
		return Letter{}, false, err
	}
	return letters[0], true, nil
}

// Update implements Store.
func (p Postgres) Update(ctx context.Context, l Letter) error {
	_, err := pgtx.Exec(ctx, p.DB, `UPDATE tailpost.dead_letters SET error = $4, attempts = $5, retry = retry OR $6`+byRef,
		l.Stream, l.Group, l.EventID, l.Error, l.Attempts, l.Retry)
	return err
}
