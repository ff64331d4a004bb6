package schedule

import (
	"container/list"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A Scheduler is not safe for concurrent use.
type Scheduler struct {
	policy  Policy
	now     time.Time
	streams []*stream
	sources map[Ownership]*source
	// closing has the sources that have yet to be drained. purge means that one is new there.
	closing []*source
	purge   bool

	sleepers sleepers
	// chores has the lines whose oldest event is to be noted or buried.
	chores queue

	jobs    map[int]*job
	lastJob int
	// handling and storing count the jobs that are in a handler, and the others.
	handling, storing int
	// alone means that the job in a handler must have no company.
	alone bool
	// turn is the stream to be served next.
	turn int

	permits permits
	servers servers
	acks    []Ack
}

type source struct {
	id            Ownership
	stream        *stream
	events        int
	closing, lost bool
}

type stream struct {
	index int
	keyed map[string]*line
	// lines has them all, with or without a key, oldest first.
	lines list.List
	// ready lines can run, and so can struck ones, which last found a service unavailable.
	ready, struck, toPark queue

	open          int // sources
	events, bytes int
	paused        bool
	outage        outage
	wait          wait
	parking       parking
	sharing       sharing
}

// New returns a scheduler that holds nothing.
func New(policy Policy) *Scheduler {
	s := &Scheduler{policy: policy, sources: map[Ownership]*source{}, jobs: map[int]*job{}}
	for i := range policy.Streams {
		s.streams = append(s.streams, &stream{index: i, keyed: map[string]*line{}, parking: parking{loaded: map[*line]bool{}}})
	}
	return s
}

// Step takes in something that has happened.
func (s *Scheduler) Step(now time.Time, input Input) {
	s.now = now
	input.apply(s)
}

// Condition says what keeps the stream from flowing.
func (s *Scheduler) Condition(stream int) Condition {
	st := s.streams[stream]
	c := Condition{Unavailable: st.outage.since, Error: st.outage.err, WaitUntil: st.wait.until, ParkingFull: s.parkingFull(st)}
	if !st.outage.open() && s.now.Before(st.wait.until) {
		c.Unavailable = st.wait.since
		c.Error = st.wait.err
	}
	return c
}

func (in Opened) apply(s *Scheduler) {
	st := s.streams[in.Stream]
	s.sources[in.Ownership] = &source{id: in.Ownership, stream: st}
	st.open++
	st.parking.loadSoon(s.now, true)
}

func (in Closing) apply(s *Scheduler) {
	src := s.sources[in.Ownership]
	if src == nil {
		return
	}
	if !src.closing {
		src.closing, s.closing = true, append(s.closing, src)
		src.stream.open--
	}
	src.lost, s.purge = src.lost || in.Lost, true
}

func (in Paused) apply(s *Scheduler) { s.streams[in.Stream].paused = in.Paused }

func (in Arrived) apply(s *Scheduler) {
	for i := range in {
		s.admit(&in[i])
	}
}

const errKilled = "the process died while this event was the only one in a handler"

func (s *Scheduler) admit(e *Event) {
	src := s.sources[e.Ownership]
	switch {
	case src == nil || src.closing:
		return
	case e.Found == Duplicate || e.Found == Skipped:
		s.acks = append(s.acks, Ack{e.Ownership, e.Entry})
		return
	}

	it := item{source: src, entry: e.Entry, fields: e.Fields}
	if e.Place != InStream || e.Suspect || e.Tries != (wire.Tries{}) {
		it.past = &past{place: e.Place, row: e.Row, tries: e.Tries, suspect: e.Suspect}
		// An event that kills the process takes its neighbours with it. So a suspect is marked
		// while it runs; one found marked runs alone; and only a death while alone counts against it.
		if p := it.past; p.tries.Running == wire.Alone {
			p.tries.Failures, p.tries.Error = p.tries.Failures+1, errKilled
			if p.tries.Failures >= s.policy.MaxAttempts || p.place == Dead {
				p.giveUp(wire.Tries{Failures: p.tries.Failures, Error: errKilled})
			}
		}
	}

	st, l := src.stream, s.lineFor(src.stream, e.Key)
	if e.Place == InStream && l.len() > 0 && (!l.wake.IsZero() || s.overBudget(st)) {
		it.fields = nil
	}
	src.events, st.events, st.bytes = src.events+1, st.events+1, st.bytes+it.fields.Size()
	changesTurn := l.len() == 0 || e.Place != InStream && len(l.stored) == 0 || e.Found == Waits && !l.waits
	if changesTurn {
		s.unfile(l)
	} else if l.queue != nil {
		l.queue.events++
	}
	if l.waits = l.waits || e.Found == Waits; e.Place == InStream {
		l.live = append(l.live, it)
	} else {
		l.stored, st.parking.loaded[l] = append(l.stored, it), true
	}
	if changesTurn && l.out == 0 {
		s.file(l)
	}
}

func (s *Scheduler) lineFor(st *stream, key string) *line {
	l := st.keyed[key]
	if l == nil {
		l = &line{stream: st, key: key}
		if l.member = st.lines.PushBack(l); key != "" {
			st.keyed[key] = l
		}
	}
	return l
}

// file puts a line that is in no job where its oldest event calls for.
func (s *Scheduler) file(l *line) {
	st := l.stream
	if len(l.stored) == 0 {
		delete(st.parking.loaded, l)
	}
	if l.len() == 0 {
		st.lines.Remove(l.member)
		delete(st.keyed, l.key)
		return
	}
	switch p := l.head().read(); {
	case p.notBefore.After(s.now):
		s.sleepers.add(l, p.notBefore)
	case p.next != Handle:
		s.chores.add(l, false)
	case p.place == InStream && s.mayPark(st) && (l.waits || s.waitsTooLong(st, p)):
		st.toPark.add(l, false)
	case p.place == InStream && l.waits:
		// It cannot follow its key to Postgres, so it asks again whether the key still waits.
		l.waits = false
		s.sleep(l, s.now.Add(recheck))
	case p.tries.Due.After(s.now):
		s.sleep(l, p.tries.Due)
	case p.tries.Strikes > 0:
		st.struck.add(l, false)
	default:
		st.ready.add(l, p.most > 0) // the halves of a batch that failed go first
	}
}

// sleep keeps only ids, since the wait may be long and any number of events may gather behind it.
func (s *Scheduler) sleep(l *line, until time.Time) {
	for i := range l.live {
		l.stream.bytes -= l.live[i].fields.Size()
		l.live[i].fields = nil
	}
	s.sleepers.add(l, until)
}

func (s *Scheduler) unfile(l *line) {
	if l.queue != nil {
		l.queue.remove(l)
	} else if !l.wake.IsZero() {
		s.sleepers.remove(l)
	}
}

// refile changes each of the stream's lines, and files again those that are in no job.
func (s *Scheduler) refile(st *stream, change func(*line)) {
	for e := st.lines.Front(); e != nil; {
		l := lineOf(e)
		e = e.Next()
		s.unfile(l)
		if change(l); l.out == 0 {
			s.file(l)
		}
	}
}

// forget is called for each item that leaves a line.
func (s *Scheduler) forget(it *item) {
	st := it.source.stream
	it.source.events, st.events, st.bytes = it.source.events-1, st.events-1, st.bytes-it.fields.Size()
}

// drop lets go of the line's items that are unwanted and in no job. They stay where they are kept.
func (s *Scheduler) drop(l *line, unwanted func(*item) bool) {
	for _, items := range []*[]item{&l.stored, &l.live} {
		from := 0
		if items == l.taken {
			from = l.out
		}
		rest := slices.DeleteFunc((*items)[from:], func(it item) bool {
			gone := unwanted(&it)
			if gone {
				s.forget(&it)
			}
			return gone
		})
		*items = (*items)[:from+len(rest)]
	}
}

// orphaned reports whether the item is left to its shard's next owner. A failure is noted first.
func orphaned(it *item) bool {
	p := it.read()
	return it.source.lost || it.source.closing && (p.next == Handle || !p.notBefore.IsZero())
}
