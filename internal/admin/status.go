package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/batchlog"
	"github.com/tailpost/tailpost/internal/catalog"
	"github.com/tailpost/tailpost/internal/deadletter"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// Status is the state of everything at one moment.
type Status struct {
	// Relay is the working relay's name: empty if there is none.
	Relay    string          `json:"relay"`
	Source   string          `json:"source"`
	Streams  []*Stream       `json:"streams"`
	Redis    []redisrun.Node `json:"redis"`
	Problems []Finding       `json:"problems"`

	// surveyErr and letterErr say why the figures from Redis, or of dead letters, may be too low.
	surveyErr, letterErr error
}

// State sums up a stream.
type State string

// The states of a stream.
const (
	Flowing    State = "flowing"
	CatchingUp State = "catching_up"
	Held       State = "held"
	NoRelay    State = "no_relay"
)

// A Stream is one stream over all its shards.
type Stream struct {
	Name   string           `json:"name"`
	State  State            `json:"state"`
	Reason catalog.HoldKind `json:"reason"`
	Cause  string           `json:"cause"`
	// Shards is how many keys it is written to now: 0 if none.
	Shards   int      `json:"shards"`
	Settings Settings `json:"settings"`
	// Rate is in events a second, over the last five seconds.
	Rate float64 `json:"rate"`
	// Backlog counts the events that wait in Postgres.
	Backlog        int64    `json:"backlog"`
	BacklogExact   bool     `json:"backlog_exact"`
	BacklogSeconds float64  `json:"backlog_seconds"`
	Length         int64    `json:"length"`
	Groups         []*Group `json:"groups"`

	lanes []catalog.Lane
	// surveys[i] is of lanes[i], if that has a key.
	surveys []window.Survey
}

// Settings are a stream's.
type Settings struct {
	MaxLen      int64   `json:"max_len"`
	KeepSeconds float64 `json:"keep_seconds"`
	OnFull      string  `json:"on_full"`
	Shards      int     `json:"shards"`
	Mode        string  `json:"mode"`
}

// NewSettings converts the catalog's settings.
func NewSettings(s catalog.Settings) Settings {
	return Settings{s.MaxLen, s.Keep.Seconds(), s.OnFull, s.Shards, s.Mode}
}

// A Group is one consumer group over all shards.
type Group struct {
	Name string `json:"name"`
	// Lag counts the entries that the group has yet to read.
	Lag      int64 `json:"lag"`
	LagExact bool  `json:"lag_exact"`
	// LagSeconds is the age of the oldest entry that it has not acknowledged.
	LagSeconds  float64 `json:"lag_seconds"`
	Pending     int64   `json:"pending"`
	Consumers   int     `json:"consumers"`
	DeadLetters int64   `json:"dead_letters"`

	consumers []string
}

// Stream returns the named stream, or nil.
func (s Status) Stream(name string) *Stream {
	if i, ok := slices.BinarySearchFunc(s.Streams, name, func(s *Stream, name string) int { return cmp.Compare(s.Name, name) }); ok {
		return s.Streams[i]
	}
	return nil
}

// Group returns the named group, or nil.
func (s *Stream) Group(name string) *Group {
	if i := slices.IndexFunc(s.Groups, func(g *Group) bool { return g.Name == name }); i >= 0 {
		return s.Groups[i]
	}
	return nil
}

func (s *Stream) addGroup(name string) *Group {
	g := s.Group(name)
	if g == nil {
		g = &Group{Name: name, LagExact: true}
		s.Groups = append(s.Groups, g)
	}
	return g
}

// A report is a Status in the making.
type report struct {
	Admin
	state   catalog.State
	streams map[string]*Stream
}

func (r report) stream(name string) *Stream {
	if r.streams[name] == nil {
		r.streams[name] = &Stream{
			Name: name, State: Flowing, BacklogExact: true, Groups: []*Group{},
			Settings: NewSettings(r.state.Settings.Of(name)),
		}
	}
	return r.streams[name]
}

// Status fails only if Postgres does. Without Redis it reports what Postgres knows, and a problem.
func (a Admin) Status(ctx context.Context) (status Status, err error) {
	r := report{Admin: a, streams: map[string]*Stream{}}
	if r.state, err = catalog.Load(ctx, a.DB); err != nil {
		return status, err
	}
	if status.Relay, err = catalog.Worker(ctx, a.DB); err != nil {
		return status, err
	}
	r.addCatalog()

	stores := a.Letters()
	status.surveyErr = a.Redis.Ping(ctx)
	if status.surveyErr == nil {
		status.Redis, _ = a.Redis.Nodes(ctx) // an ACL may deny INFO
		status.surveyErr = r.addSurveys(ctx)
	} else {
		stores = stores[:len(stores)-1]
	}
	if err := r.addBacklogs(ctx); err != nil {
		return status, fmt.Errorf("count the backlog: %w", err)
	}
	status.letterErr = r.addLetters(ctx, stores)

	status.Source, status.Redis = r.state.Source, append([]redisrun.Node{}, status.Redis...)
	status.Streams = slices.AppendSeq([]*Stream{}, maps.Values(r.streams))
	slices.SortFunc(status.Streams, func(a, b *Stream) int { return cmp.Compare(a.Name, b.Name) })
	for _, s := range status.Streams {
		slices.SortFunc(s.Groups, func(a, b *Group) int { return cmp.Compare(a.Name, b.Name) })
		if status.Relay == "" {
			s.State = NoRelay
		}
		for _, g := range s.Groups {
			g.LagExact = g.LagExact && s.surveyed()
		}
	}
	status.Problems = problems(status)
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
		if unanswered(survey) {
			err = fmt.Errorf("key %q: %w", keys[i], survey.Err)
		}
		s.surveys, s.Length = append(s.surveys, survey), s.Length+survey.Length
		for _, found := range survey.Groups {
			g := s.addGroup(found.Name)
			g.Lag, g.LagExact, g.Pending = g.Lag+found.Unread, g.LagExact && found.Exact, g.Pending+found.Pending
			g.LagSeconds = max(g.LagSeconds, found.Wait.Seconds())
			g.consumers = slices.Compact(slices.Sorted(slices.Values(append(g.consumers, found.Consumers...))))
			g.Consumers = len(g.consumers)
		}
	}
	return err
}

// unanswered is false for a key that holds no stream: that has no entries, and a hold of its own.
func unanswered(s window.Survey) bool {
	return s.Err != nil && !strings.Contains(s.Err.Error(), "WRONGTYPE")
}

// surveyed reports whether the figures from Redis are known.
func (s *Stream) surveyed() bool {
	return len(s.surveys) > 0 && !slices.ContainsFunc(s.surveys, unanswered)
}

func (r report) addLetters(ctx context.Context, stores []deadletter.Store) (err error) {
	for _, store := range stores {
		counts, failed := store.Counts(ctx, deadletter.Filter{})
		err = cmp.Or(err, failed)
		for _, c := range counts {
			r.stream(c.Stream).addGroup(c.Group).DeadLetters += c.Letters
		}
	}
	return err
}

func (r report) addBacklogs(ctx context.Context) error {
	// Streams that are far behind are counted apart, so that they cannot use up the others' scan.
	var level, behind []batchlog.Place
	for _, s := range r.streams {
		if len(s.lanes) > 0 {
			at, late := s.places(r.state)
			level, behind = append(level, at), append(behind, late...)
		}
	}
	unsequenced, err := batchlog.Unsequenced(ctx, r.DB)
	if err != nil {
		return err
	}
	recent, err := batchlog.After(ctx, r.DB, level, r.state.Checkpoint.Batch)
	if err != nil {
		return err
	}
	old, err := batchlog.After(ctx, r.DB, behind, batchlog.End.Batch)
	if err != nil {
		return err
	}
	// The log counts by stream, so a shard that is behind is taken to have an even share.
	for i, b := range old {
		if shards := int64(r.stream(b.Stream).Shards); shards > 1 {
			old[i].Events, old[i].Complete = (b.Events+shards-1)/shards, false
		}
	}
	for _, b := range slices.Concat(unsequenced, recent, old) {
		s := r.stream(b.Stream)
		s.Backlog, s.BacklogExact, s.BacklogSeconds = s.Backlog+b.Events, s.BacklogExact && b.Complete, max(s.BacklogSeconds, b.Age.Seconds())
	}

	rates, err := batchlog.Rates(ctx, r.DB)
	for name, rate := range rates {
		r.stream(name).Rate = rate
	}
	return err
}

// places says where the stream's backlog begins: at one place if all its lanes are on the main
// path, and otherwise at one for each lane that is not. Markers are fresher than the catalog.
func (s *Stream) places(state catalog.State) (level batchlog.Place, behind []batchlog.Place) {
	level = batchlog.Place{Stream: s.Name, Position: state.Checkpoint}
	for i, lane := range s.lanes {
		at := lane.Head
		if lane.Shards > 0 && i < len(s.surveys) && !redisrun.Unreachable(s.surveys[i].Err) {
			at = wire.Later(markerOf(s.surveys[i], state.Source, lane), lane.Floor)
		}
		if lane.Behind || at.Before(lane.Head) {
			behind = append(behind, batchlog.Place{Stream: s.Name, Position: at})
		}
		level.Position = wire.Later(level.Position, at)
	}
	if level.ID = wire.EndOfBatch; len(behind) > 0 {
		level.Position = batchlog.End
	}
	return level, behind
}
