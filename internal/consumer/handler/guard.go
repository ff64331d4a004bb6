package handler

import (
	"bytes"
	"context"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
)

// A Guard runs each call in a goroutine of its own, which it can leave behind.
type Guard struct {
	// Grace is how long a call has to return once its context has ended.
	Grace   time.Duration
	running atomic.Int64
}

// A Result is what came of one call.
type Result struct {
	schedule.Outcome
	// TimedOut means that its time was up when it returned.
	TimedOut bool
	// Abandoned means that it has not returned. Whatever it was given is still its own.
	Abandoned bool
}

// Call gives f a context that ends with ctx, or after the limit.
func (g *Guard) Call(ctx context.Context, limit time.Duration, f func(context.Context) error) (r Result) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	done := make(chan schedule.Outcome, 1)
	go func() {
		GrowStack()
		var o schedule.Outcome
		defer func() {
			if cause := recover(); cause != nil {
				o = Judge(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
			} else if o.Kind == schedule.NotRun {
				o = Judge(fmt.Errorf("the handler called runtime.Goexit\n%s", debug.Stack()))
			}
			done <- o
		}()
		o = Judge(f(ctx)) // an error's methods are the user's code too
	}()

	select {
	case r.Outcome = <-done:
	case <-ctx.Done():
		select {
		case r.Outcome = <-done:
		case <-time.After(g.Grace):
			r.Abandoned = true
			r.Outcome = Judge(fmt.Errorf("the handler did not return when its context ended, and was abandoned at:\n%s", stackOfChild()))
			g.running.Add(1)
			go func() {
				<-done
				g.running.Add(-1)
			}()
		}
	}
	r.TimedOut = ctx.Err() != nil
	return r
}

// Abandoned is how many of the calls that were left behind are still running.
func (g *Guard) Abandoned() int { return int(g.running.Load()) }

// stackOfChild finds the goroutine that this one started last for a call. Looking for it afterwards
// costs the calls that do return nothing.
func stackOfChild() (stack []byte) {
	var dump bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&dump, 2) // a Buffer cannot fail
	all := dump.Bytes()
	own := bytes.Fields(all[:min(len(all), 64)])[1] // "goroutine 7 [running]:"
	origin := fmt.Appendf(nil, ".(*Guard).Call in goroutine %s\n", own)
	for candidate := range bytes.SplitSeq(all, []byte("\n\n")) {
		if bytes.Contains(candidate, origin) && bytes.Contains(candidate, []byte(".(*Guard).Call.func1(")) {
			stack = candidate
		}
	}
	return stack
}
