package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// Status is the state of everything at one moment.
type Status struct {
	// Relay is the working relay's name. It is empty if there is none.
	Relay  string `json:"relay"`
	Source string `json:"source"`
	// Streams are in the order of their names, except in a Status that has been Capped.
	Streams  []*Stream       `json:"streams"`
	Redis    []redisrun.Node `json:"redis"`
	Problems []Finding       `json:"problems"`
	// Notes are on what makes no progress on purpose, or may well be a mistake.
	Notes     []Finding `json:"notes"`
	Namespace string    `json:"namespace"`
	Unknown   Figures   `json:"unknown"`

	// failures and the fields below it have no figure of their own, but findings are made from them.
	failures failures
	// restored means that the database's transaction ids have changed, and no relay has dealt with that yet.
	restored bool
	// otherRedis means that a relay is working, but this Redis has none of its streams.
	otherRedis bool
	// unwritten has the groups that wait for a stream that does not exist in Redis.
	unwritten []group.Name
	// absentSources are the streams' other sources that have no working relay.
	absentSources []string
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
	Name  string `json:"name"`
	State State  `json:"state"`
	// Reason says to programs why it is held. Cause says it to people, in the relay's words and with what to do.
	Reason wire.HoldKind `json:"reason"`
	Cause  string        `json:"cause"`
	// Shards is how many keys it is written to now, which may be none.
	Shards   int      `json:"shards"`
	Settings Settings `json:"settings"`
	// Rate is in events a second, over the last five seconds.
	Rate float64 `json:"rate"`
	// Backlog counts the events that wait in Postgres.
	Backlog        int64   `json:"backlog"`
	BacklogExact   bool    `json:"backlog_exact"`
	BacklogSeconds float64 `json:"backlog_seconds"`
	// Delayed counts the events that wait for their time.
	Delayed int64 `json:"delayed"`
	// Length counts the entries in Redis.
	Length int64 `json:"length"`
	// Sources are the ids of the databases that feed it.
	Sources []string `json:"sources"`
	Groups  []*Group `json:"groups"`
	Blocker Blocker  `json:"blocker,omitzero"`
	Unknown Figures  `json:"unknown"`
}

// newStream returns one whose lists are empty and not nil, so that its JSON has no null.
func newStream(name string) *Stream {
	return &Stream{Name: name, State: Flowing, Sources: []string{}, Groups: []*Group{}, Unknown: Figures{}}
}

// Settings are a stream's settings, as the JSON has them.
type Settings struct {
	MaxLen      int64   `json:"max_len"`
	KeepSeconds float64 `json:"keep_seconds"`
	OnFull      string  `json:"on_full"`
	Shards      int     `json:"shards"`
	Mode        string  `json:"mode"`
}

// NewSettings converts the catalog's settings.
func NewSettings(s wire.Settings) Settings {
	return Settings{
		MaxLen:      s.MaxLen,
		KeepSeconds: s.Keep.Seconds(),
		OnFull:      s.OnFull,
		Shards:      s.Shards,
		Mode:        string(s.Mode),
	}
}

// A Group is one consumer group over all shards.
type Group struct {
	Name string `json:"name"`
	// Lag counts the entries that the group has yet to read.
	Lag      int64 `json:"lag"`
	LagExact bool  `json:"lag_exact"`
	// LagSeconds is the age of the oldest entry that it has not acknowledged.
	LagSeconds float64 `json:"lag_seconds"`
	// Pending counts the entries that it has read and not acknowledged.
	Pending int64 `json:"pending"`
	// Consumers counts those that Redis has heard from in the last 30 seconds.
	Consumers   int   `json:"consumers"`
	DeadLetters int64 `json:"dead_letters"`

	// Parked counts the events that wait in the group's database.
	Parked int64 `json:"parked"`
	// Due counts the work in that database which needs a consumer: the parked events whose key is not held, and the
	// dead letters that are to be retried.
	Due int64 `json:"due"`
	// HeldKeys counts the keys that wait for a dead letter.
	HeldKeys int64        `json:"held_keys"`
	Oldest   group.Waiter `json:"oldest_waiting,omitzero"`
	// HeldEvents counts the parked events that wait behind a dead letter.
	HeldEvents int64 `json:"held_events"`
	// ReportedSeconds is the age of those figures, where they come from a consumer's report.
	ReportedSeconds float64 `json:"reported_seconds"`
	Outage          Outage  `json:"outage,omitzero"`
	// Members has the reports of the running consumers that make one.
	Members []group.Report `json:"members"`

	Recovery Recovery `json:"recovery,omitzero"`

	Paused bool `json:"paused"`
	// Start, unless zero, has the group skip the events that were written before it.
	Start time.Time `json:"start,omitzero"`
	// NotInForce says which program ignores the pause or the start, if one does.
	NotInForce string  `json:"not_in_force"`
	Unknown    Figures `json:"unknown"`

	// isOutOfReach means that it has reported a database of its own, which was not among those that were read.
	isOutOfReach bool
}

// newGroup returns one whose lists are empty and not nil, so that its JSON has no null.
func newGroup(name string) *Group {
	return &Group{Name: name, LagExact: true, Members: []group.Report{}, Unknown: Figures{}}
}

// parkingIsFull reports whether any of the group's consumers has parked all that it may.
func (g *Group) parkingIsFull() bool {
	return slices.ContainsFunc(g.Members, func(member group.Report) bool { return member.ParkingFull })
}

// An Outage is a time in which a group's events of one type all fail, or its handlers find a service unavailable.
type Outage struct {
	Since time.Time `json:"since"`
	Type  string    `json:"type"`
	Error string    `json:"error"`
	// MoreTypes counts the other types that the same consumer finds in an outage. Theirs began later.
	MoreTypes int `json:"more_types"`
}

// A Blocker is the entry that keeps a full stream from being trimmed.
type Blocker struct {
	Group    string `json:"group"`
	RedisKey string `json:"redis_key"`
	EntryID  string `json:"entry_id"`
	EventID  string `json:"event_id"`
	Attempts int    `json:"attempts"`
	Error    string `json:"error"`
}

// Stream returns the named stream, or nil.
func (s Status) Stream(name string) *Stream {
	i, found := slices.BinarySearchFunc(s.Streams, name, func(stream *Stream, name string) int {
		return cmp.Compare(stream.Name, name)
	})
	if !found {
		return nil
	}
	return s.Streams[i]
}

// Group returns the named group, or nil.
func (s *Stream) Group(name string) *Group {
	for _, g := range s.Groups {
		if g.Name == name {
			return g
		}
	}
	return nil
}

// A Figure is the JSON name of a field that may be unknown.
type Figure string

// The figures that may be unknown.
const (
	StateName   Figure = "state"
	Nodes       Figure = "redis"
	StageName   Figure = "stage"
	Backlog     Figure = "backlog"
	DelayedSize Figure = "delayed"
	Length      Figure = "length"
	Lag         Figure = "lag"
	LagSeconds  Figure = "lag_seconds"
	PendingSize Figure = "pending"
	Consumers   Figure = "consumers"
	DeadLetters Figure = "dead_letters"
	ParkedSize  Figure = "parked"
	Due         Figure = "due"
	HeldKeys    Figure = "held_keys"
	HeldEvents  Figure = "held_events"
)

// Figures lists the fields whose values mean nothing.
type Figures []Figure

// Has reports whether the figure is among them.
func (f Figures) Has(figure Figure) bool { return slices.Contains(f, figure) }

// with returns the list with those of the figures added that it lacks.
func (f Figures) with(figures ...Figure) Figures {
	for _, figure := range figures {
		if !f.Has(figure) {
			f = append(f, figure)
		}
	}
	return f
}
