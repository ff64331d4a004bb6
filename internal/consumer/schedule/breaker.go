package schedule

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// outageKeys is how many keys must find a service unavailable, with no success between, to stop a stream.
const outageKeys = 3

// An outage is one that handlers report. While it is open, only probes run.
type outage struct {
	since time.Time
	err   string
	// witnesses are the lines that have found the service unavailable since the last success.
	witnesses []*line
	successes int

	probes  int
	probeAt time.Time
	probing bool
	// struckTurn alternates between lines that have been tried and those that have not, so that a
	// few keys of one broken tenant cannot pass for an outage of all.
	struckTurn bool
}

func (o *outage) open() bool { return !o.since.IsZero() }

func (o *outage) started(j *job, first *line) {
	o.struckTurn = first.head().read().tries.Strikes == 0
	if o.open() {
		j.probe, o.probing = true, true
	}
}

// nextProbe takes the newest of the untried lines, which is the least like those that failed.
func (s *Scheduler) nextProbe(plan *Plan, st *stream) *line {
	switch o := &st.outage; {
	case o.probing:
		return nil
	case s.now.Before(o.probeAt):
		plan.wakeAt(o.probeAt)
		return nil
	case st.ready.last() == nil || o.struckTurn && st.struck.first() != nil:
		return st.struck.first()
	}
	return st.ready.last()
}

// probeWait is the wait after so many tries of a service that is unavailable.
func (s *Scheduler) probeWait(tries int, o Outcome) time.Duration {
	if o.Asked && o.Delay > 0 {
		return o.Delay
	}
	return s.policy.Probe.After(tries)
}

// strike has an event that found a service unavailable wait, at no cost in attempts.
func (s *Scheduler) strike(l *line, p *past, o Outcome) {
	out := &l.stream.outage
	// A key that stays unavailable while others succeed says nothing about the service.
	lone := p.tries.Strikes > 0 && (p.place == Parked || out.successes > p.successes)
	if o.asksAllToWait() {
		who := askerOf(l)
		if !lone || out.open() || s.othersAreThrottled(l.stream, who) {
			s.keepWait(l.stream, o)
		}
		l.stream.wait.lastAsker = who
		l.stream.wait.lastAskMattersUntil = s.now.Add(o.Delay).Add(o.Delay)
	}
	if !lone && !out.open() && !slices.Contains(out.witnesses, l) {
		out.witnesses = append(out.witnesses, l)
		if len(out.witnesses) >= outageKeys {
			out.since = s.now
			out.probes = 1
			out.probeAt = s.now.Add(s.probeWait(1, o))
		}
	}
	if out.open() {
		out.err = o.Error
	}
	if p.tries.Strikes == 0 {
		p.successes = out.successes
	}
	if p.troubled.IsZero() {
		p.troubled = s.now
	}
	p.tries.Strikes++
	p.tries.Running, p.tries.Error, p.tries.Due, p.asked = "", o.Error, s.now.Add(s.probeWait(p.tries.Strikes, o)), o.Asked

	// A letter cannot be parked, and must not keep its key's live events waiting for ever.
	if p.place == Parked || p.place == Dead && !out.open() && s.waitsTooLong(l.stream, p) {
		p.next, p.noting, p.last, p.notBefore = SaveTries, p.tries, p.place == Dead, time.Time{}
	}
}

// watchOutage ends an outage at a handler's success, and otherwise sets the next probe.
func (s *Scheduler) watchOutage(j *job, outcomes []Outcome) {
	st, out := j.stream, &j.stream.outage
	if j.probe {
		out.probing = false
	}
	s.keepBatchWait(st, outcomes)
	if slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Kind == Done }) {
		wasOpen := out.open()
		*out = outage{successes: out.successes + 1, probing: out.probing, struckTurn: out.struckTurn}
		if wasOpen {
			s.refile(st, func(l *line) {
				if p := l.head().past; p != nil && p.tries.Strikes > 0 && !p.asked {
					p.tries.Due = s.now
				}
			})
		}
		return
	}
	// A duplicate never reached the service, so the next probe may go at once.
	if o := outcomes[0]; j.probe && out.open() && o.Kind.blames() && o.Kind != Busy {
		out.probes++
		o.Asked = o.Asked && o.Kind == Unavailable
		out.probeAt = s.now.Add(s.probeWait(out.probes, o))
	}
}

// servers paces all jobs while the kit's own database or Redis is out.
type servers struct {
	retryAt  time.Time
	failures int
	// generation rises with each wait, so that the jobs which failed together count once.
	generation int
}

func (v *servers) observe(now time.Time, j *job, outcomes []Outcome) {
	switch {
	case slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Kind == Outage }):
		if j.generation == v.generation {
			v.generation, v.failures = v.generation+1, v.failures+1
			v.retryAt = now.Add(wire.ServerBackoff.After(v.failures))
		}
	case slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Kind.Finishes() }):
		v.failures = 0
	}
}
