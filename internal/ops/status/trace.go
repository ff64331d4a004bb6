package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// Trace finds out where an event is.
func (s Servers) Trace(ctx context.Context, eventID string) (Trace, error) {
	if err := wire.CheckText("event id", eventID, wire.MaxName); err != nil {
		return Trace{}, err
	}
	tracer, err := s.newTracer(ctx)
	if err != nil {
		return Trace{}, err
	}
	return tracer.trace(ctx, eventID)
}

// A tracer traces any number of events, and asks only once for what they share.
type tracer struct {
	Servers
	catalog        catalog.State
	relayIsWorking bool
	// redisErr is why Redis cannot be asked, if it cannot.
	redisErr error
	// surveys has the keys that have been surveyed so far.
	surveys map[string]window.Survey
}

func (s Servers) newTracer(ctx context.Context) (*tracer, error) {
	redisErr := s.Redis.Ping(ctx)
	if redisErr != nil {
		s.redisIsSilent = true
	}
	state, err := catalog.Load(ctx, s.DB)
	if err != nil {
		return nil, err
	}
	relay, err := catalog.Worker(ctx, s.DB)
	if err != nil {
		return nil, err
	}
	return &tracer{
		Servers:        s,
		catalog:        state,
		relayIsWorking: relay != "",
		redisErr:       redisErr,
		surveys:        map[string]window.Survey{},
	}, nil
}

// trace follows the event's own way: the outbox, then Redis, then the consumers' stores. What a later place says of a
// group replaces what an earlier one said. Redis may still await an acknowledgement for an event that was applied
// before a refill.
func (r *tracer) trace(ctx context.Context, eventID string) (Trace, error) {
	t, err := r.findInOutbox(ctx, eventID)
	if err != nil {
		return Trace{}, err
	}

	lanes := LanesOf(r.catalog, t.Stream)
	if t.Stage == Sequenced && len(lanes) > 0 {
		lane := lanes[t.shardAmong(len(lanes))]
		if err := r.traceInRedis(ctx, &t, lane); err != nil {
			t.Stuck = describeRedisFailure(err)
			t.Unknown = Figures{StageName}
			for _, name := range lane.Groups {
				t.setGroup(GroupTrace{Name: name, State: Unseen})
			}
		}
	}

	isDue := t.Stage == Delayed && t.DeliverAt.Before(time.Now())
	needsRelay := isDue || t.Stage == Written || t.Stage == Sequenced
	if needsRelay && !r.relayIsWorking && t.Stuck == "" {
		t.Stuck = "no relay is working. Start one with `tailpost relay`"
	}

	if err := r.traceInStores(ctx, &t); err != nil {
		return Trace{}, err
	}
	if t.Stage == Unknown && len(t.Groups) > 0 {
		t.Stage = Expired // Only consumers remember it.
	}
	slices.SortFunc(t.Groups, func(a, b GroupTrace) int { return cmp.Compare(a.Name, b.Name) })
	return t, nil
}

func (t *Trace) shardAmong(shards int) int {
	return wire.ShardOf([]byte(t.Key), []byte(t.EventID), shards)
}

// findEventSQL looks for the event whose id is $1, and returns $2 bytes of its payload. A delayed event has the row
// id 0. Times beyond those that JSON can hold show as the last that it can.
const findEventSQL = `
	WITH event AS (
	    SELECT o.stream, o.key, o.type, o.payload, o.headers, o.created_at AS at,
	           l.created_at AS sequenced_at, coalesce(l.batch, 0) AS batch, o.id
	    FROM tailpost.outbox o
	    LEFT JOIN LATERAL ` + batchlog.BatchOf + ` l ON true
	    WHERE o.event_id = ANY (ARRAY(SELECT tailpost.spellings($1)))
	    UNION ALL
	    SELECT stream, key, type, payload, headers, deliver_at, NULL, 0, 0
	    FROM tailpost.delayed
	    WHERE event_id = ANY (ARRAY(SELECT tailpost.spellings($1)))
	)
	SELECT stream,
	       tailpost.readable(key),
	       tailpost.readable(type),
	       substr(payload, 1, $2::int),
	       coalesce(tailpost.readable(headers->>'correlation_id'), ''),
	       coalesce(tailpost.readable(headers->>'causation_id'), ''),
	       CASE WHEN id = 0 THEN least(at, '9999-12-31 00:00+00') END AS deliver_at,
	       CASE WHEN id > 0 THEN greatest(least(at, '9999-12-31 00:00+00'), '0001-01-02 00:00+00') END AS written_at,
	       sequenced_at,
	       batch,
	       id
	FROM event`

// findInOutbox returns a trace whose stage is Unknown, Delayed, Written or Sequenced.
func (r *tracer) findInOutbox(ctx context.Context, eventID string) (Trace, error) {
	t, err := pg.One(ctx, r.DB, scanEvent, findEventSQL, eventID, MaxTracedPayload)
	if errors.Is(err, pgx.ErrNoRows) {
		t.Stage = Unknown
	} else if err != nil {
		return Trace{}, err
	}
	t.EventID = eventID
	t.Groups = []GroupTrace{}
	t.Unknown = Figures{}
	return t, nil
}

func scanEvent(row pgx.CollectableRow) (Trace, error) {
	var t Trace
	var deliverAt, writtenAt, sequencedAt *time.Time
	err := row.Scan(&t.Stream, &t.Key, &t.Type, &t.Payload, &t.CorrelationID, &t.CausationID,
		&deliverAt, &writtenAt, &sequencedAt, &t.position.Batch, &t.position.ID)
	if deliverAt != nil {
		t.Stage = Delayed
		t.DeliverAt = deliverAt.UTC()
	}
	if writtenAt != nil {
		t.Stage = Written
		t.WrittenAt = writtenAt.UTC()
	}
	if sequencedAt != nil {
		t.Stage = Sequenced
		t.SequencedAt = sequencedAt.UTC()
	}
	return t, err
}
