package replica

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
)

// This file lets package tailposttest look into a consumer, and cut its waits short.

// A Handle is what a consumerkit.Consumer is made of. So Tailpost's own packages can convert one to reach its replica,
// and users cannot.
type Handle struct{ replica *Replica }

// NewHandle wraps a replica.
func NewHandle(r *Replica) *Handle { return &Handle{replica: r} }

// Replica unwraps it.
func (h *Handle) Replica() *Replica { return h.replica }

// A Remote talks to a replica that runs. Its calls wait while the replica is not consuming.
type Remote struct {
	requests chan<- func(*loop)
}

// Attach prepares the replica for a test, before Run. Unless the user has given it a logger, it logs to the test's.
func (r *Replica) Attach(log *slog.Logger) (Remote, error) {
	if r.requests != nil || r.trouble.Load() != nil {
		return Remote{}, errors.New("the consumer has been run already: make another for a second replica")
	}
	r.requests = make(chan func(*loop))
	if r.HasDefaultLog {
		var names []string
		for _, stream := range r.Streams {
			names = append(names, stream.Name)
			stream.Telemetry.Log = log.With("stream", stream.Name, "group", r.Group)
		}
		r.Log = log.With("stream", strings.Join(names, ","), "group", r.Group)
	}
	return Remote{requests: r.requests}, nil
}

// Workload says what the replica has in hand.
func (r Remote) Workload(ctx context.Context) (schedule.Workload, error) {
	var workload schedule.Workload
	err := r.inLoop(ctx, func(l *loop) { workload = l.core.Workload() })
	return workload, err
}

// Hurry ends the waits that the replica keeps in memory, and has it look for parked keys that are due.
func (r Remote) Hurry(ctx context.Context) error {
	return r.inLoop(ctx, func(l *loop) { l.core.Step(time.Now(), schedule.Hurried{}) })
}

// inLoop calls a function in the loop's goroutine, between two plans.
func (r Remote) inLoop(ctx context.Context, call func(*loop)) error {
	done := make(chan struct{})
	request := func(l *loop) {
		call(l)
		close(done)
	}
	select {
	case r.requests <- request:
		<-done
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
