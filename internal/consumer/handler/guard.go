package handler

import (
	"bytes"
	"context"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"sync/atomic"
	"time"
)

// A Guard runs each call in a goroutine of its own, which it can leave behind.
type Guard struct {
	// Grace is how long a call has to return once its context has ended.
	Grace time.Duration
	// abandoned counts the calls that were left behind, and are still running.
	abandoned atomic.Int64
}

// Call gives f a context that ends with ctx, or after the limit. It returns at most Grace after that.
func (g *Guard) Call(ctx context.Context, limit time.Duration, f func(context.Context) error) Result {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	done := make(chan Result, 1)
	go runAndReport(ctx, f, done)

	var result Result
	select {
	case result = <-done:
	case <-ctx.Done():
		select {
		case result = <-done:
		case <-time.After(g.Grace):
			result = g.abandon(done)
		}
	}
	result.TimedOut = ctx.Err() != nil
	return result
}

// runAndReport sends one result to done, however f ends.
func runAndReport(ctx context.Context, f func(context.Context) error, done chan<- Result) {
	GrowStack()
	var result Result
	returned := false
	defer func() {
		cause := recover()
		switch {
		case cause != nil:
			result = Judge(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
		case !returned:
			result = Judge(fmt.Errorf("the handler called runtime.Goexit\n%s", debug.Stack()))
		}
		done <- result
	}()
	// Judge runs here because an error's methods are the user's code too, and may panic or hang.
	result = Judge(f(ctx))
	returned = true
}

// abandon gives up on a call, and counts it for as long as it goes on running.
func (g *Guard) abandon(done <-chan Result) Result {
	err := fmt.Errorf("the handler did not return when its context ended, and was abandoned at:\n%s", stackOfLastCall())
	result := Judge(err)
	result.Abandoned = true
	g.abandoned.Add(1)
	go func() {
		<-done
		g.abandoned.Add(-1)
	}()
	return result
}

// Abandoned is how many of the calls that were left behind are still running.
func (g *Guard) Abandoned() int { return int(g.abandoned.Load()) }

// stackOfLastCall returns the stack of the goroutine that this one last started in Call. It searches a dump of all
// goroutines, which is slow, but costs nothing to the calls that do return.
func stackOfLastCall() []byte {
	const withFullStacks = 2
	var buffer bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&buffer, withFullStacks) // a Buffer cannot fail
	dump := buffer.Bytes()

	// The dump begins with the current goroutine, as in "goroutine 7 [running]:".
	firstLine, _, _ := bytes.Cut(dump, []byte("\n"))
	ownID := bytes.Fields(firstLine)[1]
	createdHere := fmt.Appendf(nil, ".(*Guard).Call in goroutine %s\n", ownID)

	var last []byte
	for stack := range bytes.SplitSeq(dump, []byte("\n\n")) {
		if bytes.Contains(stack, createdHere) {
			last = stack
		}
	}
	return last
}
