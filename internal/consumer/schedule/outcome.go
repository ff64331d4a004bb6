package schedule

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// How often in one attempt an event is excused for each cause.
const (
	maxConflicts   = 50
	maxDisconnects = 3
)

// How long an event that is excused steps aside.
const (
	afterConflict = 20 * time.Millisecond
	afterLostConn = 100 * time.Millisecond
	afterBusy     = time.Second
)

// Finishes reports whether nothing is left to do for the event.
func (k Kind) Finishes() bool { return k == Done || k == Duplicate || k == Skipped }

// blames reports whether the outcome may be of one event's making.
func (k Kind) blames() bool { return k >= Failed && k <= Unavailable }

func (in Ended) apply(s *Scheduler) {
	j := s.jobs[in.Job]
	delete(s.jobs, in.Job)
	if j.action == Handle {
		s.handling, s.alone = s.handling-1, false
	} else {
		s.storing--
	}
	if j.action == Park {
		j.stream.parking.moving = false
	}
	s.servers.observe(s.now, j, in.Outcomes)

	blamed := 0
	for _, o := range in.Outcomes {
		if o.Kind.blames() {
			blamed++
		}
	}
	outcomes := in.Outcomes
	for _, l := range j.lines {
		n := l.out
		s.settle(j, l, outcomes[:n], blamed)
		outcomes = outcomes[n:]
	}
	// Backwards, so that the lines which go to the front of their queue keep their order.
	for _, l := range slices.Backward(j.lines) {
		if len(s.closing) > 0 {
			s.drop(l, orphaned)
		}
		s.file(l)
	}
	if j.action == Handle {
		s.watchOutage(j, in.Outcomes)
	}
	if j.action == Handle && s.policy.Shared {
		s.resize(j.stream, in.Outcomes)
	}
}

// settle takes in the outcomes of the events that one line had in the job.
func (s *Scheduler) settle(j *job, l *line, outcomes []Outcome, blamed int) {
	items, kept, unload := *l.taken, 0, false
	for i, o := range outcomes {
		it := &items[i]
		place := it.read().place
		switch {
		case j.action == SaveTries && o.Kind == Done:
			unload = unload || place == Parked
			if s.noted(it); place == Dead {
				s.forget(it)
				continue
			}
		case o.Kind.Finishes():
			s.finish(j, l, it, o.Kind)
			continue
		case o.Kind == Waits:
			l.waits, unload = true, unload || place == Parked
			it.edit().next = Handle
		case o.Kind == Free:
			l.waits = false
		case j.action != Handle:
			s.putOff(it, o.Kind)
		case o.Kind.blames() && (blamed > 1 || kept > 0):
			// Any of them may be at fault, or an older event of the key has to run again first.
			it.edit().most = max(blamed/2, 1)
		case o.Kind.blames():
			s.blame(l, it.edit(), o)
		}
		if j.action == Handle && it.past != nil {
			it.past.tries.Running = "" // it has come back, so it killed nothing
		}
		items[kept] = *it
		kept++
	}
	gone := len(outcomes) - kept
	copy(items[gone:], items[:kept])
	clear(items[:gone])
	*l.taken = items[gone:]
	l.taken, l.out = nil, 0
	if unload {
		s.drop(l, func(it *item) bool { return it.read().place == Parked })
	}
}

func (s *Scheduler) finish(j *job, l *line, it *item, kind Kind) {
	parking := &l.stream.parking
	switch p := it.read(); p.place {
	case InStream:
		if !it.source.lost {
			s.acks = append(s.acks, Ack{it.source.id, it.entry})
		}
		if j.action == Park && kind == Done {
			l.waits = true
			parking.add(1, it.fields.Size())
			parking.loadAt(p.tries.Due)
		}
	case Parked:
		parking.add(-1, -it.fields.Size())
		if it == &l.stored[len(l.stored)-1] {
			parking.loadSoon(s.now, false)
		}
	case Dead:
		parking.loadSoon(s.now, true) // it may have held its key
	}
	s.forget(it)
}

// blame deals with what a key's oldest event has done by itself.
func (s *Scheduler) blame(l *line, p *past, o Outcome) {
	switch {
	case o.Kind == Busy:
		p.notBefore = s.now.Add(afterBusy)
	case o.Kind == Conflict && p.conflicts < maxConflicts:
		p.conflicts++
		// The waits differ, or rivals would meet again.
		jitter := time.Duration(s.lastJob%8) * time.Millisecond
		p.notBefore = s.now.Add(afterConflict + jitter)
	case o.Kind == Disconnected && p.disconnects < maxDisconnects:
		p.disconnects++
		p.notBefore = s.now.Add(afterLostConn)
	case o.Kind == Unavailable:
		s.strike(l, p, o)
	default:
		s.fail(p, o)
	}
}

func (s *Scheduler) fail(p *past, o Outcome) {
	tries := wire.Tries{Failures: p.tries.Failures + 1, Error: o.Error, Due: s.now}
	p.conflicts = 0
	p.disconnects = 0
	p.notBefore = time.Time{}
	if o.Kind == Permanent || tries.Failures >= s.policy.MaxAttempts || p.place == Dead {
		p.giveUp(tries)
		return
	}
	if !o.Asked {
		o.Delay = s.policy.Backoff(tries.Failures)
	}
	if p.troubled.IsZero() {
		p.troubled = s.now
	}
	tries.Due = s.now.Add(o.Delay)
	p.next, p.noting, p.last = SaveTries, tries, false
}

// giveUp makes the attempt the last. That of an entry is noted first, like any other: so none
// counts while Redis is out, which may be why the handler failed, nor one by a deposed owner.
func (p *past) giveUp(tries wire.Tries) {
	if p.next, p.noting, p.last = SaveTries, tries, true; p.place == Parked {
		p.next = Bury
	}
}

func (s *Scheduler) noted(it *item) {
	p := it.past
	if p.tries, p.next = p.noting, Handle; p.last {
		p.next = Bury
	}
	if p.place == Parked {
		it.source.stream.parking.loadAt(p.tries.Due)
	}
}

// putOff deals with an event that could not be noted, parked or buried.
func (s *Scheduler) putOff(it *item, kind Kind) {
	switch p := it.edit(); {
	case p.next == SaveTries && kind == Outage:
		p.next = Handle // the attempt does not count
	case kind.blames():
		p.notBefore = s.now.Add(afterBusy)
	case it.source.closing:
		p.notBefore = s.now // it has had its chance
	}
}
