package inbox

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/pgtx"
)

// RecordHorizon notes that no event which the source sequenced before since can come again.
// A zero since only makes the source known.
func (p Postgres) RecordHorizon(ctx context.Context, source string, since time.Time) error {
	_, err := pgtx.Exec(ctx, p.DB, `
		INSERT INTO tailpost.horizons AS h VALUES ($1, $2, $3)
		ON CONFLICT (stream, source) DO UPDATE SET since = excluded.since WHERE $4 AND h.since <> excluded.since`,
		p.Stream, source, since, !since.IsZero())
	return err
}

// Prune deletes some of the ids that are older than both Remember and unacknowledged, and that no
// refill can bring back. It reports whether there may be more.
func (p Postgres) Prune(ctx context.Context, unacknowledged time.Duration) (more bool, err error) {
	const step = 5000
	// The minutes allow for the clocks of other servers. The id of a dead letter stays, or a
	// replay and a retry could both apply its event.
	n, err := pgtx.Exec(ctx, p.DB, `
		DELETE FROM tailpost.inbox WHERE ctid = ANY (ARRAY(
		    SELECT ctid FROM tailpost.inbox i
		    WHERE group_name = $1 AND stream = $2 AND processed_at < least(
		            now() - $3::float8 * interval '1 s',
		            (SELECT min(since) - interval '10 min' FROM tailpost.horizons WHERE stream = $2))
		      AND NOT EXISTS (SELECT FROM tailpost.dead_letters d WHERE (d.event_id, d.group_name, d.stream) = (i.event_id, $1, $2))
		    ORDER BY processed_at LIMIT $4 FOR UPDATE SKIP LOCKED))`,
		p.Group, p.Stream, (p.Remember + unacknowledged).Seconds(), step)
	return n == step, err
}
