package schedule

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// A world is a stream, a store and handlers that do at random whatever theirs may.
type world struct {
	*testing.T
	*rand.Rand
	s   *Scheduler
	now time.Time
	// calm means that nothing goes wrong any more.
	calm, hold bool

	entries []*modelEvent
	source  Ownership
	open    bool
	cursor  int
	// unfinished has each key's events that are neither applied nor dead, and waiting those that are parked.
	unfinished map[string][]*modelEvent
	waiting    map[string]*modelKey

	jobs    []Job
	loads   []Load
	permits int
	wake    time.Time
}

type modelEvent struct {
	Event
	recorded, acknowledged bool
}

type modelKey struct {
	events []*modelEvent
	due    time.Time
	held   bool
}

const modelPage, modelSize = 8, 10

func TestAnyRunKeepsTheInvariantsAndFinishes(t *testing.T) {
	for seed := range uint64(400) {
		if !t.Run(strconv.Itoa(int(seed)), func(t *testing.T) { newWorld(t, seed).run() }) {
			return
		}
	}
}

func newWorld(t *testing.T, seed uint64) *world {
	t.Helper()
	w := &world{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), now: epoch, unfinished: map[string][]*modelEvent{}, waiting: map[string]*modelKey{}}
	w.hold = w.IntN(2) == 0
	w.s = New(Policy{
		Timings: wire.DefaultTimings(), Streams: 1, Workers: 1 + w.IntN(4), Batch: []int{1, 1, 7}[w.IntN(3)], Shared: w.IntN(2) == 0, MaxAttempts: 1 + w.IntN(3),
		Backoff: func(int) time.Duration { return time.Duration(w.IntN(8000)) * time.Millisecond },
		Rate:    []float64{0, 0, 100}[w.IntN(3)], Events: 40, Bytes: 10 * modelSize, CanPark: w.hold || w.IntN(4) > 0,
	})
	for i := range 120 {
		e := &modelEvent{Event: Event{Key: strconv.Itoa(w.IntN(1 + int(seed%12))), Entry: wire.EntryID{Seq: uint64(i)}, Fields: wire.Fields{strings.Repeat("x", modelSize)}}}
		w.entries, w.unfinished[e.Key] = append(w.entries, e), append(w.unfinished[e.Key], e)
	}
	return w
}

func (w *world) run() {
	for turn := 0; len(w.unfinished) > 0 || slices.ContainsFunc(w.entries, func(e *modelEvent) bool { return !e.acknowledged }); turn++ {
		require.Less(w, turn, 20_000, "no progress")
		if w.calm = turn > 600; !w.calm {
			w.disturb()
		} else if turn%50 == 0 {
			w.step(Paused{})
			w.discardLetters()
		}
		w.plan()
		if !w.advance() {
			require.False(w, w.calm && w.wake.IsZero() && !w.s.streams[0].paused, "it has nothing to wait for")
			w.now = later(w.now.Add(time.Millisecond), w.wake)
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (w *world) step(input Input) {
	w.s.Step(w.now, input)
	if err := w.s.check(); err != nil {
		w.Fatalf("after %T: %v", input, err)
	}
	live := w.s.streams[0].events
	for l := range w.s.streams[0].parking.loaded {
		live -= len(l.stored)
	}
	require.LessOrEqual(w, live, w.s.policy.Events+modelPage, "memory")
}

func (w *world) disturb() {
	switch w.now = w.now.Add(time.Duration(w.IntN(200)) * time.Millisecond); w.IntN(80) {
	case 0:
		w.step(Closing{Ownership: w.source, Lost: w.IntN(2) == 0})
	case 1, 2:
		w.step(Paused{Paused: w.IntN(4) == 0})
	case 3:
		w.discardLetters()
	}
}

func (w *world) discardLetters() {
	for key, k := range w.waiting {
		if k.held {
			k.held, k.due = false, w.now
			w.settle(key)
		}
	}
}

func (w *world) settle(key string) {
	if k := w.waiting[key]; k != nil && len(k.events) == 0 && !k.held {
		delete(w.waiting, key)
	}
}

func (w *world) plan() {
	if !w.open {
		w.source, w.open, w.cursor = w.source+1, true, 0
		w.step(Opened{Ownership: w.source})
	}
	plan := w.s.Plan(w.now)
	require.NoError(w, w.s.check())
	for _, ack := range plan.Acks {
		require.True(w, w.entries[ack.Entry.Seq].recorded, "acknowledged, but not finished")
		w.entries[ack.Entry.Seq].acknowledged = true
	}
	for _, job := range plan.Jobs {
		require.False(w, job.Action == Handle && w.s.streams[0].paused)
		for _, other := range w.jobs {
			for _, e := range job.Events {
				require.False(w, slices.ContainsFunc(other.Events, func(o Event) bool { return o.Key == e.Key }), "a key is in two jobs")
			}
		}
		w.jobs = append(w.jobs, job)
	}
	w.loads, w.permits, w.wake, w.open = append(w.loads, plan.Loads...), w.permits+plan.Permits, plan.Wake, len(plan.Drained) == 0
}

// advance lets one of the things happen that the scheduler waits for, if there is one.
func (w *world) advance() bool {
	var possible []func()
	if appetite := w.s.ReadCount(0); appetite > 0 && w.cursor < len(w.entries) && w.open && w.s.streams[0].open > 0 {
		possible = append(possible, func() { w.read(min(appetite, modelPage)) })
	}
	if len(w.jobs) > 0 {
		possible = append(possible, w.endJob)
	}
	if len(w.loads) > 0 {
		possible = append(possible, w.load)
	}
	if w.permits > 0 {
		possible = append(possible, func() { w.step(Permitted{w.permits, w.now}); w.permits = 0 })
	}
	if len(possible) > 0 {
		possible[w.IntN(len(possible))]()
	}
	return len(possible) > 0 || !w.open
}

func (w *world) read(n int) {
	var page Arrived
	for ; w.cursor < len(w.entries) && len(page) < n; w.cursor++ {
		if e := w.entries[w.cursor]; !e.acknowledged {
			arrival := e.Event
			if arrival.Ownership, arrival.Suspect = w.source, w.source > 1; w.IntN(3) == 0 {
				arrival.Found = w.verdict(arrival)
			}
			page = append(page, arrival)
		}
	}
	w.step(page)
}

func (w *world) load() {
	load, loaded := w.loads[0], Loaded{}
	w.loads = w.loads[1:]
	for _, key := range slices.Sorted(maps.Keys(w.waiting)) {
		if k := w.waiting[key]; !k.held && !k.due.After(w.now) && !slices.Contains(load.SkipKeys, key) {
			for _, e := range k.events[:min(len(k.events), 4)] {
				event := e.Event
				event.Ownership, event.Place, event.Row.KeyID, event.Tries.Due = w.source, Parked, key, time.Time{}
				loaded.Events = append(loaded.Events, event)
			}
		}
	}
	w.step(loaded)
}

// verdict is what a claim finds: NotRun if the event is new.
func (w *world) verdict(e Event) Kind {
	model, k := w.entries[e.Entry.Seq], w.waiting[e.Key]
	switch {
	case e.Place == Parked && (k == nil || k.held):
		return Waits
	case e.Place == Parked && slices.Contains(k.events, model):
		return NotRun
	case model.recorded:
		return Duplicate
	case k != nil:
		return Waits
	}
	return NotRun
}

func (w *world) endJob() {
	i := w.IntN(len(w.jobs))
	job := w.jobs[i]
	w.jobs = slices.Delete(w.jobs, i, i+1)
	outcomes := make([]Outcome, len(job.Events))
	switch {
	case !w.calm && w.IntN(12) == 0:
		outcomes = slices.Repeat([]Outcome{{Kind: []Kind{Outage, Busy, NotRun}[w.IntN(3)]}}, len(outcomes))
	case job.Action == Handle:
		w.handle(job, outcomes)
	case job.Action == Park:
		w.park(job, outcomes)
	case job.Action == SaveTries:
		e := job.Events[0]
		w.wantOldest(e, "fails")
		if w.entries[e.Entry.Seq].Tries, outcomes[0].Kind = e.Tries, Done; e.Place == Parked {
			w.waiting[e.Key].due = e.Tries.Due
		}
	case job.Action == Bury:
		if outcomes[0].Kind = w.verdict(job.Events[0]); outcomes[0].Kind == NotRun {
			outcomes[0].Kind = Done
			w.finish(job.Events[0], w.hold)
		}
	}
	w.step(Ended{job.ID, outcomes})
}

func (w *world) handle(job Job, outcomes []Outcome) {
	var fresh []int
	for i, e := range job.Events {
		if outcomes[i].Kind = w.verdict(e); outcomes[i].Kind == NotRun {
			fresh = append(fresh, i)
		}
	}
	if len(fresh) == 0 {
		return
	}
	if w.s.policy.Shared {
		fresh = fresh[:1+w.IntN(len(fresh))]
	}
	if w.calm || w.IntN(3) > 0 {
		for _, i := range fresh {
			outcomes[i].Kind = Done
			w.finish(job.Events[i], false)
		}
		return
	}
	if w.s.policy.Shared {
		fresh = fresh[len(fresh)-1:]
	}
	failure := Outcome{Kind: []Kind{Failed, Failed, Permanent, Conflict, Disconnected, Unavailable, Unavailable}[w.IntN(7)]}
	for i := range outcomes {
		if slices.Contains(fresh, i) {
			outcomes[i] = failure
		} else if outcomes[i].Kind == Duplicate {
			outcomes[i].Kind = NotRun
		}
	}
}

func (w *world) wantOldest(e Event, does string) {
	require.Same(w, w.unfinished[e.Key][0], w.entries[e.Entry.Seq], "an event %s before an older one of its key has finished", does)
}

func (w *world) finish(e Event, hold bool) {
	w.wantOldest(e, "finishes")
	w.entries[e.Entry.Seq].recorded = true
	if w.unfinished[e.Key] = w.unfinished[e.Key][1:]; len(w.unfinished[e.Key]) == 0 {
		delete(w.unfinished, e.Key)
	}
	if e.Place == Parked {
		w.waiting[e.Key].events = w.waiting[e.Key].events[1:]
	} else if hold {
		w.waiting[e.Key] = &modelKey{}
	}
	if hold {
		w.waiting[e.Key].held = true
	}
	w.settle(e.Key)
}

func (w *world) park(job Job, outcomes []Outcome) {
	for i, e := range job.Events {
		model := w.entries[e.Entry.Seq]
		if w.waiting[e.Key] == nil && !e.Tries.Due.IsZero() {
			if w.waiting[e.Key] = (&modelKey{due: w.now}); !model.recorded {
				w.wantOldest(e, "starts its key's wait")
				w.waiting[e.Key].due = e.Tries.Due
			}
		}
		switch k := w.waiting[e.Key]; {
		case k == nil:
			outcomes[i].Kind = Free
		case model.recorded:
			outcomes[i].Kind = Duplicate
		default:
			k.events, model.recorded, outcomes[i].Kind = append(k.events, model), true, Done
		}
	}
	for _, e := range job.Events {
		w.settle(e.Key)
	}
}
