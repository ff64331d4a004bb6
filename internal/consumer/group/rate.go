package group

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// Reserve takes the next stretch of a group's time, and returns how long it is until that begins. This is how replicas
// share a rate limit: at 100 events a second, a stretch of 50 ms is the right to start five.
func Reserve(ctx context.Context, r *redisrun.Runner, name Name, stretch time.Duration) (time.Duration, error) {
	call := reserveScript.Call([]string{rateKey(name.Stream, name.Group)}, stretch.Microseconds())
	microseconds, err := r.One(ctx, call).Int64()
	return time.Duration(microseconds) * time.Microsecond, err
}
