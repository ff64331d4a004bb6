package schedule

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailpost/tailpost/internal/wire"
)

// TestAnyRunKeepsTheInvariantsAndFinishes runs a scheduler in a model of its surroundings. For a while, anything goes
// wrong that may. After that nothing does, and every event must be finished.
func TestAnyRunKeepsTheInvariantsAndFinishes(t *testing.T) {
	useFixedSeed(t)
	setFlagUnlessGiven(t, "rapid.checks", "400")
	rapid.Check(t, func(t *rapid.T) {
		drawModel(t).run()
	})
}

// useFixedSeed makes a property test's runs the same each time. To try others, pass -rapid.seed and -rapid.checks.
func useFixedSeed(t *testing.T) {
	t.Helper()
	setFlagUnlessGiven(t, "rapid.seed", "1")
	setFlagUnlessGiven(t, "rapid.nofailfile", "true")
}

func setFlagUnlessGiven(t *testing.T, name, value string) {
	t.Helper()
	f := flag.Lookup(name)
	if f.Value.String() != f.DefValue {
		return
	}
	require.NoError(t, f.Value.Set(value))
	t.Cleanup(func() { require.NoError(t, f.Value.Set(f.DefValue)) })
}

const (
	modelPageSize  = 8
	modelEventSize = 10
	modelMaxTurns  = 20_000
)

// A reporter is a *testing.T or a *rapid.T.
type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A model stands for all that surrounds a scheduler: Redis, Postgres, the handler, an operator and a rival replica.
// This file has its loop and its disturbances. The jobs are carried out in model_jobs_test.go.
type model struct {
	t reporter
	// dice chooses the interleaving and the faults. Its seed is drawn, because rapid's own draws favour small values,
	// which would make a run of thousands of choices lopsided.
	dice      *rand.Rand
	policy    Policy
	scheduler *Scheduler
	now       time.Time

	// holdsKeys means that a key's later events wait for its dead letter.
	holdsKeys bool
	// troubledTurns is for how many turns things go wrong. calm means that those have passed.
	troubledTurns int
	calm          bool
	// serviceIsDown means that every call of the handler fails, until the troubled turns have passed.
	serviceIsDown bool
	// failureOf, unless nil, takes the place of the handler's random failures. It returns nil for a success.
	failureOf func(*modelEvent) *Outcome
	// isLarge spares a run of very many events the checks that visit them all.
	isLarge bool

	streams []*modelStream
	// events has all events, indexed by the Seq of their entries.
	events []*modelEvent
	// letters has those that have ever been buried.
	letters       []*modelEvent
	lastOwnership Ownership

	// These are what the scheduler has asked for and has not yet been answered.
	jobs    []Job
	loads   []Load
	permits int
	wake    time.Time
}

type modelStream struct {
	index  int
	shards []*modelShard
	keys   []*modelKey
	paused bool

	// toldUntil and throttledUntil are times before which no handler may start.
	toldUntil      time.Time
	throttledUntil time.Time
	// lastAsker is the last key that asked for a wait, and lastAskerUntil the end of that wait.
	lastAsker      *modelKey
	lastAskerUntil time.Time
}

type modelShard struct {
	entries []*modelEvent
	// ownership is zero while the scheduler does not have the shard.
	ownership Ownership
	closing   bool
	lost      bool
	// inherited means that the shard has had an earlier owner.
	inherited bool
	// cursor is the index of the next entry to read.
	cursor int
}

func (s *modelShard) isOpen() bool {
	return s.ownership != 0 && !s.closing
}

// A modelKey is a unit of order. An event without a key has one of its own.
type modelKey struct {
	// name is what the scheduler is told, and is empty for no key. id is unique.
	name  string
	id    string
	shard *modelShard
	// unfinished has the events that are neither applied nor dead, oldest first.
	unfinished []*modelEvent

	// waits means that the key waits in Postgres: for its due time, or for the letter that holds it.
	waits  bool
	due    time.Time
	heldBy *modelEvent
	// waitSetAt is when due was last set. waitKind and waitType say what the key's wait has to do with outages.
	waitSetAt time.Time
	waitKind  modelWaitKind
	waitType  string
	parked    []*modelEvent
}

type modelEvent struct {
	key       *modelKey
	entry     wire.EntryID
	eventType string
	tries     wire.Tries
	// recorded means that Postgres knows the event, as applied, parked or dead. Only then may it be acknowledged.
	recorded     bool
	acknowledged bool
	isLetter     bool
	retryAsked   bool
	// failedTries counts the tries that have failed, and deaths those that a rival died in.
	failedTries int
	deaths      int
}

func drawModel(t *rapid.T) *model {
	m := &model{
		t:             t,
		dice:          rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "dice"), 0)),
		now:           epoch,
		troubledTurns: rapid.SampledFrom([]int{600, 300, 50}).Draw(t, "troubled turns"),
	}
	streams := rapid.IntRange(1, 3).Draw(t, "streams")
	unordered := rapid.SampledFrom([]bool{false, false, false, true}).Draw(t, "unordered")
	m.policy = Policy{
		Timings:     wire.DefaultTimings(),
		Streams:     streams,
		Workers:     rapid.IntRange(1, 4).Draw(t, "workers"),
		Batch:       rapid.SampledFrom([]int{1, 7}).Draw(t, "batch"),
		Shared:      rapid.Bool().Draw(t, "shared"),
		MaxAttempts: rapid.IntRange(1, 3).Draw(t, "attempts"),
		Backoff:     func(int) time.Duration { return m.upTo(8 * time.Second) },
		CanPark:     rapid.SampledFrom([]bool{true, true, true, false}).Draw(t, "can park"),
		Competing:   unordered,
		Rate:        rapid.SampledFrom([]float64{0, 0, 100}).Draw(t, "rate"),
		Events:      20 * streams,
		Bytes:       10 * modelEventSize,
	}
	m.policy.ParkedEvents = rapid.SampledFrom([]int64{1000, 1000, 6}).Draw(t, "parking limit")
	m.holdsKeys = m.policy.CanPark && rapid.Bool().Draw(t, "holds keys")
	m.scheduler = New(m.policy)

	for index := range streams {
		m.streams = append(m.streams, m.drawStream(t, index, unordered))
	}
	return m
}

func (m *model) drawStream(t *rapid.T, index int, unordered bool) *modelStream {
	st := &modelStream{index: index}
	for range rapid.IntRange(1, 3).Draw(t, "shards") {
		st.shards = append(st.shards, &modelShard{})
	}
	addKey := func(name string) *modelKey {
		number := len(st.keys)
		key := &modelKey{name: name, id: strconv.Itoa(number), shard: st.shards[number%len(st.shards)]}
		st.keys = append(st.keys, key)
		return key
	}

	types := []string{"", "mail", "sms"}[:rapid.IntRange(1, 3).Draw(t, "types")]
	namedKeys := rapid.IntRange(1, 12).Draw(t, "keys")
	for number := range namedKeys {
		addKey("key " + strconv.Itoa(number))
	}
	for range rapid.SampledFrom([]int{50, 25, 5}).Draw(t, "events") {
		key := st.keys[m.dice.IntN(namedKeys)]
		if unordered || m.oneIn(10) {
			key = addKey("")
		}
		event := &modelEvent{key: key, entry: wire.EntryID{Seq: uint64(len(m.events))}}
		event.eventType = pickAtRandom(m.dice, types)
		m.events = append(m.events, event)
		key.unfinished = append(key.unfinished, event)
		key.shard.entries = append(key.shard.entries, event)
	}
	return st
}

func (m *model) oneIn(n int) bool {
	return m.dice.IntN(n) == 0
}

func (m *model) upTo(longest time.Duration) time.Duration {
	return time.Duration(m.dice.Int64N(longest.Milliseconds())) * time.Millisecond
}

func pickAtRandom[T any](dice *rand.Rand, choices []T) T {
	return choices[dice.IntN(len(choices))]
}

// want fails the run unless ok. It is called too often to use require.
func (m *model) want(ok bool, otherwise string) {
	if !ok {
		m.t.Helper()
		m.t.Fatalf("at %v: %s", m.now.Sub(epoch), otherwise)
	}
}

func (m *model) run() {
	for turn := 0; !m.isFinished(); turn++ {
		m.want(turn < modelMaxTurns, "the events are never finished")
		m.calm = turn >= m.troubledTurns
		switch {
		case !m.calm:
			m.disturb()
		case turn%50 == 0:
			m.repair()
		}

		m.takeShards()
		m.plan()
		if next := m.possibleAnswers(); len(next) > 0 {
			pickAtRandom(m.dice, next)()
			continue
		}
		// Time passes only as far as the scheduler asks, so a run in which it forgets to wake never ends.
		if m.wake.After(m.now) {
			m.now = m.wake
		}
	}
	m.wantOutagesCleared()
}

// wantOutagesCleared lets the scheduler idle for a while. With no event left, it must stop reporting outages.
func (m *model) wantOutagesCleared() {
	m.calm = true
	m.repair()
	end := m.now.Add(time.Minute)
	for turn := 0; m.now.Before(end); turn++ {
		m.want(turn < modelMaxTurns, "an idle scheduler never rests")
		m.plan()
		switch next := m.possibleAnswers(); {
		case len(next) > 0:
			next[0]()
		case m.wake.IsZero():
			m.now = end
		case m.wake.After(m.now):
			m.now = m.wake
		}
	}
	for _, st := range m.streams {
		m.want(len(m.scheduler.streams[st.index].inOutage) == 0, "an outage outlasts its events")
	}
}

func (m *model) isFinished() bool {
	for _, event := range m.events {
		if !event.acknowledged || event.retryAsked || len(event.key.unfinished) > 0 {
			return false
		}
	}
	return true
}

func (m *model) step(input Input) {
	m.scheduler.Step(m.now, input)
	if m.isLarge {
		return
	}
	if err := m.scheduler.check(); err != nil {
		m.t.Fatalf("after %T: %v", input, err)
	}
	limit := m.policy.Events/len(m.streams) + modelPageSize
	for _, st := range m.streams {
		m.want(m.scheduler.entriesInMemory(st.index) <= limit, "too many entries are in memory")
	}
}

// disturb lets a little time pass, and now and then does something that the scheduler has not asked for.
func (m *model) disturb() {
	m.now = m.now.Add(m.upTo(200 * time.Millisecond))
	st := pickAtRandom(m.dice, m.streams)
	shard := pickAtRandom(m.dice, st.shards)
	if shard.ownership == 0 || shard.lost {
		m.letRivalWork(shard)
	}

	switch m.dice.IntN(80) {
	case 0, 1:
		m.closeShard(shard, m.oneIn(2))
	case 2, 3:
		m.setPaused(st, m.oneIn(4))
	case 4:
		m.discardLetters()
	case 5, 6, 7, 8:
		m.retryLetters()
	case 9, 10:
		m.countParked(st)
	case 11:
		st.toldUntil = m.now.Add(m.upTo(2 * time.Second))
		m.step(Told{Stream: st.index, Until: st.toldUntil})
	case 12:
		m.serviceIsDown = !m.serviceIsDown
	}
}

// repair removes the obstacles that the scheduler cannot remove itself.
func (m *model) repair() {
	m.retryLetters()
	for _, st := range m.streams {
		m.setPaused(st, false)
		m.countParked(st)
	}
}

func (m *model) setPaused(st *modelStream, paused bool) {
	st.paused = paused
	m.step(Paused{Stream: st.index, Paused: paused})
}

func (m *model) countParked(st *modelStream) {
	var events int64
	for _, key := range st.keys {
		events += int64(len(key.parked))
	}
	m.step(Counted{Stream: st.index, Events: events, Bytes: events * modelEventSize})
}

func (m *model) retryLetters() {
	for _, event := range m.events {
		event.retryAsked = event.isLetter
	}
}

func (m *model) discardLetters() {
	for _, event := range m.events {
		if event.isLetter {
			m.removeLetter(event)
		}
	}
}

func (m *model) closeShard(shard *modelShard, lost bool) {
	if shard.ownership == 0 {
		return
	}
	shard.closing = true
	shard.lost = shard.lost || lost
	m.step(Closing{Ownership: shard.ownership, Lost: lost})
}

// letRivalWork has another replica start on the shard's next entry. The rival may die in the handler, or between the
// commit and the acknowledgement.
func (m *model) letRivalWork(shard *modelShard) {
	next := slices.IndexFunc(shard.entries, func(e *modelEvent) bool { return !e.recorded && !e.key.waits })
	if next < 0 {
		return
	}
	event := shard.entries[next]
	if m.oneIn(2) {
		event.deaths++
		event.tries.Running = pickAtRandom(m.dice, []wire.RunMode{wire.WithOthers, wire.Alone})
		return
	}
	m.finish(event)
	event.acknowledged = m.oneIn(2)
}

// takeShards gives the scheduler the shards that it lacks. In troubled times the rival keeps them for a while.
func (m *model) takeShards() {
	for _, st := range m.streams {
		for _, shard := range st.shards {
			if shard.ownership != 0 || (!m.calm && !m.oneIn(10)) {
				continue
			}
			m.lastOwnership++
			shard.ownership = m.lastOwnership
			m.step(Opened{Ownership: shard.ownership, Stream: st.index})
		}
	}
}

// plan asks the scheduler what to do, and checks that all of it is allowed.
func (m *model) plan() {
	plan := m.scheduler.Plan(m.now)
	if !m.isLarge {
		err := m.scheduler.check()
		m.want(err == nil, fmt.Sprint("after a plan: ", err))
	}
	for _, ack := range plan.Acks {
		event := m.events[ack.Entry.Seq]
		m.want(event.recorded, "an entry is acknowledged before it is finished")
		m.want(ack.Ownership == event.key.shard.ownership, "an entry is acknowledged under another ownership")
		event.acknowledged = true
	}
	for _, job := range plan.Jobs {
		m.checkNewJob(job)
		m.jobs = append(m.jobs, job)
	}
	for _, ownership := range plan.Drained {
		m.releaseShard(ownership)
	}
	m.loads = append(m.loads, plan.Loads...)
	m.permits += plan.Permits
	m.wake = plan.Wake
}

func (m *model) checkNewJob(job Job) {
	st := m.streams[job.Stream]
	if job.Action == Handle {
		m.want(!st.paused, "a handler starts during a pause")
		m.want(!m.now.Before(st.toldUntil), "a handler starts during another replica's wait")
		m.want(!m.now.Before(st.throttledUntil), "a handler starts although two keys have asked for a wait")
		m.want(len(job.Events) <= m.policy.Batch, "a batch is too large")
	}
	for _, e := range job.Events {
		key := m.eventOf(e).key
		m.want(slices.Contains(st.shards, key.shard), "a job has an event of another stream")
		m.want(e.Ownership == key.shard.ownership && !key.shard.lost, "a job starts for a shard that is not owned")
		m.want(job.Action != Handle || !key.shard.closing, "a handler starts for a closing shard")
		m.want(e.Place == job.Events[0].Place, "a job has events of two places")
		if job.Action == SaveTries || job.Action == Park {
			m.want(e.Tries.OutageSince.IsZero() || e.Tries.Refundable == 0, "an event waits for an outage with no refund")
		}
		event := m.eventOf(e)
		m.want(event.deaths > 0 || e.Tries.Failures <= event.failedTries, "an attempt is used without a failure")
		if e.Place == Dead {
			m.want(len(job.Events) == 1, "a letter shares a job")
			m.want(job.Action == Handle || job.Action == SaveTries, "a letter is parked or buried")
		}
		for _, other := range m.jobs {
			m.checkCanRunBeside(job, e, other)
		}
	}
}

func (m *model) checkCanRunBeside(job Job, e Event, other Job) {
	for _, otherEvent := range other.Events {
		sameKey := e.Key != "" && e.Key == otherEvent.Key && job.Stream == other.Stream
		m.want(!sameKey, "a key is in two jobs")
		if job.Action == Handle && other.Action == Handle {
			eitherIsAlone := e.Tries.Running == wire.Alone || otherEvent.Tries.Running == wire.Alone
			m.want(!eitherIsAlone, "an event that is marked as alone runs beside another")
		}
	}
}

func (m *model) releaseShard(ownership Ownership) {
	for _, job := range m.jobs {
		for _, e := range job.Events {
			m.want(e.Ownership != ownership, "a shard is drained while it has an event in a job")
		}
	}
	for _, st := range m.streams {
		for _, shard := range st.shards {
			if shard.ownership == ownership {
				m.want(shard.closing, "a shard is drained that was not closing")
				*shard = modelShard{entries: shard.entries, inherited: true}
			}
		}
	}
}

// possibleAnswers returns the things that the scheduler waits for, and that could happen next.
func (m *model) possibleAnswers() []func() {
	var answers []func()
	for _, st := range m.streams {
		count := min(m.scheduler.ReadCount(st.index), modelPageSize)
		for _, shard := range st.shards {
			if count > 0 && shard.isOpen() && shard.cursor < len(shard.entries) {
				answers = append(answers, func() { m.read(shard, count) })
			}
		}
	}
	if len(m.jobs) > 0 {
		answers = append(answers, m.endAnyJob)
	}
	if len(m.loads) > 0 {
		answers = append(answers, m.answerLoad)
	}
	if m.permits > 0 {
		answers = append(answers, m.grantPermits)
	}
	return answers
}

func (m *model) grantPermits() {
	m.step(Permitted{Events: m.permits, From: m.now})
	m.permits = 0
}

func (m *model) eventOf(e Event) *modelEvent {
	return m.events[e.Entry.Seq]
}

// in returns the event as the scheduler gets it from the given place.
func (e *modelEvent) in(place Place) Event {
	event := Event{
		Ownership: e.key.shard.ownership,
		Place:     place,
		Key:       e.key.name,
		Type:      e.eventType,
		Entry:     e.entry,
		Fields:    wire.Fields{strings.Repeat("x", modelEventSize)},
		Tries:     e.tries,
		Suspect:   e.key.shard.inherited || place == Dead,
	}
	if place != InStream {
		event.Row = Row{ID: e.entry.String(), EntryName: e.entry.String(), KeyID: e.key.id}
		event.Tries.Due = time.Time{}
		event.WaitingSince = e.key.waitSetAt
	}
	return event
}

func (m *model) read(shard *modelShard, count int) {
	var page Arrived
	for shard.cursor < len(shard.entries) && len(page) < count {
		event := shard.entries[shard.cursor]
		shard.cursor++
		if event.acknowledged {
			continue
		}
		arrival := event.in(InStream)
		if m.oneIn(3) {
			arrival.Found, _ = m.claim(arrival)
		}
		page = append(page, arrival)
	}
	m.step(page)
}
