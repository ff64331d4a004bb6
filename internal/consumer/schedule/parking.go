package schedule

import "time"

const (
	// What one job parks, and one load brings back.
	setEvents, setBytes = 1000, 2 << 20
	loadKeys            = 64
	// loadPeriod is how soon an operator's retry is noticed.
	loadPeriod = time.Second
	// recheck is how often a key that cannot be parked asks whether it still has to wait.
	recheck = 2 * time.Second
)

// parking is one stream's traffic to Postgres and back.
type parking struct {
	// events and bytes are the group's at the last count, with this replica's changes since.
	events, bytes int64
	// loaded has the lines with stored events.
	loaded map[*line]bool

	// moving means that a Park or a Load is under way. They take turns, so that a load sees all that
	// its key has parked, and a busy key gets back to the stream.
	moving, parksNext bool
	nextLoad          time.Time
	thorough          bool
}

func (p *parking) add(events, bytes int) {
	p.events, p.bytes = p.events+int64(events), p.bytes+int64(bytes)
}

func (p *parking) loadAt(t time.Time) {
	if !t.IsZero() && t.Before(p.nextLoad) {
		p.nextLoad = t
	}
}

func (p *parking) loadSoon(now time.Time, thorough bool) {
	p.loadAt(now)
	p.thorough = p.thorough || thorough
}

func (s *Scheduler) parkingFull(st *stream) bool {
	return st.parking.events >= s.policy.ParkedEvents || st.parking.bytes >= s.policy.ParkedBytes
}

func (s *Scheduler) mayPark(st *stream) bool { return s.policy.CanPark && !s.parkingFull(st) }

// waitsTooLong reports whether an event would pin its stream. In an outage the whole stream waits anyway.
func (s *Scheduler) waitsTooLong(st *stream, p *past) bool {
	from := p.troubled
	if from.IsZero() {
		from = s.now
	}
	return !p.tries.Due.IsZero() && p.tries.Due.Sub(from) > s.policy.ParkAfter && (p.tries.Strikes == 0 || !st.outage.open())
}

func (in Counted) apply(s *Scheduler) {
	st := s.streams[in.Stream]
	couldPark := s.mayPark(st)
	st.parking.events, st.parking.bytes = in.Events, in.Bytes
	if s.mayPark(st) != couldPark {
		s.refile(st, func(*line) {})
	}
}

func (in Loaded) apply(s *Scheduler) {
	p := &s.streams[in.Stream].parking
	if p.moving = false; len(in.Events) > 0 {
		p.loadAt(s.now)
	}
	Arrived(in.Events).apply(s)
}

func (s *Scheduler) planParking(plan *Plan, st *stream) {
	p := &st.parking
	if p.moving {
		return
	}
	if st.toPark.first() != nil && !s.mayPark(st) {
		s.refile(st, func(*line) {}) // it has filled up
	}
	keys := max(loadKeys, 2*s.policy.Workers)
	hasRoom := len(p.loaded) <= keys/2 && !s.overBudget(st) || len(p.loaded) <= 4*keys && s.starved(st)
	mayLoad := st.open > 0 && !st.paused && hasRoom
	loadDue := mayLoad && !s.now.Before(p.nextLoad)
	switch {
	case st.toPark.first() != nil && (p.parksNext || !loadDue):
		p.moving, p.parksNext = true, false
		plan.Jobs = append(plan.Jobs, s.park(st))
	case loadDue:
		plan.Loads = append(plan.Loads, s.load(st, keys))
		p.moving, p.parksNext, p.thorough, p.nextLoad = true, true, false, s.now.Add(loadPeriod)
	case mayLoad:
		plan.wakeAt(p.nextLoad)
	}
}

func (s *Scheduler) park(st *stream) Job {
	j, next := s.begin(Park, st)
	bytes := 0
	room := func() bool { return len(next.Events) < setEvents && bytes < setBytes }
	for l := st.toPark.first(); l != nil && room(); l = st.toPark.first() {
		starts := s.waitsTooLong(st, l.head().read())
		for l.out < len(l.live) && room() {
			e := s.take(j, &next, l)
			if bytes += e.Fields.Size(); l.out > 1 || !starts {
				e.Tries.Due = time.Time{}
			}
		}
	}
	return next
}

func (s *Scheduler) load(st *stream, keys int) Load {
	load := Load{Stream: st.index, Keys: keys, Events: max(setEvents, 2*s.policy.Batch), Bytes: setBytes, Thorough: st.parking.thorough}
	for l := range st.parking.loaded {
		last := ""
		for _, it := range l.stored {
			if row := it.past.row; it.past.place == Dead {
				load.SkipLetters = append(load.SkipLetters, row.ID)
			} else if row.KeyID != last {
				load.SkipKeys, last = append(load.SkipKeys, row.KeyID), row.KeyID
			}
		}
	}
	return load
}
