package replica

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// A loop is one Run. Only its goroutine touches the fields, and those of its streams and tenures.
type loop struct {
	*Replica
	// Redis is the replica's, in the namespace of this run.
	Redis     *redisrun.Runner
	scheduler *schedule.Scheduler
	guard     *handler.Guard
	member    group.Member

	// running ends when the replica is to stop, and talking a second after its last handler has.
	running, talking context.Context
	stopping         bool
	now, wake        time.Time
	results          chan result
	// away counts the operations whose results have yet to arrive.
	away int

	streams    []*stream
	tenures    []*tenure
	bySource   map[schedule.Ownership]*tenure
	lastSource schedule.Ownership
	// jobs has those that are in a handler.
	jobs map[int]*job

	sharing sharing
	reading reading
	health  health
	pacing  *pause.Outage
}

// A stream is what the loop knows of one.
type stream struct {
	*execute.Executor
	index   int
	roster  group.Roster
	control wire.Control
	// look has pages looked up whole, while they turn out to be known or waiting.
	look bool

	acquiring bool
	check     check
	condition schedule.Condition

	taking, loading, checking *pause.Outage
}

// A result is what an operation brings back.
type result interface{ arrive(*loop) }

// start runs an operation, which must touch nothing that the loop changes.
func (l *loop) start(operation func() result) {
	l.away++
	go func() { l.results <- operation() }()
}

func (l *loop) tell(input schedule.Input) { l.scheduler.Step(l.now, input) }

// due reports whether the time has come. If not, the loop wakes when it does.
func (l *loop) due(t time.Time) bool {
	if t.After(l.now) && t.Before(l.wake) {
		l.wake = t
	}
	return !t.After(l.now)
}

func (l *loop) run() {
	working, finished := context.WithCancel(context.WithoutCancel(l.running))
	defer finished()
	talking, hangUp := pause.Outlive(working, time.Second)
	defer hangUp()
	l.talking = talking
	timer := time.NewTimer(0)
	defer timer.Stop()

	for stop := l.running.Done(); ; {
		l.now = time.Now()
		l.wake = l.now.Add(time.Second)
		l.checkHealth()
		l.share()
		l.watchTenures()
		l.carryOut(l.scheduler.Plan(l.now))
		l.release()
		l.read()
		if l.stopping && len(l.jobs) == 0 {
			if finished(); len(l.tenures) == 0 && l.away == 0 {
				return
			}
		}

		timer.Reset(l.wake.Sub(l.now))
		select {
		case r := <-l.results:
			l.receive(r)
			for range len(l.results) {
				l.receive(<-l.results)
			}
		case <-timer.C:
		case <-stop:
			stop = nil
		}
		l.stopping = l.running.Err() != nil
	}
}

func (l *loop) receive(r result) {
	l.now, l.away = time.Now(), l.away-1
	r.arrive(l)
}
