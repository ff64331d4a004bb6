package status

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/pg"
)

// traceInStores looks for the event among the groups' processed ids, parked events and dead letters. If the outbox no
// longer has the event, these also tell its stream, key and type.
func (r *tracer) traceInStores(ctx context.Context, t *Trace, fingerprint store.Fingerprint) error {
	hasAnother, err := r.traceRecorded(ctx, t, fingerprint)
	if err != nil {
		return err
	}
	if err := r.traceParked(ctx, t, hasAnother); err != nil {
		return err
	}
	return r.traceDead(ctx, t, hasAnother)
}

// recordedSQL finds what the groups have under the event id $1, and under the id that an event with the fingerprint $4
// gets if it reuses that one. It looks in the stream $2 or, if that is empty, in any. $3 is the namespace.
//
// The inbox also has the ids of parked and dead events. So this is one statement, or an event that leaves those tables
// meanwhile would seem to have been applied.
const recordedSQL = `
	SELECT s.stream, s.group_name, stored.is_reused_id, (i.fingerprint <> $4::bigint) IS TRUE, i.processed_at, i.discarded,
	       (SELECT d.retry FROM tailpost.dead_letters d WHERE d.event_id = stored.id AND d.subscription + 0 = s.id),
	       EXISTS (SELECT FROM tailpost.parked p JOIN tailpost.waiting_keys k ON k.id = p.key_id
	               WHERE p.event_id = stored.id AND k.subscription + 0 = s.id)
	FROM tailpost.spellings($1) spelling,
	     LATERAL (VALUES (spelling, false), (tailpost.reused_id(spelling, $4::bigint), true)) stored (id, is_reused_id),
	     LATERAL (SELECT * FROM tailpost.inbox WHERE event_id = tailpost.pack_id(stored.id) OFFSET 0) i
	JOIN tailpost.subscriptions s ON s.id = i.subscription
	WHERE coalesce(s.namespace, $3) = $3 AND $2 IN ('', s.stream)
	ORDER BY s.group_name, stored.is_reused_id`

// A recordedID is a row of recordedSQL.
type recordedID struct {
	Stream, Group string
	IsReusedID    bool
	// IsOfAnother means that it was recorded for a different event.
	IsOfAnother bool
	ProcessedAt time.Time
	IsDiscarded bool
	// IsRetried is nil unless it is a dead letter.
	IsRetried *bool
	IsParked  bool
}

func (id recordedID) groupTrace() GroupTrace {
	g := GroupTrace{Name: id.Group}
	switch {
	case id.IsRetried != nil && *id.IsRetried:
		g.State = Retrying
	case id.IsRetried != nil:
		g.State = Dead
	case id.IsParked:
		g.State = Parked
	case id.IsDiscarded:
		g.State = Discarded
		g.At = id.ProcessedAt.UTC()
	default:
		g.State = Applied
		g.At = id.ProcessedAt.UTC()
	}
	return g
}

// traceRecorded sets the state of each group whose database has recorded the event. It returns the groups that have a
// different event under its id.
func (r *tracer) traceRecorded(
	ctx context.Context, t *Trace, fingerprint store.Fingerprint,
) (hasAnother map[string]bool, _ error) {
	hasAnother = map[string]bool{}
	for _, db := range r.databases() {
		ids, err := pg.All(ctx, db, pgx.RowToStructByPos[recordedID], recordedSQL,
			t.EventID, t.Stream, string(r.Redis.Namespace), fingerprint)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			if id.IsOfAnother || id.IsReusedID {
				hasAnother[id.Group] = true
			}
			if id.IsOfAnother {
				continue
			}
			g := id.groupTrace()
			if id.IsReusedID {
				const format = "the group had a different event with this id, so it has this one as %q"
				g.Reason = fmt.Sprintf(format, store.ReusedID(t.EventID, fingerprint))
			}
			t.Stream = id.Stream
			t.setGroup(g)
		}
	}
	return hasAnother, nil
}

// traceParked adds why the event is parked.
func (r *tracer) traceParked(ctx context.Context, t *Trace, hasAnother map[string]bool) error {
	for _, operator := range r.Parking() {
		// For each group that has parked the event, this is the oldest event of its key.
		heads, err := operator.Ahead(ctx, t.EventID)
		if err != nil {
			return err
		}
		for _, head := range heads {
			if head.Stream != t.Stream || hasAnother[head.Group] {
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

// traceDead adds the event's letters, also those of the groups that have only Redis.
func (r *tracer) traceDead(ctx context.Context, t *Trace, hasAnother map[string]bool) error {
	const mostGroups = 1000
	for _, place := range r.Letters() {
		letters, err := place.List(ctx, deadletter.Filter{Stream: t.Stream, EventIDs: []string{t.EventID}}, mostGroups)
		// A trace that says that it is stuck or incomplete may say so because of this very failure of Redis.
		_, isRedis := place.(deadletter.Redis)
		isExplained := isRedis && (t.Stuck != "" || t.Unknown.Has(StageName))
		if err != nil && !isExplained {
			return err
		}
		for _, letter := range letters {
			if hasAnother[letter.Group] {
				continue
			}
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
