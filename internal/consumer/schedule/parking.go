package schedule

import (
	"slices"
	"time"
)

const (
	// transferEvents and transferBytes are roughly the most that one job parks, and that one load brings back.
	transferEvents = 1000
	transferBytes  = 2 << 20
	// minLoadKeys is how many keys a load asks for, unless there are workers for more.
	minLoadKeys = 64
	// maxLoadedKeys bounds the parked keys in memory, however many of them are troubled and wait for a worker.
	maxLoadedKeys = 2048
	// loadPeriod is the longest time between two loads, and so how soon an operator's retry is noticed.
	loadPeriod = time.Second
)

// parking is the state of one stream's transfers: Park jobs move entries to Postgres, and loads bring events back.
type parking struct {
	// events and bytes are what the group had parked at the last count, with this replica's changes since.
	events int64
	bytes  int64
	// loadedQueues has the queues that have parked events or dead letters in memory.
	loadedQueues map[*keyQueue]bool

	// inFlight means that a Park job or a load is under way. Only one runs at a time, so that a load sees all that its
	// key has parked, and a busy key can catch up and get back to the stream.
	inFlight bool
	// parkGoesNext makes them take turns when both are due.
	parkGoesNext bool

	nextLoadAt         time.Time
	nextLoadIsThorough bool
	// nextLoadReleases means that an outage has ended since the last load.
	nextLoadReleases bool
	// releaseWasPutOff means that the last load left such keys in Postgres, because earlier ones were still waiting.
	releaseWasPutOff bool
}

// countIn counts an event that has been parked.
func (p *parking) countIn(it *item) {
	p.events++
	p.bytes += int64(it.fields.Size())
}

// countOut counts a parked event that has been finished.
func (p *parking) countOut(it *item) {
	p.events--
	p.bytes -= int64(it.fields.Size())
}

// loadBy makes the next load due no later than t. It ignores the zero time.
func (p *parking) loadBy(t time.Time) {
	if !t.IsZero() && t.Before(p.nextLoadAt) {
		p.nextLoadAt = t
	}
}

// loadThoroughlyBy is like loadBy, and has that load look for keys that fell due long ago.
func (p *parking) loadThoroughlyBy(t time.Time) {
	p.loadBy(t)
	p.nextLoadIsThorough = true
}

// loadReleasedBy is like loadBy, and has that load bring keys whose outage has ended.
func (p *parking) loadReleasedBy(t time.Time) {
	p.loadBy(t)
	p.nextLoadReleases = true
}

func (s *Scheduler) parkingFull(st *stream) bool {
	return st.parking.events >= s.policy.ParkedEvents || st.parking.bytes >= s.policy.ParkedBytes
}

func (s *Scheduler) mayPark(st *stream) bool {
	return s.policy.CanPark && !s.parkingFull(st)
}

// waitsTooLong reports whether an event's next try comes too long after its first trouble. An entry that waits is not
// acknowledged, and so keeps its stream from being trimmed.
func (s *Scheduler) waitsTooLong(h *history) bool {
	if h.tries.Due.IsZero() {
		return false
	}
	from := h.firstTrouble
	if from.IsZero() {
		from = s.now
	}
	return h.tries.Due.Sub(from) > s.policy.ParkAfter
}

func (in Counted) apply(s *Scheduler) {
	st := s.streams[in.Stream]
	couldPark := s.mayPark(st)
	st.parking.events = in.Events
	st.parking.bytes = in.Bytes
	if s.mayPark(st) != couldPark {
		s.relistAll(st, nil)
	}
}

func (in Loaded) apply(s *Scheduler) {
	st := s.streams[in.Stream]
	st.parking.inFlight = false
	if slices.ContainsFunc(in.Events, func(e Event) bool { return e.LoadedAs != Probe }) {
		st.parking.loadBy(s.now) // There may be more.
	}
	Arrived(in.Events).apply(s)
	s.probeLoaded(st, in.Events)
}

// planParking plans a Park job or a load for the stream, if either is due and neither is under way.
func (s *Scheduler) planParking(plan *Plan, st *stream) {
	p := &st.parking
	if p.inFlight {
		return
	}
	if !st.toPark.isEmpty() && !s.mayPark(st) {
		// Parking has filled up since these queues were enlisted. They must wait in memory instead.
		s.relistAll(st, nil)
	}

	isWorking := st.openShards > 0 && !st.paused
	mayLoad := isWorking && s.hasRoomToLoad(st)
	if p.releaseWasPutOff && s.hasRoomToRelease(st) {
		p.loadBy(s.now)
	}
	loadIsDue := (mayLoad && !s.now.Before(p.nextLoadAt)) || (isWorking && st.probing.toLoad != nil)
	parkIsDue := !st.toPark.isEmpty()
	switch {
	case parkIsDue && (p.parkGoesNext || !loadIsDue):
		plan.Jobs = append(plan.Jobs, s.beginParkJob(st))
	case loadIsDue:
		plan.Loads = append(plan.Loads, s.beginLoad(st))
	case mayLoad:
		plan.wakeBy(p.nextLoadAt)
	}
}

func (s *Scheduler) keysPerLoad() int {
	return max(minLoadKeys, 2*s.policy.Workers)
}

// hasRoomToLoad reports whether the keys that were loaded before have mostly been finished. If they are stuck and a
// worker is idle, there is room for a few loads more.
func (s *Scheduler) hasRoomToLoad(st *stream) bool {
	if len(st.parking.loadedQueues) >= max(maxLoadedKeys, 4*s.keysPerLoad()) {
		return false
	}
	if s.overBudget(st) && st.troubledKeys() > 0 {
		return false // A worker may be idle, but only because those are kept to their share.
	}
	// Retries may wait long for their share of the workers. They must not keep the healthy keys in Postgres.
	loadedKeys := len(st.parking.loadedQueues) - st.retries.len()
	if loadedKeys <= s.keysPerLoad()/2 && !s.overBudget(st) {
		return true
	}
	return loadedKeys <= 4*s.keysPerLoad() && s.starved(st)
}

// hasRoomToRelease reports whether the released keys of the last load have all been started. Those of the next load are
// older, and would go before them.
func (s *Scheduler) hasRoomToRelease(st *stream) bool {
	next := st.released.first()
	return next == nil || !isParked(next.head())
}

// beginParkJob makes a job of as many of the entries that are to be parked as fit.
func (s *Scheduler) beginParkJob(st *stream) Job {
	st.parking.inFlight = true
	st.parking.parkGoesNext = false

	running, job := s.beginJob(Park, st)
	bytes := 0
	hasRoom := func() bool { return len(job.Events) < transferEvents && bytes < transferBytes }
	for !st.toPark.isEmpty() && hasRoom() {
		q := st.toPark.first()
		head := q.head().readHistory()
		headStartsWait := s.waitsTooLong(head) || head.awaitsOutage()
		for i := 0; i < len(q.entries) && hasRoom(); i++ {
			event := s.takeEvent(running, q)
			// A due time starts the key's wait. An entry without one is parked only if its key waits already.
			if i == 0 && headStartsWait {
				event.Tries.Due = s.dueInPostgres(event.Tries)
			} else {
				event.Tries.Due = time.Time{}
			}
			job.Events = append(job.Events, event)
			bytes += event.Fields.Size()
		}
	}
	return job
}

// beginLoad makes a request for the parked events and dead letters that are due and not in memory.
func (s *Scheduler) beginLoad(st *stream) Load {
	p := &st.parking
	load := Load{
		Stream:       st.index,
		Keys:         s.keysPerLoad(),
		Events:       max(transferEvents, 2*s.policy.Batch),
		Bytes:        transferBytes,
		Thorough:     p.nextLoadIsThorough,
		Release:      p.nextLoadReleases || s.hasRoomToRelease(st),
		Probe:        st.probing.toLoad,
		WantsFailing: p.nextLoadIsThorough || st.knowsOfFailingKeys(),
	}
	for _, t := range st.inOutage {
		load.Outages = append(load.Outages, TypeOutage{Type: t.name, StopsUntried: t.outage.stopsUntried})
	}
	for q := range p.loadedQueues {
		previousKeyID := ""
		for _, it := range q.loaded {
			row := it.history.row
			switch {
			case it.history.place == Dead:
				load.SkipLetters = append(load.SkipLetters, row.ID)
			case row.KeyID != previousKeyID:
				load.SkipKeys = append(load.SkipKeys, row.KeyID)
				previousKeyID = row.KeyID
			}
		}
	}

	p.inFlight = true
	p.parkGoesNext = true
	p.nextLoadAt = s.now.Add(loadPeriod)
	p.nextLoadIsThorough = false
	p.nextLoadReleases = false
	p.releaseWasPutOff = !load.Release
	st.probing.loading = st.probing.toLoad
	st.probing.toLoad = nil
	return load
}
