package status

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
)

// traceInStores looks for the event among the groups' processed ids, parked events and dead letters. If the outbox no
// longer has the event, these also tell its stream.
func (r *tracer) traceInStores(ctx context.Context, t *Trace) error {
	if err := r.traceProcessed(ctx, t); err != nil {
		return err
	}
	if err := r.traceParked(ctx, t); err != nil {
		return err
	}
	return r.traceDead(ctx, t)
}

// processedSQL finds the groups that have recorded the event id $1, in the stream $2 or, if that is empty, in any.
// $3 is the namespace.
const processedSQL = `
	SELECT stream, group_name, processed_at, discarded
	FROM tailpost.inbox JOIN tailpost.subscriptions s ON s.id = subscription
	WHERE event_id = ANY (ARRAY(SELECT tailpost.pack_id(spelling) FROM tailpost.spellings($1) spelling))
	  AND coalesce(namespace, $3) = $3
	  AND $2 IN ('', stream)
	ORDER BY group_name`

func (r *tracer) traceProcessed(ctx context.Context, t *Trace) error {
	type record struct {
		Stream      string
		Group       string
		ProcessedAt time.Time
		Discarded   bool
	}
	for _, db := range r.databases() {
		records, err := pg.All(ctx, db, pgx.RowToStructByPos[record], processedSQL,
			t.EventID, t.Stream, string(r.Redis.Namespace))
		if err != nil {
			return err
		}
		for _, found := range records {
			state := Applied
			if found.Discarded {
				state = Discarded
			}
			t.Stream = found.Stream
			t.setGroup(GroupTrace{Name: found.Group, State: state, At: found.ProcessedAt.UTC()})
		}
	}
	return nil
}

func (r *tracer) traceParked(ctx context.Context, t *Trace) error {
	for _, operator := range r.Parking() {
		// For each group that has parked the event, this is the oldest event of its key.
		heads, err := operator.Ahead(ctx, t.EventID)
		if err != nil {
			return err
		}
		for _, head := range heads {
			if head.Stream != t.Stream {
				continue
			}
			g := GroupTrace{Name: head.Group, State: Parked}
			if head.EventID == t.EventID {
				g.Attempts = head.Attempts
				g.Error = head.Error
				if head.NextTry != nil {
					g.At = head.NextTry.UTC()
				}
			} else {
				g.Behind = head.EventID
			}
			t.setGroup(g)
		}
	}
	return nil
}

func (r *tracer) traceDead(ctx context.Context, t *Trace) error {
	const mostGroups = 1000
	for _, place := range r.Letters() {
		letters, err := place.List(ctx, deadletter.Filter{Stream: t.Stream, EventIDs: []string{t.EventID}}, mostGroups)
		// A trace that says why the event is stuck is worth showing even so. The reason may be this very failure.
		if err != nil && t.Stuck == "" {
			return err
		}
		for _, letter := range letters {
			t.Stream = letter.Stream
			t.setGroup(GroupTrace{
				Name:           letter.Group,
				State:          Dead,
				Attempts:       letter.Attempts,
				Error:          letter.Error,
				At:             letter.DiedAt.UTC(),
				MayBeOvertaken: letter.MayBeOvertaken,
				HeldEvents:     letter.Behind,
			})
		}
	}
	return nil
}
