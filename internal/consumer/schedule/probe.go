package schedule

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A probe is one try of one event that waits for an outage. It uses no attempt. A stream starts about one in each
// probe period, for each of its types in turn, and does not wait for the last to end.

// quickProbes is how many probes come sooner, at intervals that double up to the period, when an outage first stops
// untried events. If a few bad events only looked like an outage, the others then lose milliseconds.
const quickProbes = 6

// outageProbing is one outage's part in the probing of its stream.
type outageProbing struct {
	// lastAt is when its last probe was chosen, or else when the outage was noticed.
	lastAt time.Time
	count  int
	// isUrgent means that the next probe need not wait for its turn.
	isUrgent bool
	// loadedLast makes memory and Postgres take turns when both have only keys that were tried.
	loadedLast bool
	// hasParkedSince means that a key has been parked to wait since the last probe was chosen. Its load may have missed that.
	hasParkedSince bool
}

// streamProbing paces the probes of one stream.
type streamProbing struct {
	// chosen has the queues whose oldest event is to be tried as a probe.
	chosen worklist
	// toLoad, unless nil, is the probe that the next load is to bring. loading is the one of the load in flight.
	toLoad  *ProbeLoad
	loading *ProbeLoad

	running int
	lastAt  time.Time
	// lastTook is how long the last probe ran.
	lastTook time.Duration
}

func (s *Scheduler) probePeriod() time.Duration {
	return s.policy.Probe.First
}

// planOutages moves the entries of outages that have lasted to Postgres, and chooses the stream's next probe.
func (s *Scheduler) planOutages(plan *Plan, st *stream) {
	if st.openShards == 0 && st.events == 0 {
		s.forgetOutages(st)
		return
	}
	for _, t := range st.inOutage {
		o := t.outage
		parkAt := o.noticedAt.Add(s.policy.ParkAfter)
		switch {
		case o.parks:
		case s.now.Before(parkAt):
			plan.wakeBy(parkAt)
		default:
			o.parks = true
			s.relistWaiting(o)
		}
	}

	for s.mayChooseProbe(st) {
		t := s.nextToProbe(st)
		if s.now.Before(s.nextProbeAt(st, t.outage)) {
			return
		}
		s.chooseProbe(st, t)
	}
}

// wakeForProbe sets the plan to wake for the stream's next probe. It does so once the plan has started the last one.
func (s *Scheduler) wakeForProbe(plan *Plan, st *stream) {
	if s.mayChooseProbe(st) {
		plan.wakeBy(s.nextProbeAt(st, s.nextToProbe(st).outage))
	}
}

// nextToProbe returns the type whose probe is due first. Among equals, that is the one that has waited longest.
func (s *Scheduler) nextToProbe(st *stream) *eventType {
	return slices.MinFunc(st.inOutage, func(a, b *eventType) int {
		return cmp.Or(
			s.nextProbeAt(st, a.outage).Compare(s.nextProbeAt(st, b.outage)),
			a.outage.probing.lastAt.Compare(b.outage.probing.lastAt),
		)
	})
}

// mayChooseProbe reports whether the stream needs probes, has started the last one, and has a worker to spare.
func (s *Scheduler) mayChooseProbe(st *stream) bool {
	p := &st.probing
	if len(st.inOutage) == 0 || st.paused {
		return false
	}
	hasOneToStart := !p.chosen.isEmpty() || p.toLoad != nil || p.loading != nil
	return !hasOneToStart && p.running < s.maxProbes(st)
}

// maxProbes keeps probes that fail slowly from taking the workers of the types that flow.
func (s *Scheduler) maxProbes(st *stream) int {
	if st.ready.isEmpty() {
		return max(s.policy.Workers*3/4, 1)
	}
	return max(s.policy.Workers/troubledShare, 1)
}

// nextProbeAt returns when the outage is next to be probed.
func (s *Scheduler) nextProbeAt(st *stream, o *outage) time.Time {
	if o.probing.isUrgent {
		return s.now
	}
	if o.probing.count < quickProbes && !o.untried.isEmpty() {
		return o.probing.lastAt.Add(s.probePeriod() >> (quickProbes - o.probing.count))
	}
	// Slow probes are spread out. Otherwise they would fill their workers at once, and leave a long gap after that.
	interval := max(s.probePeriod(), st.probing.lastTook/time.Duration(s.maxProbes(st)))
	if st.probing.lastAt.After(o.noticedAt) {
		return st.probing.lastAt.Add(interval)
	}
	return o.noticedAt.Add(interval)
}

// chooseProbe picks the key with which to probe the type's outage, or asks the next load for one.
//
// A key that has not been tried says most. The newest such key takes turns with a random one, so that the backlog of
// one broken tenant cannot hide a healthy key, whether that came after it or before.
func (s *Scheduler) chooseProbe(st *stream, t *eventType) {
	o := t.outage
	wantsNewest := o.probing.count%2 == 0
	asksPostgres := o.mayHaveParked && (o.tried.isEmpty() || (o.parks && !o.probing.loadedLast))
	o.probing = outageProbing{lastAt: s.now, count: o.probing.count + 1}
	st.probing.lastAt = s.now

	switch {
	case !o.untried.isEmpty() && wantsNewest:
		s.probeWith(o.untried.last())
	case !o.untried.isEmpty():
		s.probeWith(o.untried.at(scatter(s.lastJobID, o.untried.len())))
	case asksPostgres:
		o.probing.loadedLast = true
		st.probing.toLoad = &ProbeLoad{Type: t.name, Newest: wantsNewest}
	case !o.tried.isEmpty():
		s.probeWith(o.tried.first())
	case s.now.After(o.keptUntil) && !s.mayGetWaiters(st):
		// Its events were discarded or erased, or their shard has gone. Nothing is left that could end it.
		s.endOutage(st, t)
	}
}

// scatter stands in for a random number below n. It spreads consecutive counts evenly.
func scatter(count, n int) int {
	_, fraction := math.Modf(float64(count) * math.Phi)
	return int(fraction * float64(n))
}

// mayGetWaiters reports whether an event of the stream may be on its way to wait for an outage.
func (s *Scheduler) mayGetWaiters(st *stream) bool {
	return st.probing.running > 0 || !st.toPark.isEmpty() || !s.toWrite.isEmpty() || s.writeJobs > 0
}

func (s *Scheduler) probeWith(q *keyQueue) {
	q.head().editHistory().isProbe = true
	s.relist(q)
}

// probeLoaded takes in what a load has found, if it was asked for a probe.
func (s *Scheduler) probeLoaded(st *stream, events []Event) {
	asked := st.probing.loading
	st.probing.loading = nil
	if asked == nil || slices.ContainsFunc(events, func(e Event) bool { return e.LoadedAs == Probe }) {
		return
	}
	if o := st.findType(asked.Type).outage; o != nil {
		o.mayHaveParked = o.probing.hasParkedSince
		o.probing.isUrgent = !o.tried.isEmpty() // The turn goes to a key in memory.
	}
}

// probeEnded takes in the end of a probe's job.
func (s *Scheduler) probeEnded(job *runningJob, outcome Outcome) {
	st := job.stream
	st.probing.running--
	reachedService := outcome.Kind == Done || outcome.Kind.mayBeEventsFault()
	if reachedService {
		st.probing.lastTook = s.now.Sub(job.began)
		return
	}
	// A duplicate, for example, has shown nothing. The next probe may then go at once.
	if t := st.findType(job.firstType); t != nil && t.outage != nil {
		t.outage.probing.isUrgent = true
	}
}
