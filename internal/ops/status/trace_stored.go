package status

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/pg"
)

// traceInStores looks for the events among the groups' processed ids, parked events and dead letters. If the outbox no
// longer has an event, these also tell its stream, key and type.
func (r *tracer) traceInStores(ctx context.Context, drafts []*draft) error {
	for _, db := range r.databases() {
		if err := r.traceRecorded(ctx, db, drafts); err != nil {
			return err
		}
	}
	for _, operator := range r.Parking() {
		if err := traceParked(ctx, operator, drafts); err != nil {
			return err
		}
	}
	for _, place := range r.Letters() {
		if err := traceDead(ctx, place, drafts); err != nil {
			return err
		}
	}
	return nil
}

// recordedSQL takes the events' ids, streams and fingerprints as $1, $2 and $3, and the namespace as $4. It finds what
// the groups have under each id, and under the id that the event gets if it reuses that one. An empty stream means any.
//
// The inbox also has the ids of parked and dead events. So this is one statement, or an event that leaves those tables
// meanwhile would seem to have been applied.
const recordedSQL = `
	SELECT given.place - 1, s.stream, s.group_name, stored.is_reused_id, (i.fingerprint <> given.fingerprint) IS TRUE,
	       i.processed_at, i.discarded,
	       (SELECT d.retry FROM tailpost.dead_letters d WHERE d.event_id = stored.id AND d.subscription + 0 = s.id),
	       EXISTS (SELECT FROM tailpost.parked p JOIN tailpost.waiting_keys k ON k.id = p.key_id
	               WHERE p.event_id = stored.id AND k.subscription + 0 = s.id OFFSET 0)
	FROM unnest($1::text[], $2::text[], $3::bigint[]) WITH ORDINALITY given (id, stream, fingerprint, place),
	     tailpost.spellings(given.id) spelling,
	     LATERAL (VALUES (spelling, false), (tailpost.reused_id(spelling, given.fingerprint), true)) stored (id, is_reused_id),
	     LATERAL (SELECT * FROM tailpost.inbox WHERE event_id = tailpost.pack_id(stored.id) OFFSET 0) i
	JOIN tailpost.subscriptions s ON s.id = i.subscription
	WHERE coalesce(s.namespace, $4) = $4 AND given.stream IN ('', s.stream)
	ORDER BY s.group_name, stored.is_reused_id`

// noJITSQL is for a statement about many events, which would take longer to compile than to run.
const noJITSQL = `SELECT set_config('jit', 'off', true)`

// A recordedID is a row of recordedSQL.
type recordedID struct {
	// Index is that of the event among those asked about.
	Index         int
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

// traceRecorded sets the state of each group that has recorded one of the events in the database.
func (r *tracer) traceRecorded(ctx context.Context, db *pgxpool.Pool, drafts []*draft) error {
	streams := make([]string, len(drafts))
	fingerprints := make([]store.Fingerprint, len(drafts))
	for i, d := range drafts {
		streams[i] = d.Stream
		fingerprints[i] = d.fingerprint
	}
	var ids []recordedID
	err := pg.Run(ctx, db, func(b *pgx.Batch) {
		b.Queue(noJITSQL)
		query := b.Queue(recordedSQL, eventIDsOf(drafts), streams, fingerprints, string(r.Redis.Namespace))
		pg.Collect(query, pgx.RowToStructByPos[recordedID], &ids)
	})
	if err != nil {
		return err
	}
	for _, id := range ids {
		drafts[id.Index].addRecorded(id)
	}
	return nil
}

func (d *draft) addRecorded(id recordedID) {
	if id.IsOfAnother || id.IsReusedID {
		d.hasAnother[id.Group] = true
	}
	if id.IsOfAnother {
		return
	}
	g := id.groupTrace()
	if id.IsReusedID {
		const format = "the group had a different event with this id, so it has this one as %q"
		g.Reason = fmt.Sprintf(format, store.ReusedID(d.EventID, d.fingerprint))
	}
	d.Stream = id.Stream
	d.setGroup(g)
}

// parkedTogetherSQL finds which of the events $1 are parked. Each row lists, oldest first, those that the same groups
// have parked under the same key.
const parkedTogetherSQL = `
	SELECT array_agg(event_id ORDER BY n)
	FROM (SELECT event_id, array_agg(key_id ORDER BY key_id) AS key_ids, max(n) AS n
	      FROM tailpost.parked WHERE event_id = ANY ($1::text[]) GROUP BY event_id) events
	GROUP BY key_ids`

// traceParked adds why the events are parked. It asks once for each key.
func traceParked(ctx context.Context, operator store.Operator, drafts []*draft) error {
	lists, err := pg.All(ctx, operator.DB, pgx.RowTo[[]string], parkedTogetherSQL, eventIDsOf(drafts))
	if err != nil {
		return err
	}
	headsOf := map[string][]store.Waiter{}
	for _, eventIDs := range lists {
		// The newest is the last to leave, so it is still parked if any of the others is.
		heads, err := operator.Ahead(ctx, eventIDs[len(eventIDs)-1])
		if err != nil {
			return err
		}
		for _, id := range eventIDs {
			headsOf[id] = heads
		}
	}
	for _, d := range drafts {
		for _, head := range headsOf[d.EventID] {
			d.addParked(head)
		}
	}
	return nil
}

// addParked is given the oldest event of the key in a group that has parked this one.
func (d *draft) addParked(head store.Waiter) {
	if head.Stream != d.Stream || d.hasAnother[head.Group] {
		return
	}
	d.Key = cmp.Or(d.Key, head.Key)
	g := GroupTrace{Name: head.Group, State: Parked, Stored: true}
	if head.EventID == d.EventID {
		d.Type = cmp.Or(d.Type, head.Type)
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
	d.setGroup(g)
}

// traceDead adds the events' letters, also those of the groups that have only Redis. It asks once for each stream.
func traceDead(ctx context.Context, place deadletter.Store, drafts []*draft) error {
	const mostGroups = 1000
	_, isRedis := place.(deadletter.Redis)
	byStream := map[string][]*draft{}
	for _, d := range drafts {
		byStream[d.Stream] = append(byStream[d.Stream], d)
	}
	for stream, own := range byStream {
		letters, err := place.List(ctx, deadletter.Filter{Stream: stream, EventIDs: eventIDsOf(own)}, mostGroups*len(own))
		for _, d := range own {
			// A trace that says that it is stuck or incomplete may say so because of this very failure of Redis.
			isExplained := isRedis && (d.Stuck != "" || d.Unknown.Has(StageName))
			if err != nil && !isExplained {
				return err
			}
			for _, letter := range letters {
				d.addLetter(letter)
			}
		}
	}
	return nil
}

// addLetter ignores the letter of another event.
func (d *draft) addLetter(letter deadletter.Letter) {
	if letter.EventID != d.EventID || d.hasAnother[letter.Group] {
		return
	}
	d.Stream = letter.Stream
	d.Key = cmp.Or(d.Key, letter.Key)
	d.Type = cmp.Or(d.Type, letter.Type)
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
	d.setGroup(g)
}
