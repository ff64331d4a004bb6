package inbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pgtx"
)

// Forestall records the ids as given up, so that a consumer which has read their entries skips them.
func (o Operator) Forestall(ctx context.Context, stream, group string, eventIDs []string) error {
	_, err := pgtx.Exec(ctx, o.DB, `
		INSERT INTO tailpost.inbox SELECT $2, $1, id, now(), true FROM unnest($3::text[]) id ORDER BY id COLLATE "C"
		ON CONFLICT DO NOTHING`, stream, group, eventIDs)
	return err
}

const keysOf = `SELECT id FROM tailpost.waiting WHERE key = $1 AND $2 IN ('', stream)`

// CountParked counts the parked events that have the key, in one stream or else in all.
func (o Operator) CountParked(ctx context.Context, key, stream string) (int64, error) {
	return pgtx.One(ctx, o.DB, pgx.RowTo[int64], `SELECT count(*) FROM tailpost.parked WHERE key_id = ANY (ARRAY(`+keysOf+`))`, key, stream)
}

// EraseParked deletes them. Their ids count as given up.
func (o Operator) EraseParked(ctx context.Context, key, stream string) (erased int64, err error) {
	err = pgx.BeginTxFunc(ctx, o.DB, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `SELECT id FROM tailpost.waiting_keys WHERE id = ANY (ARRAY(`+keysOf+`)) ORDER BY id FOR UPDATE`, key, stream)
		keys, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
		if err != nil {
			return err
		}
		if err := tx.QueryRow(ctx, `
			WITH gone AS (
			    DELETE FROM tailpost.parked p USING tailpost.waiting_keys k WHERE k.id = ANY ($1::bytea[]) AND p.key_id = k.id
			    RETURNING p.event_id, k.group_name, k.stream
			), noted AS (
			    UPDATE tailpost.inbox i SET discarded = true, processed_at = now() FROM gone g
			    WHERE (i.event_id, i.group_name, i.stream) = (g.event_id, g.group_name, g.stream)
			) SELECT count(*) FROM gone`, keys).Scan(&erased); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `SELECT tailpost.settle($1::bytea[])`, keys)
		return err
	})
	return erased, err
}

// Purge deletes all that is stored for the streams: of one group or, if that is empty, of every one.
// It returns how many ids, dead letters and parked events there were.
func (o Operator) Purge(ctx context.Context, streams []string, group string) (rows int64, err error) {
	const theirs = ` WHERE stream IN (SELECT unnest($1::text[])) AND $2 IN ('', group_name)`
	some := func(table string) string {
		return `DELETE FROM tailpost.` + table + ` WHERE ctid = ANY (ARRAY(SELECT ctid FROM tailpost.` + table + theirs + ` LIMIT 50000))`
	}
	for i, sql := range []string{
		`DELETE FROM tailpost.parked WHERE ctid = ANY (ARRAY(
		    SELECT ctid FROM tailpost.parked WHERE key_id IN (SELECT id FROM tailpost.waiting_keys` + theirs + `) LIMIT 5000))`,
		some("dead_letters"), some("inbox"), some("waiting_keys"), some("seen_controls"),
		`DELETE FROM tailpost.horizons WHERE stream = ANY ($1::text[]) AND $2 = ''`,
	} {
		for n := int64(1); n > 0; {
			if n, err = pgtx.Exec(ctx, o.DB, sql, streams, group); err != nil {
				return rows, err
			}
			if i < 3 {
				rows += n
			}
		}
	}
	return rows, nil
}
