package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A report is a Status in the making.
type report struct {
	Servers
	state   catalog.State
	streams map[string]*Stream
	// samples is how many more estimates it may draw from the outbox.
	samples *int
}

func (r report) stream(name string) *Stream {
	if r.streams[name] == nil {
		r.streams[name] = &Stream{
			Name: name, State: Flowing, BacklogExact: true, Groups: []*Group{}, Sources: []string{}, Unknown: Figures{},
			Settings: NewSettings(r.state.Settings.Of(name)),
		}
	}
	return r.streams[name]
}

// Status fails only if Postgres does. Without Redis it reports what Postgres knows, and a problem.
func (a Servers) Status(ctx context.Context) (status Status, err error) {
	r := report{Servers: a, streams: map[string]*Stream{}, samples: new(20)}
	if r.state, err = catalog.Load(ctx, a.DB); err != nil {
		return status, err
	}
	a.Redis = a.Redis.In(r.state.Namespace)
	r.Servers = a
	if status.Relay, err = catalog.Worker(ctx, a.DB); err != nil {
		return status, err
	}
	r.addCatalog()

	status.surveyErr = a.Redis.Ping(ctx)
	redisUp := status.surveyErr == nil
	if redisUp {
		status.Redis, status.nodesErr = a.Redis.Nodes(ctx)
		status.unwritten, _ = group.Unwritten(ctx, a.Redis) // the surveys fail too, and say so
		status.surveyErr = r.addSurveys(ctx)
		r.addBlockers(ctx)
	}
	if status.restored, err = batchlog.Restored(ctx, a.DB); err == nil {
		err = cmp.Or(r.addBacklogs(ctx), r.addDelayed(ctx), r.addLags(ctx))
	}
	if err != nil {
		return status, fmt.Errorf("count the backlog: %w", err)
	}
	r.addControls(ctx, redisUp && status.surveyErr == nil)
	status.storedErr = r.addStored(ctx, redisUp && status.surveyErr == nil)

	status.Source, status.Redis = r.state.Source, append([]redisrun.Node{}, status.Redis...)
	if status.Namespace, status.Unknown = string(r.state.Namespace), (Figures{}); len(status.Redis) == 0 {
		status.Unknown = Figures{Nodes}
	}
	status.Streams = slices.AppendSeq([]*Stream{}, maps.Values(r.streams))
	slices.SortFunc(status.Streams, func(a, b *Stream) int { return cmp.Compare(a.Name, b.Name) })
	// This may not be the relay's Redis, so what it lacks says nothing about the streams.
	status.otherRedis = status.surveyErr == nil && status.Relay != "" && markersMissing(status)
	for _, s := range status.Streams {
		slices.SortFunc(s.Groups, func(a, b *Group) int { return cmp.Compare(a.Name, b.Name) })
		if status.Relay == "" {
			s.State = NoRelay
		}
		if status.restored || status.otherRedis {
			s.BacklogExact, s.Unknown = false, s.Unknown.with(Figures{Backlog})
		}
		if status.surveyErr != nil && !s.surveyed() || status.otherRedis {
			if s.Unknown = append(s.Unknown, Length); s.State == Flowing || s.State == CatchingUp {
				s.Unknown = append(s.Unknown, StateName)
			}
			for _, g := range s.Groups {
				g.LagExact, g.Unknown = false, append(g.Unknown, surveyFigures...)
			}
		}
	}
	status.Problems, status.Notes = problems(status), notes(status)
	return status, nil
}

func (r report) addCatalog() {
	for name := range r.state.Settings {
		r.stream(name)
	}
	for name, groups := range r.state.Declared {
		for _, group := range groups {
			r.stream(name).addGroup(group)
		}
	}
	for _, lane := range r.state.Lanes {
		s := r.stream(lane.Stream)
		s.lanes, s.Shards = append(s.lanes, lane), lane.Shards
		if lane.Hold.Kind != "" {
			s.State, s.Reason, s.Cause = Held, lane.Hold.Kind, lane.Hold.Cause
		} else if lane.Behind && s.State == Flowing {
			s.State = CatchingUp
		}
		for _, group := range lane.Groups {
			s.addGroup(group)
		}
	}
}

func (r report) addSurveys(ctx context.Context) (err error) {
	var keys []string
	var owners []*Stream
	for _, s := range r.streams {
		for _, key := range wire.ShardKeys(s.Name, s.Shards) {
			keys, owners = append(keys, key), append(owners, s)
		}
	}
	// Counting is work for Redis, so the more keys there are, the sooner it is left to an estimate.
	for i, survey := range surveyAll(ctx, r.Redis, keys, max(5000/max(len(keys), 1), 100)) {
		s := owners[i]
		if Unanswered(survey) {
			err = fmt.Errorf("key %q: %w", keys[i], survey.Err)
		}
		s.surveys, s.Length = append(s.surveys, survey), s.Length+survey.Length
		for _, source := range survey.Sources {
			if !slices.Contains(s.Sources, source.ID) {
				s.Sources = append(s.Sources, source.ID)
			}
		}
		for _, found := range survey.Groups {
			g := s.addGroup(found.Name)
			g.Lag, g.LagExact, g.Pending = g.Lag+found.Unread, g.LagExact && found.Quality == window.Exact, g.Pending+found.Pending
			g.LagSeconds = max(g.LagSeconds, found.Wait.Seconds())
			g.addConsumers(found.Consumers)
		}
	}
	return err
}

func (g *Group) addConsumers(found []window.Consumer) {
	all := append(g.consumers, found...) //nolint:gocritic // it replaces them
	slices.SortFunc(all, func(a, b window.Consumer) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Idle, b.Idle))
	})
	g.consumers = slices.CompactFunc(all, func(a, b window.Consumer) bool { return a.Name == b.Name })
	g.Consumers = len(g.consumers)
}

// addControls shows the later of the controls in Postgres and in Redis, where another source may have put one.
func (r report) addControls(ctx context.Context, redisUp bool) {
	var inRedis map[group.Name]wire.Control
	if redisUp {
		// If this fails, the relay's copy in Postgres has to serve.
		inRedis, _ = places.Controls(ctx, r.Redis, r.sharedGroups())
	}
	for _, s := range r.streams {
		for _, g := range s.Groups {
			control := r.state.Controls[s.Name][g.Name]
			if other := inRedis[group.Name{Stream: s.Name, Group: g.Name}]; other.Revision > control.Revision {
				control = other
			}
			g.Paused = control.Paused
			if !control.Start.IsZero() {
				g.Start = control.Start.UTC()
			}
		}
	}
}

// sharedGroups returns the groups of the streams that another source feeds.
func (r report) sharedGroups() []places.Group {
	var groups []places.Group
	for _, s := range r.streams {
		if !slices.ContainsFunc(s.Sources, func(id string) bool { return id != r.state.Source }) {
			continue
		}
		keys := wire.ShardKeys(s.Name, s.Shards)
		for _, g := range s.Groups {
			groups = append(groups, places.Group{Name: group.Name{Stream: s.Name, Group: g.Name}, Keys: keys})
		}
	}
	return groups
}

// addBlockers names, for each stream that is full, the entry that a running group has had longest.
// It leaves out what it cannot read: the hold itself is reported all the same.
func (r report) addBlockers(ctx context.Context) {
	for _, s := range r.streams {
		i := slices.IndexFunc(s.lanes, func(l catalog.Lane) bool { return l.Hold.Kind == catalog.Full })
		if i < 0 || i >= len(s.surveys) || len(s.surveys[i].Groups) == 0 {
			continue
		}
		slowest := slices.MaxFunc(s.surveys[i].Groups, func(a, b window.Group) int { return cmp.Compare(a.Wait, b.Wait) })
		if slowest.Pending == 0 || len(slowest.Consumers) == 0 {
			continue
		}
		key := s.lanes[i].Key()
		eventID, err := window.EventAt(ctx, r.Redis, key, slowest.Oldest)
		if tries, failed := group.TriesOf(ctx, r.Redis, key, slowest.Name, slowest.Oldest); cmp.Or(err, failed) == nil {
			s.Blocker = Blocker{slowest.Name, r.Redis.Namespace.Key(key), slowest.Oldest.String(), eventID, tries.Failures, tries.Error}
		}
	}
}

// Unanswered is false for a key that holds no stream: that has no entries, and a hold of its own.
func Unanswered(s window.Survey) bool {
	return s.Err != nil && !strings.Contains(s.Err.Error(), "WRONGTYPE")
}

// surveyed reports whether the figures from Redis are known.
func (s *Stream) surveyed() bool {
	return len(s.surveys) > 0 && !slices.ContainsFunc(s.surveys, Unanswered)
}
