package redisrun

import (
	"context"
	"errors"
	"time"
)

// Timeout is how long a server may be silent. A large call gets more time, and silence is then noticed
// by the small calls beside it. A call that has been given up on may still run later, so every call
// must be fenced or harmless.
const Timeout = 4 * time.Second

var errSilent = errors.New("no answer from Redis in time")

// within runs use, and stops waiting for it when ctx ends or the limit passes. By default go-redis
// interrupts a read for neither, so use runs in a goroutine that may outlive this call.
func within[T any](ctx context.Context, limit time.Duration, use func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errSilent)
	defer cancel()

	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = use(ctx)
		done <- err
	}()

	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		// The goroutine may still write to value, so it must not be read.
		var zero T
		return zero, context.Cause(ctx)
	}
}
