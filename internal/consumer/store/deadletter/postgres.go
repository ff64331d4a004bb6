package deadletter

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// Postgres is the Store in a consumer's database.
type Postgres struct{ DB *pgxpool.Pool }

const (
	columns = `stream, group_name, event_id, key, type, entry_id, error, attempts, died_at, retry, may_be_overtaken`
	// noSeqScan keeps a transaction's lookups on their indexes, whatever the statistics say.
	noSeqScan = `SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)`
	// The arrays keep the planner on the primary key, whatever its statistics say.
	byRef = ` WHERE ARRAY[stream, group_name] = ARRAY[$1, $2]::text[] AND event_id = $3`
)

// causeSQL is CauseOf in SQL.
var causeSQL = fmt.Sprintf(`
	coalesce(
	    nullif(left(regexp_replace(left(split_part(error, chr(10), 1), %d), '%s', '#', 'g'), %d), ''),
	    '(none)')`,
	2*causeLength, numbered, causeLength)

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
	  AND ($9 = '' OR $9 = ` + causeSQL + `)`

// Args are the parameters of Matching.
func (f Filter) Args() []any {
	until := pgtype.Timestamptz{Time: f.Until, Valid: !f.Until.IsZero()}
	return []any{f.Stream, f.Group, f.Key, f.Type, f.Error, f.EventIDs, f.Since, until, f.Cause}
}

// matchingLetters adds what only a letter has, and a parked event lacks.
var matchingLetters = Matching + ` AND may_be_overtaken = coalesce($10::boolean, may_be_overtaken)`

func (f Filter) letterArgs() []any { return append(f.Args(), f.Overtaken) }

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
		FROM (SELECT id, ` + columns + ` FROM tailpost.dead_letters` + matchingLetters + ` ORDER BY id LIMIT $11) d
		LEFT JOIN LATERAL (
		    SELECT w.events FROM tailpost.waiting w
		    WHERE w.letter = d.event_id AND ARRAY[w.group_name, w.stream] = ARRAY[d.group_name, d.stream] LIMIT 1
		) held ON true
		ORDER BY id`
	var letters []Letter
	err := pg.Run(ctx, p.DB, func(b *pgx.Batch) {
		b.Queue(noSeqScan)
		pg.Collect(b.Queue(sql, append(f.letterArgs(), limit)...), scanListed, &letters)
	})
	return letters, err
}

// Counts implements Store.
func (p Postgres) Counts(ctx context.Context, f Filter) ([]Count, error) {
	return pg.All(ctx, p.DB, pgx.RowToStructByPos[Count],
		`SELECT stream, group_name, count(*) FROM tailpost.dead_letters`+matchingLetters+` GROUP BY 1, 2`, f.letterArgs()...)
}

// Causes implements Store.
func (p Postgres) Causes(ctx context.Context, f Filter) ([]Cause, error) {
	return pg.All(ctx, p.DB, pgx.RowToStructByPos[Cause], `
		SELECT stream, group_name, `+causeSQL+`, count(*), count(*) FILTER (WHERE retry), min(died_at), max(died_at),
		       count(*) FILTER (WHERE may_be_overtaken)
		FROM tailpost.dead_letters`+matchingLetters+` GROUP BY 1, 2, 3`, f.letterArgs()...)
}

// Fields implements Store.
func (p Postgres) Fields(ctx context.Context, ref Ref) (wire.Fields, error) {
	const sql = `SELECT fields FROM tailpost.dead_letters` + byRef
	found, err := pg.Large(ctx, p.DB, 5*time.Second, pgx.RowTo[[][]byte], sql, ref.Stream, ref.Group, ref.EventID)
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
	return pg.All(ctx, p.DB, scanRetry, `SELECT `+columns+`, running, id FROM tailpost.dead_letters
		WHERE retry AND stream = $1 AND group_name = $2 AND id > $3 ORDER BY id LIMIT $4`, stream, group, after, limit)
}

// Update records a letter's Error, Attempts and Running, unless it has gone.
// If last is set, the attempt has ended, and the retry is no longer asked for.
func (p Postgres) Update(ctx context.Context, l Letter, last bool) error {
	const sql = `
		UPDATE tailpost.dead_letters
		SET error = $4, attempts = $5, running = $6, retry = retry AND NOT $7` + byRef
	_, err := pg.Exec(ctx, p.DB, sql, l.Stream, l.Group, l.EventID, l.Error, l.Attempts, string(l.Running), last)
	return err
}
