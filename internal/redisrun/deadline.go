package redisrun

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Timeout is how long a server may be silent. A large call gets more time, and silence is then noticed
// by the small calls beside it. A call that has been given up on may still run later, so every call
// must be fenced or harmless.
const Timeout = 4 * time.Second

var errSilent = errors.New("no answer from Redis in time")

// namePool adds to a silence that the client's pool is exhausted, if it is. The call may never have been sent.
func (c *client) namePool(err error) error {
	if !errors.Is(err, errSilent) || c.standalone == nil {
		return err
	}
	stats := c.standalone.PoolStats()
	size := c.standalone.Options().PoolSize
	if stats.IdleConns > 0 || int(stats.TotalConns) < size {
		return err
	}
	return fmt.Errorf("%w (the client's pool is exhausted, with all %d connections in use: "+
		"if Redis is up, raise PoolSize)", err, size)
}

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
