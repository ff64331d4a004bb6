package replica

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/record"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// farewellTime is how long a stopping replica may still talk to its servers after its last handler has returned.
const farewellTime = time.Second

// A loop is one replica at work in one namespace. It asks core for a plan, starts each part of the plan as an
// operation in a goroutine of its own, and gives the results back to core. It decides nothing, and it never waits
// for a server.
type loop struct {
	// Operations may use these fields, which do not change while the loop runs.
	config    *Replica
	redis     *redisrun.Runner
	member    group.Member
	guard     *handler.Guard
	executors []*execute.Executor       // by stream
	keepers   map[string]*record.Keeper // by the name of the stream
	databases []*store.Postgres         // the executors' stores; empty if the replica has no database
	results   chan result
	// runCtx ends when the replica is to stop. It is for operations that a stop makes needless.
	runCtx context.Context
	// ioCtx ends farewellTime after the last handler of a stopping replica has returned. It is for operations that
	// a clean stop needs: finishing jobs, acknowledging, releasing and leaving.
	ioCtx context.Context

	// lastOwnership numbers the sessions, from 1.
	lastOwnership atomic.Int64

	// Only the loop's goroutine may use the rest.
	core *schedule.Replica
	// inFlight counts the operations whose results have yet to arrive.
	inFlight int
	// abandoned is the number of abandoned handlers that core was last told of.
	abandoned int
	// sessions has the Redis session behind each ownership that core knows.
	sessions map[schedule.Ownership]*group.Session
	// unexamined has the entries of the last round, until the next plan has been started.
	unexamined map[schedule.Ownership][]group.Entry
	// handlers has the jobs that are in a handler, by id.
	handlers map[int]runningHandler
	// offers has the handover of each job that has offered its worker since the last plan, by the job's id.
	offers map[int]*store.Handover
	// censuses has the latest of each stream.
	censuses []group.Census
	retriers map[activity]*pause.Retrier
}

// A result is what an operation brings back.
type result struct {
	// input is for core. It is nil if core needs no answer.
	input schedule.ReplicaInput
	// record, unless nil, updates the loop's own fields. It runs in the loop's goroutine.
	record func()
	// isInterim means that the operation goes on, and will bring back another result.
	isInterim bool
}

// run returns when runCtx has ended, the shards are released and every operation has returned.
func (l *loop) run() {
	handlersCtx, handlersEnded := context.WithCancel(context.WithoutCancel(l.runCtx))
	defer handlersEnded()
	ioCtx, cancelIO := pause.Outlive(handlersCtx, farewellTime)
	defer cancelIO()
	l.ioCtx = ioCtx

	timer := time.NewTimer(0)
	defer timer.Stop()
	stop := l.runCtx.Done()
	for {
		now := time.Now()
		l.passOnStop(now)
		l.passOnAbandoned(now)
		plan := l.core.Plan(now)
		l.carryOut(&plan)
		if plan.HandlersEnded {
			handlersEnded()
		}
		if plan.Finished && l.inFlight == 0 {
			return
		}

		timer.Reset(plan.Wake.Sub(now))
		select {
		case first := <-l.results:
			l.receive(first)
			// Results that are ready share one plan, which makes for larger jobs and rounds.
			for range len(l.results) {
				l.receive(<-l.results)
			}
		case request := <-l.config.requests:
			request(l)
		case <-timer.C:
		case <-stop:
			stop = nil // or it would be ready for ever
		}
	}
}

func (l *loop) carryOut(plan *schedule.ReplicaPlan) {
	for _, notice := range plan.Notices {
		l.logNotice(notice)
	}
	l.config.setTrouble(plan.Trouble)

	for _, check := range plan.Checks {
		l.startCheck(check)
	}
	for _, stream := range plan.Censuses {
		l.startPublishingCensus(stream)
	}
	if plan.Report != nil {
		l.startReport(*plan.Report)
	}

	if plan.Heartbeat {
		l.startHeartbeat()
	}
	if plan.Leave {
		l.startLeave()
	}
	for _, comparison := range plan.Comparisons {
		l.startComparison(comparison)
	}
	for _, claim := range plan.Claims {
		l.startClaim(claim)
	}
	if len(plan.Releases) > 0 {
		l.startRelease(plan.Releases)
	}

	for _, ownership := range plan.Interrupts {
		l.interruptHandlers(ownership)
	}
	for _, job := range plan.Jobs {
		l.startJob(job)
	}
	l.declineOffers()
	for _, load := range plan.Loads {
		l.startLoad(load)
	}
	if plan.Permits > 0 {
		l.startReserve(plan.Permits)
	}
	if plan.Checkpoint != nil {
		l.startCheckpoint(*plan.Checkpoint)
	}

	for _, examination := range plan.Examinations {
		l.startExamination(examination)
	}
	clear(l.unexamined)
	for _, watch := range plan.Watches {
		l.startWatch(watch)
	}
	if len(plan.Round) > 0 {
		l.startRound(plan.Round)
	}
}

// start runs an operation in a goroutine of its own.
func (l *loop) start(operation func() result) {
	l.inFlight++
	go func() { l.results <- operation() }()
}

func (l *loop) receive(r result) {
	if !r.isInterim {
		l.inFlight--
	}
	if r.record != nil {
		r.record()
	}
	if r.input == nil {
		return
	}
	now := time.Now()
	// A stop may have cut this operation short, so core has to hear of the stop before it sees the result.
	l.passOnStop(now)
	l.core.Step(now, r.input)
}

func (l *loop) passOnStop(now time.Time) {
	if l.runCtx.Err() != nil {
		l.core.Step(now, schedule.StopRequested{})
	}
}

func (l *loop) passOnAbandoned(now time.Time) {
	abandoned := l.guard.Abandoned()
	if abandoned != l.abandoned {
		l.abandoned = abandoned
		l.core.Step(now, schedule.AbandonedCounted{Handlers: abandoned})
	}
}

// groupName names the replica's group of one of its streams.
func (l *loop) groupName(stream int) group.Name {
	return group.Name{Stream: l.config.Streams[stream].Name, Group: l.config.Group}
}
