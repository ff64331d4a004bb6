package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
)

// Status is the state of everything at one moment.
type Status struct {
	// Relay is the working relay's name: empty if there is none.
	Relay    string          `json:"relay"`
	Source   string          `json:"source"`
	Streams  []*Stream       `json:"streams"`
	Redis    []redisrun.Node `json:"redis"`
	Problems []Finding       `json:"problems"`
	// Notes are on what makes no progress on purpose, or may well be a mistake.
	Notes     []Finding `json:"notes"`
	Namespace string    `json:"namespace"`
	Unknown   Figures   `json:"unknown"`

	// surveyErr and storedErr say why figures from Redis, or from a consumer's database, are unknown.
	surveyErr, storedErr, nodesErr error
	restored, otherRedis           bool
	unwritten                      []group.Name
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
	Backlog        int64   `json:"backlog"`
	BacklogExact   bool    `json:"backlog_exact"`
	BacklogSeconds float64 `json:"backlog_seconds"`
	// Delayed counts the events that wait for their time.
	Delayed int64 `json:"delayed"`
	Length  int64 `json:"length"`
	// Sources are the databases that feed it.
	Sources []string `json:"sources"`
	Groups  []*Group `json:"groups"`
	Blocker Blocker  `json:"blocker,omitzero"`
	Unknown Figures  `json:"unknown"`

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
	return Settings{s.MaxLen, s.Keep.Seconds(), s.OnFull, s.Shards, string(s.Mode)}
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

	// Parked counts the events that wait in the group's database. Due counts those whose key is not
	// held, and the dead letters that are to be retried: all the work there that needs a consumer.
	Parked   int64        `json:"parked"`
	Due      int64        `json:"due"`
	HeldKeys int64        `json:"held_keys"`
	Oldest   group.Waiter `json:"oldest_waiting,omitzero"`
	// HeldEvents counts the parked events that wait behind a dead letter.
	HeldEvents int64 `json:"held_events"`
	// ReportedSeconds is the age of those figures, where they come from a consumer's report.
	ReportedSeconds float64 `json:"reported_seconds"`
	Outage          Outage  `json:"outage,omitzero"`
	// Members has the reports of the running consumers that make one.
	Members []group.Report `json:"members"`

	Paused bool      `json:"paused"`
	Start  time.Time `json:"start,omitzero"`
	// NotInForce says which program ignores the pause or the start, if one does.
	NotInForce string  `json:"not_in_force"`
	Unknown    Figures `json:"unknown"`

	consumers []window.Consumer
}

// An Outage is one that a group's handlers report.
type Outage struct {
	Since time.Time `json:"since"`
	Error string    `json:"error"`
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
		g = &Group{Name: name, LagExact: true, Members: []group.Report{}, Unknown: Figures{}}
		s.Groups = append(s.Groups, g)
	}
	return g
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

var (
	surveyFigures = []Figure{Lag, LagSeconds, PendingSize, Consumers}
	parkedFigures = []Figure{ParkedSize, Due, HeldKeys, HeldEvents}
)

// Figures lists the fields whose values mean nothing.
type Figures []Figure

// Has reports whether the figure is among them.
func (f Figures) Has(figure Figure) bool { return slices.Contains(f, figure) }
