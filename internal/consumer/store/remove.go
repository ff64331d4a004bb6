package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
)

// MarkErased records the ids as given up, so that a consumer which has read their entries skips them.
// An id that is recorded already only loses its fingerprint.
func (o Operator) MarkErased(ctx context.Context, stream, group string, eventIDs []string) error {
	const sql = `
		INSERT INTO tailpost.inbox (subscription, event_id, discarded)
		SELECT DISTINCT own.id, tailpost.pack_id(erased.id) AS packed, true
		FROM tailpost.subscribe(for_namespace => $1, for_stream => $2, for_group => $3) own,
		     unnest($4::text[]) erased (id)
		ORDER BY packed
		ON CONFLICT (event_id, subscription) DO UPDATE SET fingerprint = NULL`
	_, err := pg.Exec(ctx, o.DB, sql, string(o.Namespace), stream, group, eventIDs)
	return err
}

// EraseParked deletes the parked events of the waiting keys with these ids. Their ids count as given up.
func (o Operator) EraseParked(ctx context.Context, ids [][]byte) error {
	const sql = `
		WITH gone AS (
		    DELETE FROM tailpost.parked p USING tailpost.waiting_keys k WHERE k.id = ANY ($1::bytea[]) AND p.key_id = k.id
		    RETURNING tailpost.pack_id(p.event_id) AS event_id, k.subscription
		)
		UPDATE tailpost.inbox i SET discarded = true, fingerprint = NULL, processed_at = now()
		FROM gone WHERE (i.event_id, i.subscription) = (gone.event_id, gone.subscription)`
	return pg.Run(ctx, o.DB, func(b *pgx.Batch) {
		b.Queue(lockKeys, ids)
		b.Queue(sql, ids)
		b.Queue(`SELECT tailpost.settle($1::bytea[])`, ids)
	})
}

// theirIDs lists the subscriptions of the namespace $1 and the group $3 to the streams $2.
const theirIDs = `ARRAY(
	SELECT id FROM tailpost.subscriptions
	WHERE coalesce(namespace, $1) = $1 AND stream IN (SELECT unnest($2::text[])) AND group_name = $3)`

// theirs picks the rows of those subscriptions.
const theirs = `subscription = ANY (` + theirIDs + `)`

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
	// The date lets it use the index of ages.
	{table: "inbox", condition: theirs + ` AND processed_at < 'infinity'`, atOnce: 50_000, counted: true},
	{table: "waiting_keys", condition: theirs, atOnce: 50_000},
}

// CountStored counts the ids, dead letters and parked events that Purge deletes.
func (o Operator) CountStored(ctx context.Context, streams []string, group string) (int64, error) {
	var total int64
	for _, step := range purgeSteps {
		if !step.counted {
			continue
		}
		sql := `SELECT count(*) FROM tailpost.` + step.table + ` WHERE ` + step.condition
		rows, err := pg.One(ctx, o.DB, pgx.RowTo[int64], sql, string(o.Namespace), streams, group)
		if err != nil {
			return 0, err
		}
		total += rows
	}
	return total, nil
}

// Purge deletes all that a group has stored for the streams.
// The subscriptions are only emptied, because a consumer that still runs would go on storing under their ids.
func (o Operator) Purge(ctx context.Context, streams []string, group string) error {
	for _, step := range purgeSteps {
		some := `SELECT ctid FROM tailpost.` + step.table + ` WHERE ` + step.condition + ` LIMIT $4`
		sql := `DELETE FROM tailpost.` + step.table + ` WHERE ctid = ANY (ARRAY(` + some + `))`
		for {
			deleted, err := pg.Exec(ctx, o.DB, sql, string(o.Namespace), streams, group, step.atOnce)
			if err != nil {
				return err
			}
			if deleted == 0 {
				break
			}
		}
	}

	if err := o.ForgetProgress(ctx, streams, group); err != nil {
		return err
	}
	const emptySQL = `
		UPDATE tailpost.subscriptions
		SET revision = DEFAULT, paused = DEFAULT, start_at = DEFAULT, copy_after = NULL, purged_at = now()
		WHERE id = ANY (` + theirIDs + `)`
	_, err := pg.Exec(ctx, o.DB, emptySQL, string(o.Namespace), streams, group)
	return err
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
