package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/pg"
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

// A tracer traces any number of events, and asks only once whether Redis answers.
type tracer struct {
	Servers
	observer fate.Observer
}

func (s Servers) newTracer(ctx context.Context) (*tracer, error) {
	redisErr := s.Redis.Ping(ctx)
	if redisErr != nil {
		s.redisIsSilent = true
	}
	return &tracer{Servers: s, observer: fate.Observer{DB: s.DB, Redis: s.Redis, RedisErr: redisErr}}, ctx.Err()
}

// trace takes each group's state from package fate. The consumers' stores that are within reach then add what only they
// have, such as a letter's error. They are the authority, so they also settle what Redis cannot.
func (r *tracer) trace(ctx context.Context, eventID string) (Trace, error) {
	subject := &fate.Subject{EventID: eventID}
	if err := r.observer.Load(ctx, []*fate.Subject{subject}); err != nil {
		return Trace{}, err
	}
	r.observer.Look(ctx, []*fate.Subject{subject})
	t := traceOf(subject)

	fingerprint, err := r.addContents(ctx, &t)
	if err != nil {
		return Trace{}, err
	}
	if err := r.traceInStores(ctx, &t, fingerprint); err != nil {
		return Trace{}, err
	}
	if t.Stage == Unknown && len(t.Groups) > 0 {
		t.Stage = Expired // Only consumers remember it.
	}
	if t.Stage == Expired && t.Type == "" {
		t.Type = r.parkedType(ctx, t)
	}
	slices.SortFunc(t.Groups, func(a, b GroupTrace) int { return cmp.Compare(a.Name, b.Name) })
	return t, nil
}

func traceOf(subject *fate.Subject) Trace {
	event := subject.Event
	t := Trace{
		EventID:     subject.EventID,
		Stage:       stageOf(subject),
		Stream:      event.Stream,
		DeliverAt:   event.DeliverAt,
		WrittenAt:   event.WrittenAt,
		SequencedAt: event.SequencedAt,
		EntryID:     subject.EntryID,
		Groups:      []GroupTrace{},
		Unknown:     Figures{},
	}
	if subject.Key != "" {
		t.RedisKey = subject.Source.Namespace.Key(subject.Key)
	}
	for _, verdict := range subject.Verdicts {
		t.Groups = append(t.Groups, groupTraceOf(verdict))
	}

	isDue := t.Stage == Delayed && t.DeliverAt.Before(time.Now())
	needsRelay := isDue || t.Stage == Written || t.Stage == Sequenced
	switch {
	case subject.RedisErr != nil:
		t.Unknown = Figures{StageName}
	case t.Stage == Sequenced && subject.Lane.Hold.Cause != "":
		t.Stuck = subject.Lane.Hold.Cause
	case needsRelay && !subject.Source.RelayWorks:
		t.Stuck = "no relay is working. " + cure.StartRelay()
	}
	return t
}

func stageOf(subject *fate.Subject) Stage {
	event := subject.Event
	switch {
	case event.Place == fate.Missing:
		return Unknown
	case event.Place == fate.Delayed:
		return Delayed
	case event.Place == fate.Written:
		return Written
	case subject.Stream().PublishesOnly(event):
		// Publishing leaves no trace in Redis. A working relay is ahead of the checkpoint that it last saved.
		if subject.Source.RelayWorks || !subject.Source.Checkpoint.Before(event.Position) {
			return Published
		}
		return Sequenced
	case subject.RedisErr != nil:
		return Sequenced
	case subject.EntryID != "":
		return InStream
	case subject.IsAppended() || !subject.Lane.Floor.Before(event.Position):
		return Trimmed
	default:
		return Sequenced
	}
}

// contentsSQL looks for the event whose id is $1.
const contentsSQL = `
	SELECT tailpost.utf8(key),
	       tailpost.utf8(type),
	       payload,
	       coalesce(tailpost.readable(headers->>'correlation_id'), ''),
	       coalesce(tailpost.readable(headers->>'causation_id'), ''),
	       coalesce(tailpost.readable(timer), '')
	FROM (
	    SELECT key, type, payload, headers, NULL AS timer
	    FROM tailpost.outbox WHERE event_id = ANY (ARRAY(SELECT tailpost.spellings($1)))
	    UNION ALL
	    SELECT key, type, payload, headers, timer
	    FROM tailpost.delayed WHERE event_id = ANY (ARRAY(SELECT tailpost.spellings($1)))
	) event
	LIMIT 1`

// addContents adds what an event's state does not depend on, and returns its fingerprint. If the event has gone, that
// matches any event.
func (r *tracer) addContents(ctx context.Context, t *Trace) (store.Fingerprint, error) {
	type contents struct {
		Key, Type, Payload                []byte
		CorrelationID, CausationID, Timer string
	}
	rows, err := pg.All(ctx, r.DB, pgx.RowToStructByPos[contents], contentsSQL, t.EventID)
	if err != nil || len(rows) == 0 {
		return store.Fingerprint{}, err
	}
	row := rows[0]
	t.Key = string(row.Key)
	t.Type = string(row.Type)
	t.Payload = slices.Clone(row.Payload[:min(len(row.Payload), MaxTracedPayload)])
	t.CorrelationID = row.CorrelationID
	t.CausationID = row.CausationID
	t.Timer = row.Timer
	return store.FingerprintOf(wire.Event{ID: t.EventID, Key: t.Key, Type: t.Type, Payload: row.Payload}), nil
}
