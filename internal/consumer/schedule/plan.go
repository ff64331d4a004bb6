package schedule

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A job remembers which lines its events came from, in the same order.
type job struct {
	action Action
	stream *stream
	lines  []*line
	probe  bool
	// generation is that of the servers' outage when it began.
	generation int
}

// Plan says what to do now. Each job, load and request for permits must be answered by an Input.
func (s *Scheduler) Plan(now time.Time) (plan Plan) {
	s.now = now
	if s.purge {
		s.purge = false
		for _, st := range s.streams {
			if slices.ContainsFunc(s.closing, func(src *source) bool { return src.stream == st && src.events > 0 }) {
				s.refile(st, func(l *line) { s.drop(l, orphaned) })
			}
		}
	}
	for len(s.sleepers) > 0 && !s.sleepers[0].wake.After(now) {
		l := s.sleepers[0]
		s.sleepers.remove(l)
		s.file(l)
	}

	if now.Before(s.servers.retryAt) {
		plan.wakeAt(s.servers.retryAt)
	} else {
		s.planChores(&plan)
		for _, st := range s.streams {
			s.planParking(&plan, st)
		}
		s.planHandlers(&plan)
	}
	if len(s.sleepers) > 0 {
		plan.wakeAt(s.sleepers[0].wake)
	}

	s.closing = slices.DeleteFunc(s.closing, func(src *source) bool {
		if src.events == 0 {
			plan.Drained = append(plan.Drained, src.id)
			delete(s.sources, src.id)
		}
		return src.events == 0
	})
	plan.Acks, s.acks = s.acks, nil
	return plan
}

func (p *Plan) wakeAt(t time.Time) {
	if p.Wake.IsZero() || t.Before(p.Wake) {
		p.Wake = t
	}
}

func (s *Scheduler) begin(action Action, st *stream) (*job, Job) {
	if s.lastJob++; action == Handle {
		s.handling++
	} else {
		s.storing++
	}
	j := &job{action: action, stream: st, generation: s.servers.generation}
	s.jobs[s.lastJob] = j
	return j, Job{ID: s.lastJob, Action: action, Stream: st.index}
}

// take moves the line's next item into the job.
func (s *Scheduler) take(j *job, into *Job, l *line) *Event {
	if l.out == 0 {
		s.unfile(l)
		l.taken, j.lines = l.front(), append(j.lines, l)
	}
	it := &(*l.taken)[l.out]
	l.out++
	p := it.read()
	into.Events = append(into.Events, Event{
		Ownership: it.source.id, Place: p.place, Key: l.key, Entry: it.entry, Row: p.row, Fields: it.fields, Tries: p.tries,
	})
	e := &into.Events[len(into.Events)-1]
	e.Tries.Running = ""
	return e
}

func (s *Scheduler) planChores(plan *Plan) {
	for l := s.chores.first(); l != nil && s.storing < s.policy.Workers; l = s.chores.first() {
		p := l.head().read()
		j, next := s.begin(p.next, l.stream)
		s.take(j, &next, l).Tries, next.Last = p.noting, p.last
		plan.Jobs = append(plan.Jobs, next)
	}
}

// planHandlers gives each free worker a job, from each stream in turn.
func (s *Scheduler) planHandlers(plan *Plan) {
	for passed := 0; passed < len(s.streams) && s.handling < s.policy.Workers && !s.alone; {
		st := s.streams[s.turn]
		l, limit := s.nextLine(plan, st)
		if l == nil {
			s.turn, passed = (s.turn+1)%len(s.streams), passed+1
			continue
		}
		alone := l.head().read().tries.Running != ""
		if limit = min(limit, s.permitted(plan)); limit == 0 || alone && s.handling > 0 {
			return
		}
		s.alone = alone
		plan.Jobs = append(plan.Jobs, s.fill(st, l, limit))
		s.turn, passed = (s.turn+1)%len(s.streams), 0
	}
}

// nextLine returns the line that the stream would run, and the most events that its job may have.
func (s *Scheduler) nextLine(plan *Plan, st *stream) (*line, int) {
	switch {
	case st.paused:
		return nil, 0
	case s.now.Before(st.wait.end()):
		plan.wakeAt(st.wait.end())
		return nil, 0
	case st.outage.open():
		return s.nextProbe(plan, st), 1
	case st.struck.first() != nil && (st.outage.struckTurn || st.ready.first() == nil):
		return st.struck.first(), 1
	}
	return st.ready.first(), s.jobSize(st)
}

// fill makes a job of the line's oldest events, and of as many other ready lines' as fit.
func (s *Scheduler) fill(st *stream, l *line, limit int) Job {
	j, next := s.begin(Handle, st)
	place := l.head().read().place
	next.Events = make([]Event, 0, min(limit, st.ready.events+1))
	st.outage.started(j, l)
	for ; l != nil && len(next.Events) < limit; l = st.ready.first() {
		for items := *l.front(); l.out < len(items) && len(next.Events) < limit; {
			p := items[l.out].read()
			if len(next.Events) > 0 && (p.place != place || p.limit(limit) <= len(next.Events)) {
				break
			}
			limit = p.limit(limit)
			if e := s.take(j, &next, l); s.alone {
				e.Tries.Running = wire.Alone
			} else if p.suspect {
				e.Tries.Running = wire.WithOthers
			}
		}
		if l.out == 0 {
			break
		}
	}
	s.permits.left -= min(len(next.Events), s.permits.left)
	return next
}

// limit lowers a job's limit to what the event allows. One with a history runs by itself.
func (p *past) limit(limit int) int {
	switch {
	case p.tries != wire.Tries{} || p.place == Dead || p.next != Handle:
		return 1
	case p.most > 0:
		return min(limit, p.most)
	}
	return limit
}
