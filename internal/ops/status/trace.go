package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// Times beyond those that JSON can hold show as the last that it can.
const traceSQL = `
	SELECT stream, tailpost.readable(key), tailpost.readable(type), substr(payload, 1, 65536),
	       coalesce(tailpost.readable(headers->>'correlation_id'), ''), coalesce(tailpost.readable(headers->>'causation_id'), ''),
	       CASE WHEN id = 0 THEN least(at, '9999-12-31 00:00+00') END,
	       CASE WHEN id > 0 THEN greatest(least(at, '9999-12-31 00:00+00'), '0001-01-02 00:00+00') END, sequenced_at, batch, id
	FROM (SELECT o.stream, o.key, o.type, o.payload, o.headers, o.created_at AS at, l.created_at AS sequenced_at, coalesce(l.batch, 0) AS batch, o.id
	      FROM tailpost.outbox o LEFT JOIN LATERAL ` + batchlog.BatchOf + ` l ON true
	      WHERE o.event_id = ANY (ARRAY(SELECT tailpost.spellings($1)))
	      UNION ALL
	      SELECT stream, key, type, payload, headers, deliver_at, NULL, 0, 0 FROM tailpost.delayed
	      WHERE event_id = ANY (ARRAY(SELECT tailpost.spellings($1)))) e`

// A tracer asks only once for what all events share.
type tracer struct {
	Servers
	state   catalog.State
	worker  string
	surveys map[string]window.Survey
	// redisErr is why Redis cannot be asked, if it cannot.
	redisErr error
}

func (a Servers) newTracer(ctx context.Context) (_ *tracer, err error) {
	r := &tracer{Servers: a, surveys: map[string]window.Survey{}, redisErr: a.Redis.Ping(ctx)}
	if r.state, err = catalog.Load(ctx, a.DB); err == nil {
		r.worker, err = catalog.Worker(ctx, a.DB)
	}
	return r, err
}

// Trace finds out where an event is.
func (a Servers) Trace(ctx context.Context, eventID string) (Trace, error) {
	if err := wire.CheckText("event id", eventID, wire.MaxName); err != nil {
		return Trace{}, err
	}
	r, err := a.newTracer(ctx)
	if err != nil {
		return Trace{}, err
	}
	return r.trace(ctx, eventID)
}

func (a *tracer) trace(ctx context.Context, eventID string) (Trace, error) {
	t, err := pg.One(ctx, a.DB, func(row pgx.CollectableRow) (t Trace, err error) {
		var times [3]*time.Time
		err = row.Scan(&t.Stream, &t.Key, &t.Type, &t.Payload, &t.CorrelationID, &t.CausationID, &times[0], &times[1], &times[2], &t.position.Batch, &t.position.ID)
		for i, into := range []*time.Time{&t.DeliverAt, &t.WrittenAt, &t.SequencedAt} {
			if times[i] != nil {
				*into, t.Stage = times[i].UTC(), []Stage{Delayed, Written, Sequenced}[i]
			}
		}
		return t, err
	}, traceSQL, eventID)
	if errors.Is(err, pgx.ErrNoRows) {
		t.Stage, err = Unknown, nil
	}
	if t.EventID, t.Groups, t.Unknown = eventID, []GroupTrace{}, (Figures{}); err != nil {
		return t, err
	}

	if lanes := LanesOf(a.state, t.Stream); t.Stage == Sequenced && len(lanes) > 0 {
		lane := lanes[wire.ShardOf([]byte(t.Key), []byte(t.EventID), len(lanes))]
		if err := a.traceInRedis(ctx, &t, lane); err != nil {
			t.Stuck, t.Unknown = redisTrouble(err), Figures{StageName}
			for _, name := range lane.Groups {
				t.set(GroupTrace{Name: name, State: Unseen})
			}
		}
	}
	if waits := t.Stage == Written || t.Stage == Sequenced || t.Stage == Delayed && t.DeliverAt.Before(time.Now()); waits && t.Stuck == "" && a.worker == "" {
		t.Stuck = "no relay is working. Start one with `tailpost relay`"
	}
	err = a.traceInConsumers(ctx, &t)
	slices.SortFunc(t.Groups, func(a, b GroupTrace) int { return cmp.Compare(a.Name, b.Name) })
	return t, err
}

func (a *tracer) survey(ctx context.Context, key string) window.Survey {
	if _, ok := a.surveys[key]; !ok {
		a.surveys[key] = window.Surveys(ctx, a.Redis, []string{key}, 1)[0]
	}
	return a.surveys[key]
}

func (a *tracer) traceInRedis(ctx context.Context, t *Trace, lane catalog.Lane) error {
	if !a.state.Settings.Of(t.Stream).ModeOf(t.position.ID).Appends() {
		if a.worker != "" || !a.state.Checkpoint.Before(t.position) {
			t.Stage = Published
		}
		return nil
	}
	key := lane.Key()
	if a.redisErr != nil {
		return a.redisErr
	} else if lane.Shards == 0 { // it has left its keys, and maybe its entries
		keys, err := a.keys(ctx, t.Stream)
		if err != nil {
			return err
		}
		key = keys[wire.ShardOf([]byte(t.Key), []byte(t.EventID), len(keys))]
	}
	survey := a.survey(ctx, key)
	if t.RedisKey = a.Redis.Namespace.Key(key); Unanswered(survey) {
		return survey.Err
	}
	if wire.Later(markerOf(survey, a.state.Source, lane), lane.Floor).Before(t.position) {
		t.Stuck = lane.Hold.Cause
		for _, name := range lane.Groups {
			t.set(GroupTrace{Name: name, State: Unread})
		}
		return nil
	}

	var id wire.EntryID
	var found bool
	if survey.Length > 0 && (lane.Shards == 0 || lane.Floor.Before(t.position)) {
		var err error
		if id, found, err = window.Find(ctx, a.Redis, key, a.between(survey, lane, t.position), t.EventID, t.WrittenAt); err != nil {
			return err
		}
	}
	for _, g := range survey.Groups {
		progress := GroupTrace{Name: g.Name, State: Acknowledged}
		if !found {
			progress.State = Unaccounted // the group may be younger than the trim
		} else if g.Delivered.Compare(id) < 0 {
			progress.State = Unread
		} else if err := a.tracePending(ctx, key, id, &progress); err != nil {
			return err
		}
		if t.WrittenAt.Before(a.state.Controls[t.Stream][g.Name].Start) && progress.State == Acknowledged {
			progress.State = Skipped
		}
		t.set(progress)
	}
	if t.Stage = Trimmed; found {
		t.Stage, t.EntryID = InStream, id.String()
	}
	return nil
}

// between returns the entries between the two marks that surround a position.
func (a *tracer) between(survey window.Survey, lane catalog.Lane, p wire.Position) window.Stretch {
	stretch := window.Whole
	for _, source := range survey.Sources {
		for _, mark := range source.Marks {
			if at, ok := mark.Marker.Position(lane.Era()); !ok || source.ID != a.state.Source {
				continue
			} else if !at.Before(p) {
				return window.Stretch{After: stretch.After, Through: mark.Entry}
			}
			stretch.After = mark.Entry
		}
	}
	return stretch
}

func (a Servers) tracePending(ctx context.Context, key string, id wire.EntryID, g *GroupTrace) error {
	// The reply has a row for the entry if it is pending: its id, its consumer, and more.
	pending, err := redisrun.Rows(a.Redis.One(ctx, redisrun.Command("xpending", key, g.Name, id.String(), id.String(), 1)))
	if err != nil || len(pending) == 0 {
		return err
	}
	tries, err := group.TriesOf(ctx, a.Redis, key, g.Name, id)
	g.State, g.Consumer, g.Attempts, g.Error, g.At = Pending, pending[0][1], tries.Failures, tries.Error, tries.Due.UTC()
	return err
}

// traceInConsumers has the last word: Redis may be waiting for an acknowledgement that a refill undid.
func (a *tracer) traceInConsumers(ctx context.Context, t *Trace) error {
	type record struct {
		Stream, Group string
		At            time.Time
		Discarded     bool
	}
	for _, db := range a.databases() {
		records, err := pg.All(ctx, db, pgx.RowToStructByPos[record],
			`SELECT stream, group_name, processed_at, discarded FROM tailpost.inbox
			 WHERE event_id = ANY (ARRAY(SELECT tailpost.spellings($1))) AND $2 IN ('', stream) ORDER BY 2`, t.EventID, t.Stream)
		if err != nil {
			return err
		}
		for _, r := range records {
			t.Stream = r.Stream
			g := GroupTrace{Name: r.Group, State: Applied, At: r.At.UTC()}
			if r.Discarded {
				g.State = Discarded
			}
			t.set(g)
		}
	}
	for _, o := range a.Parking() {
		ahead, err := o.Ahead(ctx, t.EventID)
		if err != nil {
			return err
		}
		for _, w := range ahead {
			g := GroupTrace{Name: w.Group, State: Parked, Behind: w.EventID}
			if w.EventID == t.EventID {
				g.Behind, g.Attempts, g.Error, g.At = "", w.Attempts, w.Error, w.NextTry.UTC()
			}
			if w.Stream == t.Stream {
				t.set(g)
			}
		}
	}
	for _, store := range a.Letters() {
		if _, inRedis := store.(deadletter.Redis); inRedis && a.redisErr != nil {
			continue
		}
		letters, err := store.List(ctx, deadletter.Filter{Stream: t.Stream, EventIDs: []string{t.EventID}}, 1000)
		if err != nil && t.Stuck == "" {
			return err
		}
		for _, l := range letters {
			t.Stream = l.Stream
			t.set(GroupTrace{
				Name: l.Group, State: Dead, Attempts: l.Attempts, Error: l.Error, At: l.DiedAt.UTC(),
				MayBeOvertaken: l.MayBeOvertaken, HeldEvents: l.Behind,
			})
		}
	}
	if t.Stage == Unknown && len(t.Groups) > 0 {
		t.Stage = Expired
	}
	return nil
}
