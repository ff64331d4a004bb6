package status

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/pg"
)

// traceInStores looks for the event among the groups' processed ids, parked events and dead letters. If the outbox no
// longer has the event, these also tell its stream, key and type.
func (r *tracer) traceInStores(ctx context.Context, t *Trace, verdicts []fate.Verdict) error {
	if err := r.traceProcessed(ctx, t); err != nil {
		return err
	}
	// A group that has had several events with this id has recorded the id for the first, which may not be this one.
	for _, verdict := range verdicts {
		if verdict.IsReused {
			t.setGroup(groupTraceOf(verdict))
		}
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
			t.Key = cmp.Or(t.Key, head.Key)
			g := GroupTrace{Name: head.Group, State: Parked, Stored: true}
			if head.EventID == t.EventID {
				t.Type = cmp.Or(t.Type, head.Type)
				g.Attempts = head.Attempts
				g.Error = head.Error
				if head.NextTry != nil {
					g.At = head.NextTry.UTC()
				}
				if head.AwaitsOutage {
					g.Reason = "it is tried when the outage of its type ends"
				}
			} else {
				g.Behind = head.EventID
				g.Held = head.Held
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
		// A trace that says that it is stuck or incomplete is worth showing even so. The reason may be this very failure.
		if err != nil && t.Stuck == "" && !t.Unknown.Has(StageName) {
			return err
		}
		for _, letter := range letters {
			t.Stream = letter.Stream
			t.Key = cmp.Or(t.Key, letter.Key)
			t.Type = cmp.Or(t.Type, letter.Type)
			g := GroupTrace{
				Name:           letter.Group,
				State:          Dead,
				Stored:         true,
				Attempts:       letter.Attempts,
				Error:          letter.Error,
				At:             letter.DiedAt.UTC(),
				MayBeOvertaken: letter.MayBeOvertaken,
				HeldEvents:     letter.Behind,
			}
			if letter.Retry {
				g.State = Retrying
				g.Reason = fate.RevivedReason
				g.At = time.Time{}
			}
			t.setGroup(g)
		}
	}
	return nil
}
