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
	traces, err := tracer.trace(ctx, []string{eventID})
	if err != nil {
		return Trace{}, err
	}
	return traces[0], nil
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

// eventsPerLookup bounds how many events one statement or script is asked about.
const eventsPerLookup = 250

// trace returns a Trace for each of the events, in their order.
func (r *tracer) trace(ctx context.Context, eventIDs []string) ([]Trace, error) {
	traces := make([]Trace, 0, len(eventIDs))
	for some := range slices.Chunk(eventIDs, eventsPerLookup) {
		drafts, err := r.lookUp(ctx, some)
		if err != nil {
			return nil, err
		}
		for _, d := range drafts {
			traces = append(traces, r.finish(ctx, d.Trace))
		}
	}
	return traces, nil
}

// A draft is a Trace that is being put together.
type draft struct {
	Trace
	// fingerprint matches any event if the source no longer has this one.
	fingerprint store.Fingerprint
	// hasAnother has the groups that have a different event under this one's id.
	hasAnother map[string]bool
}

func eventIDsOf(drafts []*draft) []string {
	ids := make([]string, len(drafts))
	for i, d := range drafts {
		ids[i] = d.EventID
	}
	return ids
}

// lookUp takes each group's state from package fate. The consumers' stores that are within reach then add what only they
// have, such as a letter's error. They are the authority, so they also settle what Redis cannot.
func (r *tracer) lookUp(ctx context.Context, eventIDs []string) ([]*draft, error) {
	subjects := make([]*fate.Subject, len(eventIDs))
	for i, id := range eventIDs {
		subjects[i] = &fate.Subject{EventID: id}
	}
	if err := r.observer.Load(ctx, subjects); err != nil {
		return nil, err
	}
	r.observer.Look(ctx, subjects)

	drafts := make([]*draft, len(subjects))
	for i, subject := range subjects {
		drafts[i] = &draft{Trace: traceOf(subject), hasAnother: map[string]bool{}}
	}
	if err := r.addContents(ctx, drafts); err != nil {
		return nil, err
	}
	return drafts, r.traceInStores(ctx, drafts)
}

func (r *tracer) finish(ctx context.Context, t Trace) Trace {
	if t.Stage == Unknown && len(t.Groups) > 0 {
		t.Stage = Expired // Only consumers remember it.
	}
	if t.Stage == Expired && t.Type == "" {
		t.Type = r.parkedType(ctx, t)
	}
	slices.SortFunc(t.Groups, func(a, b GroupTrace) int { return cmp.Compare(a.Name, b.Name) })
	return t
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

// contentsSQL looks for the events whose ids are in $1. Each row begins with the index of its id.
const contentsSQL = `
	SELECT given.place - 1,
	       tailpost.utf8(key),
	       tailpost.utf8(type),
	       payload,
	       coalesce(tailpost.readable(headers->>'correlation_id'), ''),
	       coalesce(tailpost.readable(headers->>'causation_id'), ''),
	       coalesce(tailpost.readable(timer), '')
	FROM unnest($1::text[]) WITH ORDINALITY given (id, place), LATERAL (
	    SELECT key, type, payload, headers, NULL AS timer
	    FROM tailpost.outbox WHERE event_id = ANY (ARRAY(SELECT tailpost.spellings(given.id)))
	    UNION ALL
	    SELECT key, type, payload, headers, timer
	    FROM tailpost.delayed WHERE event_id = ANY (ARRAY(SELECT tailpost.spellings(given.id)))
	    LIMIT 1
	) event`

// contents are a row of contentsSQL.
type contents struct {
	Index                             int
	Key, Type, Payload                []byte
	CorrelationID, CausationID, Timer string
}

// addContents adds what the events' states do not depend on, and their fingerprints.
func (r *tracer) addContents(ctx context.Context, drafts []*draft) error {
	// Each row is used as it arrives, so that only one whole payload is in memory at a time.
	use := func(row pgx.CollectableRow) (struct{}, error) {
		found, err := pgx.RowToStructByPos[contents](row)
		if err == nil {
			drafts[found.Index].setContents(found)
		}
		return struct{}{}, err
	}
	_, err := pg.Large(ctx, r.DB, 10*time.Second, use, contentsSQL, eventIDsOf(drafts))
	return err
}

func (d *draft) setContents(c contents) {
	d.Key = string(c.Key)
	d.Type = string(c.Type)
	d.Payload = slices.Clone(c.Payload[:min(len(c.Payload), MaxTracedPayload)])
	d.CorrelationID = c.CorrelationID
	d.CausationID = c.CausationID
	d.Timer = c.Timer
	d.fingerprint = store.FingerprintOf(wire.Event{ID: d.EventID, Key: d.Key, Type: d.Type, Payload: c.Payload})
}
