package term

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// loop gives the table one input at a time, and carries out all that follows from it. So the main path, the lanes that
// are behind and the upkeep take turns. Each turn is bounded, so none starves the others.
func (t *term) loop(ctx context.Context, retrier *pause.Retrier) error {
	idle, err := t.carryOutPlans(ctx)
	if err != nil {
		return err
	}

	for {
		input := t.waitForInput(ctx, idle)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		t.table.Step(time.Now(), input)
		idle, err = t.carryOutPlans(ctx)
		if err != nil {
			return err
		}

		// The relay counts as well only after a poll and a tick. Otherwise a term that always fails at its first events
		// would look well each time it starts.
		_, wasTick := input.(lane.Tick)
		if wasTick && t.poller.hasPolled.Load() {
			retrier.Over()
			t.setTrouble(nil)
		}
	}
}

// waitForInput returns the next input that the idle table takes, or nil once ctx has ended.
func (t *term) waitForInput(ctx context.Context, idle lane.Plan) lane.Input {
	// A nil channel is never ready.
	var pages <-chan lane.Page
	if idle.TakesPages {
		pages = t.poller.pages
	}
	var catchUp <-chan time.Time
	if !idle.CatchUpAt.IsZero() {
		catchUp = time.After(time.Until(idle.CatchUpAt))
	}

	select {
	case <-ctx.Done():
		return nil
	case page := <-pages:
		return page
	case <-catchUp:
		return lane.CatchUp{}
	case done := <-t.reader.results:
		return done
	case tick := <-t.ticks:
		return tick
	}
}

// tick paces the table's upkeep. Each wait begins when the loop has taken the last tick.
func (t *term) tick(ctx context.Context) {
	for t.dozer.rest(ctx, keepingUp, pause.OnBeat(t.Timings.UpkeepTick)) {
		select {
		case t.ticks <- lane.Tick{}:
		case <-ctx.Done():
		}
	}
}

// carryOutPlans does what the table asks until it is idle, and returns its last plan.
func (t *term) carryOutPlans(ctx context.Context) (lane.Plan, error) {
	for {
		t.tellMemory()
		plan := t.table.Plan(time.Now())
		t.report(plan)
		if plan.Read != nil {
			t.dozer.stir()
			t.reader.requests <- *plan.Read
		}
		if plan.Err != nil || plan.Call == nil {
			return plan, plan.Err
		}

		reply := t.call(ctx, plan.Call)
		if ctx.Err() != nil && !outlivesTerm(plan.Call) {
			// The reply's errors are no lane's fault, so the table must not hear of them. The markers will tell the
			// next relay what the call has done.
			return lane.Plan{}, ctx.Err()
		}
		t.table.Step(time.Now(), reply)
	}
}

func (t *term) tellMemory() {
	memory := *t.memory.Load()
	if memory != t.memoryTold {
		t.memoryTold = memory
		t.table.Step(time.Now(), memory)
	}
}

// report logs and counts what has happened since the last plan.
func (t *term) report(plan lane.Plan) {
	for _, news := range plan.News {
		t.notices.log(news)
		t.Metrics.countNews(news)
	}
	if len(plan.Deliveries) > 0 {
		t.Metrics.countDeliveries(plan.Deliveries, time.Now())
	}
}
