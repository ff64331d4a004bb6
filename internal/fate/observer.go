package fate

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Observer gathers the facts about any number of events, in a number of round trips that does not grow with them.
type Observer struct {
	DB *pgxpool.Pool
	// Redis may be in any namespace. The database's is used.
	Redis *redisrun.Runner
	// RedisErr, unless nil, says that Redis is not to be asked, and why.
	RedisErr error
	// SearchFor, unless zero, bounds each search for entries. One that runs out of time goes on at the next look.
	SearchFor time.Duration
}

// A Subject is an event that is being observed. It remembers what need not be looked up again.
type Subject struct {
	EventID string
	// Groups are those to ask about. Nil means all that the stream has.
	Groups []string

	// Load sets these.
	Event  Event
	Source Source
	Lane   wire.Lane

	// Look sets these. Key and Shard are zero unless the event is one for Redis to have.
	Key   string
	Shard Shard
	// EntryID is empty unless the event's entry has been found.
	EntryID  string
	RedisErr error
	// Verdicts has one for each group.
	Verdicts []Verdict

	// hasSearch means that a search for the entry has begun, which prefers the entries from searchedFrom on.
	hasSearch    bool
	searchedFrom wire.EntryID
	// unsearched has the stretches that the search has yet to look through, in order. It is empty once that has ended.
	unsearched []wire.Stretch
}

// Stream returns the catalog of the event's stream.
func (s *Subject) Stream() Stream { return s.Source.Streams[s.Event.Stream] }

// IsAppended reports whether the event has been added to the stream as Redis now has it.
func (s *Subject) IsAppended() bool { return s.RedisErr == nil && isAppended(s.Event, s.Lane, s.Shard) }

// KnownGroups returns those that either server has for the event's stream.
func (s *Subject) KnownGroups() []string { return Union(s.Stream().Groups, s.Shard.Groups) }

func (s *Subject) groupsToJudge() []string {
	switch {
	case s.Groups != nil:
		return s.Groups
	case s.Event.OnlyGroup != "":
		return Union(s.KnownGroups(), []string{s.Event.OnlyGroup})
	default:
		return s.KnownGroups()
	}
}

func (s *Subject) shardAmong(shards int) int {
	return int(s.Event.Route % int64(shards))
}

func (s *Subject) forgetEntry() {
	s.EntryID = ""
	s.hasSearch = false
	s.unsearched = nil
}

// Load reads what Postgres has of the events.
func (o Observer) Load(ctx context.Context, subjects []*Subject) error {
	if len(subjects) == 0 {
		return nil
	}
	eventIDs := make([]string, len(subjects))
	for i, subject := range subjects {
		eventIDs[i] = subject.EventID
	}
	events, err := loadEvents(ctx, o.DB, Union(eventIDs))
	if err != nil {
		return err
	}
	var streams []string
	for _, event := range events {
		streams = append(streams, event.Stream)
	}
	var source Source
	if len(streams) > 0 {
		source, err = LoadSource(ctx, o.DB, Union(streams))
		if err != nil {
			return err
		}
	}

	for _, subject := range subjects {
		event := events[subject.EventID]
		if event.Position != subject.Event.Position {
			subject.forgetEntry()
		}
		subject.Event = event
		subject.Source = source
		subject.Lane = wire.Lane{}
		if lanes := subject.Stream().Lanes; len(lanes) > 0 {
			subject.Lane = lanes[subject.shardAmong(len(lanes))]
		}
	}
	return nil
}

// A spot is one Redis key, with the subjects whose events go there.
type spot struct {
	target   Target
	subjects []*Subject
}

// Look reads what Redis has of events that have been loaded, and sets their verdicts.
func (o Observer) Look(ctx context.Context, subjects []*Subject) {
	byNamespace := map[wire.Namespace][]*Subject{}
	for _, subject := range subjects {
		subject.Key = ""
		subject.Shard = Shard{}
		subject.RedisErr = nil
		isForRedis := subject.Event.Place == Sequenced && len(subject.Stream().Lanes) > 0 &&
			!subject.Stream().PublishesOnly(subject.Event)
		switch {
		case !isForRedis:
			subject.judgeWithoutRedis(nil)
		case o.RedisErr != nil:
			subject.judgeWithoutRedis(o.RedisErr)
		default:
			byNamespace[subject.Source.Namespace] = append(byNamespace[subject.Source.Namespace], subject)
		}
	}
	for namespace, inNamespace := range byNamespace {
		o.Redis = o.Redis.In(namespace)
		o.lookInRedis(ctx, inNamespace)
	}
}

// Facts returns those that Postgres has given.
func (s *Subject) Facts(groupName string) Facts {
	return Facts{Group: groupName, Event: s.Event, Stream: s.Stream(), Lane: s.Lane, RelayWorks: s.Source.RelayWorks}
}

func (s *Subject) judgeWithoutRedis(redisErr error) {
	s.RedisErr = redisErr
	s.Verdicts = nil
	for _, name := range s.groupsToJudge() {
		facts := s.Facts(name)
		facts.RedisErr = redisErr
		s.Verdicts = append(s.Verdicts, Of(facts))
	}
}

func (o Observer) lookInRedis(ctx context.Context, subjects []*Subject) {
	spots := o.glanceAtShards(ctx, o.sortIntoSpots(ctx, subjects))
	// The second turn is for the entries that the first has shown to be out of date.
	for range 2 {
		for _, spot := range spots {
			o.findEntries(ctx, spot)
		}
		isSettled := o.judge(ctx, spots)
		if isSettled {
			return
		}
	}
}

func (o Observer) sortIntoSpots(ctx context.Context, subjects []*Subject) []spot {
	var spots []spot
	indexOf := map[Target]int{}
	// Subjects that were loaded at different times may have different views of one stream.
	type view struct {
		stream string
		era    wire.Era
	}
	targetsOf := map[view][]Target{}
	for _, subject := range subjects {
		seen := view{stream: subject.Event.Stream, era: subject.Lane.Era()}
		if targetsOf[seen] == nil {
			targets, err := TargetsOf(ctx, o.Redis, subject.Source, subject.Stream())
			if err != nil {
				subject.judgeWithoutRedis(err)
				continue
			}
			targetsOf[seen] = targets
		}
		target := targetsOf[seen][subject.shardAmong(len(targetsOf[seen]))]
		subject.Key = target.Key

		if _, isKnown := indexOf[target]; !isKnown {
			indexOf[target] = len(spots)
			spots = append(spots, spot{target: target})
		}
		own := &spots[indexOf[target]]
		own.subjects = append(own.subjects, subject)
	}
	return spots
}

// glanceAtShards sets each subject's Shard, and returns the spots that Redis has described.
func (o Observer) glanceAtShards(ctx context.Context, spots []spot) []spot {
	questions := make([]Question, len(spots))
	for i, spot := range spots {
		questions[i] = Question{Target: spot.target}
	}
	var answered []spot
	for i, answer := range Ask(ctx, o.Redis, questions) {
		for _, subject := range spots[i].subjects {
			subject.Shard = answer.Shard
			if answer.Err != nil {
				subject.judgeWithoutRedis(answer.Err)
			} else if !subject.IsAppended() {
				subject.forgetEntry()
			}
		}
		if answer.Err == nil {
			answered = append(answered, spots[i])
		}
	}
	return answered
}

// eventsPerQuestion bounds how long one script keeps Redis busy.
const eventsPerQuestion = 250

// judge sets the verdicts. It reports false if some entry has to be looked for again.
func (o Observer) judge(ctx context.Context, spots []spot) (isSettled bool) {
	var questions []Question
	for _, spot := range spots {
		byGroup := map[string][]*Subject{}
		var groups []string
		for _, subject := range spot.subjects {
			if subject.RedisErr != nil {
				continue
			}
			subject.Verdicts = nil
			for _, name := range subject.groupsToJudge() {
				if byGroup[name] == nil {
					groups = append(groups, name)
				}
				byGroup[name] = append(byGroup[name], subject)
			}
		}
		for _, name := range Union(groups) {
			for some := range slices.Chunk(byGroup[name], eventsPerQuestion) {
				questions = append(questions, Question{Target: spot.target, Group: name, subjects: some})
			}
		}
	}

	isSettled = true
	for i, answer := range Ask(ctx, o.Redis, questions) {
		for n, subject := range questions[i].subjects {
			facts := subject.Facts(questions[i].Group)
			if answer.Err != nil {
				facts.RedisErr = answer.Err
				subject.RedisErr = answer.Err
			} else {
				facts.Shard = answer.Shard
				facts.Reader = answer.Reader
				facts.Entry = answer.entries[n]
			}
			if answer.Err == nil && subject.needsAnotherSearch(facts) {
				subject.forgetEntry()
				subject.Shard = facts.Shard
				subject.searchedFrom = laterEntry(subject.searchedFrom, facts.Reader.Record.From)
				facts.Entry.IsSought = true
				isSettled = false
			}
			subject.Verdicts = append(subject.Verdicts, Of(facts))
		}
	}
	return isSettled
}

// needsAnotherSearch reports whether the stream may have an entry of the event that says more than the one asked about.
func (s *Subject) needsAnotherSearch(f Facts) bool {
	if f.Entry.ID == (wire.EntryID{}) {
		return f.IsAppended() && !s.hasSearch // It has been appended since the glance at its shard.
	}
	from := f.Reader.Record.From
	mayHaveLaterCopy := f.Entry.ID.Compare(from) < 0 && s.searchedFrom.Compare(from) < 0
	return f.Entry.Standing == Gone || mayHaveLaterCopy
}

func laterEntry(a, b wire.EntryID) wire.EntryID {
	if a.Compare(b) < 0 {
		return b
	}
	return a
}
