package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
)

// MarkErased records the ids as given up, so that a consumer which has read their entries skips them.
func (o Operator) MarkErased(ctx context.Context, stream, group string, eventIDs []string) error {
	_, err := pg.Exec(ctx, o.DB, `
		INSERT INTO tailpost.inbox SELECT $2, $1, id, now(), true FROM unnest($3::text[]) id ORDER BY id COLLATE "C"
		ON CONFLICT DO NOTHING`, stream, group, eventIDs)
	return err
}

// EraseParked deletes the parked events of the waiting keys with these ids. Their ids count as given up.
func (o Operator) EraseParked(ctx context.Context, ids [][]byte) error {
	return pg.Run(ctx, o.DB, func(b *pgx.Batch) {
		b.Queue(`SELECT FROM tailpost.waiting_keys WHERE id = ANY ($1::bytea[]) ORDER BY id FOR UPDATE`, ids)
		b.Queue(`
			WITH gone AS (
			    DELETE FROM tailpost.parked p USING tailpost.waiting_keys k WHERE k.id = ANY ($1::bytea[]) AND p.key_id = k.id
			    RETURNING p.event_id, k.group_name, k.stream
			)
			UPDATE tailpost.inbox i SET discarded = true, processed_at = now() FROM gone g
			WHERE (i.event_id, i.group_name, i.stream) = (g.event_id, g.group_name, g.stream)`, ids)
		b.Queue(`SELECT tailpost.settle($1::bytea[])`, ids)
	})
}

// theirs picks the rows of the streams $1: those of the group $2 or, if that is empty, of every group.
const theirs = `stream IN (SELECT unnest($1::text[])) AND $2 IN ('', group_name)`

// purgeSteps are in the order in which the rows can go.
var purgeSteps = []struct {
	table, condition string
	// atOnce bounds a statement.
	atOnce  int
	counted bool
}{
	{
		table:     "parked",
		condition: `key_id IN (SELECT id FROM tailpost.waiting_keys WHERE ` + theirs + `)`,
		atOnce:    5000,
		counted:   true,
	},
	{table: "dead_letters", condition: theirs, atOnce: 50_000, counted: true},
	{table: "inbox", condition: theirs, atOnce: 50_000, counted: true},
	{table: "waiting_keys", condition: theirs, atOnce: 50_000},
	{table: "seen_controls", condition: theirs, atOnce: 50_000},
	{table: "horizons", condition: `stream = ANY ($1::text[]) AND $2 = ''`, atOnce: 50_000},
}

// CountStored counts the ids, dead letters and parked events that Purge deletes.
func (o Operator) CountStored(ctx context.Context, streams []string, group string) (int64, error) {
	var total int64
	for _, step := range purgeSteps {
		if !step.counted {
			continue
		}
		sql := `SELECT count(*) FROM tailpost.` + step.table + ` WHERE ` + step.condition
		rows, err := pg.One(ctx, o.DB, pgx.RowTo[int64], sql, streams, group)
		if err != nil {
			return 0, err
		}
		total += rows
	}
	return total, nil
}

// Purge deletes all that is stored for the streams: of one group or, if that is empty, of every one.
func (o Operator) Purge(ctx context.Context, streams []string, group string) error {
	for _, step := range purgeSteps {
		some := `SELECT ctid FROM tailpost.` + step.table + ` WHERE ` + step.condition + ` LIMIT $3`
		sql := `DELETE FROM tailpost.` + step.table + ` WHERE ctid = ANY (ARRAY(` + some + `))`
		for {
			deleted, err := pg.Exec(ctx, o.DB, sql, streams, group, step.atOnce)
			if err != nil {
				return err
			}
			if deleted == 0 {
				break
			}
		}
	}
	return nil
}

// StreamsWithHorizon returns the streams whose ids are kept for as long as the source could send their events again.
func (o Operator) StreamsWithHorizon(ctx context.Context, source string) ([]string, error) {
	return pg.All(ctx, o.DB, pgx.RowTo[string], `SELECT stream FROM tailpost.horizons WHERE source = $1`, source)
}

// ForgetHorizons keeps those ids for the source no longer.
func (o Operator) ForgetHorizons(ctx context.Context, source string, streams []string) error {
	_, err := pg.Exec(ctx, o.DB, `DELETE FROM tailpost.horizons WHERE source = $1 AND stream = ANY ($2::text[])`, source, streams)
	return err
}
