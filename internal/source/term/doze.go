package term

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/support/pause"
)

// A relay that shares its process with hundreds of others dozes while its database is idle. It does all that it does
// when awake, but far less often. Each of its activities also gets a slot of its own in the second, so that they never
// overlap, and one connection serves them all.

// dozeAfter is how long a database must be idle before its relay dozes.
const dozeAfter = 10 * time.Second

// An activity is something that a term does periodically.
type activity struct {
	// slot is its tenth of the second.
	slot int
	// period is how often it runs while the relay dozes. It is a whole number of seconds.
	period time.Duration
}

var (
	lookingForWork = activity{slot: 0, period: time.Second}
	renewingLease  = activity{slot: 2, period: DozingLease / 3}
	keepingUp      = activity{slot: 4, period: 5 * time.Second}
	pingingRedis   = activity{slot: 4, period: 5 * time.Second}
	watchingMemory = activity{slot: 4, period: time.Minute}
	promoting      = activity{slot: 5, period: time.Minute} // lookingForWork notices the events that fall due
	settling       = activity{slot: 6, period: time.Minute}
	cleaningUp     = activity{slot: 7, period: time.Minute}
	standingBy     = activity{slot: 0, period: 2 * time.Second} // It does nothing else meanwhile.
	doingChore     = activity{slot: 8, period: 30 * time.Second}
)

// DozingLease is the Timings.RelayLease that a relay must have in order to doze.
const DozingLease = 6 * time.Second

// A dozer knows whether a relay dozes. It outlasts the relay's terms.
type dozer struct {
	// mayDoze is false for a relay that always stays awake.
	mayDoze bool
	// origin is when this relay's slot 0 was. It is random, which spreads the work of many relays over time.
	origin time.Time

	mu sync.Mutex
	// awakeUntil is when the relay begins to doze, unless it is stirred before. A new relay dozes at once.
	awakeUntil time.Time
	// woken is closed, and replaced, when the relay wakes.
	woken chan struct{}
}

func newDozer(mayDoze bool) *dozer {
	offset := rand.N(time.Minute) //nolint:gosec // It is no secret.
	return &dozer{mayDoze: mayDoze, origin: time.Now().Add(-offset), woken: make(chan struct{})}
}

// state reports whether the relay dozes, and returns a channel that is closed when it next wakes.
func (d *dozer) state() (isDozing bool, woken <-chan struct{}) {
	if !d.mayDoze {
		return false, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Now().After(d.awakeUntil), d.woken
}

func (d *dozer) isDozing() bool {
	isDozing, _ := d.state()
	return isDozing
}

// stir says that there is work. It wakes the relay, and keeps it awake for dozeAfter.
func (d *dozer) stir() {
	if !d.mayDoze {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if now.After(d.awakeUntil) {
		close(d.woken)
		d.woken = make(chan struct{})
	}
	d.awakeUntil = now.Add(dozeAfter)
}

// rest waits until an activity is to run again, and reports whether ctx is still live. If the relay is awake, that is
// the usual wait. If it dozes, it is until the activity's slot comes round, or the relay wakes.
func (d *dozer) rest(ctx context.Context, a activity, usual time.Duration) bool {
	isDozing, woken := d.state()
	if !isDozing {
		return pause.For(ctx, usual)
	}
	select {
	case <-ctx.Done():
	case <-woken:
	case <-time.After(a.untilSlot(time.Since(d.origin))):
	}
	return ctx.Err() == nil
}

// restFor returns rest in the form that a pause.Retrier takes.
func (d *dozer) restFor(a activity) pause.Rest {
	return func(ctx context.Context, usual time.Duration) bool { return d.rest(ctx, a, usual) }
}

// untilSlot is how long it is until the activity's next slot, at a time since the origin. It is never 0.
func (a activity) untilSlot(sinceOrigin time.Duration) time.Duration {
	const slotLength = time.Second / 10
	sinceSlot := (sinceOrigin + a.period - time.Duration(a.slot)*slotLength) % a.period
	return a.period - sinceSlot
}
