package replica

import (
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/support/pause"
)

const (
	// mostWaiters limits the connections that block in Redis. Shards beyond their reach are polled.
	mostWaiters = 4
	pollPeriod  = 50 * time.Millisecond
)

// watch waits for entries on the shards that had none. One that is being polled does not count as
// watched, so that the next free waiter takes it over.
func (l *loop) watch() {
	var idle []*tenure
	for _, t := range l.tenures {
		if t.state == open && t.exhausted != "" && !t.watched {
			idle = append(idle, t)
		}
	}
	for r := &l.reading; len(idle) > 0 && (r.waiters < mostWaiters || !r.polling); {
		n, blocks := len(idle), r.waiters < mostWaiters
		if blocks {
			n, r.waiters = min(n, group.WaitsAtOnce(l.Redis)), r.waiters+1
		} else {
			r.polling = true
		}
		l.startWatch(idle[:n], blocks)
		idle = idle[n:]
	}
}

func (l *loop) startWatch(tenures []*tenure, blocks bool) {
	watches := make([]group.Watch, len(tenures))
	for i, t := range tenures {
		t.watched, watches[i] = blocks, group.Watch{Key: t.session.Key(), After: t.exhausted}
	}
	l.start(func() result {
		if blocks {
			if keys, err := group.Wait(l.running, l.Redis, watches); err == nil {
				return woken{tenures, keys, blocks}
			}
		}
		pause.For(l.running, pollPeriod)
		return woken{tenures, group.Poll(l.running, l.Redis, watches), blocks}
	})
}

type woken struct {
	tenures []*tenure
	keys    map[string]bool
	blocked bool
}

func (r woken) arrive(l *loop) {
	if r.blocked {
		l.reading.waiters--
	} else {
		l.reading.polling = false
	}
	for _, t := range r.tenures {
		if t.watched = t.watched && !r.blocked; r.keys[t.session.Key()] {
			t.exhausted = ""
		}
	}
}
