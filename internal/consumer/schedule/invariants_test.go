package schedule

import (
	"fmt"
	"slices"
)

// check holds the scheduler's counters against what it holds, and finds each line's one place.
func (s *Scheduler) check() error {
	inJobs := map[*line]int{}
	for _, j := range s.jobs {
		for _, l := range j.lines {
			inJobs[l]++
		}
	}
	if s.handling > s.policy.Workers || s.handling+s.storing != len(s.jobs) {
		return fmt.Errorf("%d jobs count as %d in handlers and %d others", len(s.jobs), s.handling, s.storing)
	}
	bySource, byQueue := map[*source]int{}, map[*queue]int{}
	queues := []*queue{&s.chores}
	for _, st := range s.streams {
		events, bytes := 0, 0
		for e := st.lines.Front(); e != nil; e = e.Next() {
			l, places := lineOf(e), inJobs[lineOf(e)]
			if l.queue != nil {
				places, byQueue[l.queue] = places+1, byQueue[l.queue]+l.len()
			}
			if slices.Contains(s.sleepers, l) {
				places++
			}
			if places != 1 || l.len() == 0 {
				return fmt.Errorf("key %q has %d events, and is in %d places", l.key, l.len(), places)
			}
			for _, it := range slices.Concat(l.stored, l.live) {
				events, bytes, bySource[it.source] = events+1, bytes+it.fields.Size(), bySource[it.source]+1
			}
		}
		if events != st.events || bytes != st.bytes {
			return fmt.Errorf("%d events of %d bytes count as %d of %d", events, bytes, st.events, st.bytes)
		}
		queues = append(queues, &st.ready, &st.struck, &st.toPark)
	}
	for _, q := range queues {
		if q.events != byQueue[q] {
			return fmt.Errorf("a queue's %d events count as %d", byQueue[q], q.events)
		}
	}
	for _, src := range s.sources {
		if src.events != bySource[src] {
			return fmt.Errorf("the %d events of source %d count as %d", bySource[src], src.id, src.events)
		}
	}
	return nil
}
