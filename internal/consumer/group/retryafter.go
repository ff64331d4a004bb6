package group

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// longestSharedWait is how far ahead a replica passes a wait on. It renews a longer one for as long
// as it runs, so restarting it is a way out of a wait that was asked for by mistake.
const longestSharedWait = 90 * time.Second

// ShareWait tells a group's other replicas how much is left of a wait that a service has asked this
// one for, if any. It returns what is left of the longest that any of them has told of.
func ShareWait(ctx context.Context, r *redisrun.Runner, name Name, own time.Duration) (time.Duration, error) {
	own = min(max(own, 0), longestSharedWait)
	call := shareWaitScript.Call([]string{waitKey(name.Stream, name.Group)}, own.Milliseconds())
	milliseconds, err := r.One(ctx, call).Int64()
	// What is left can exceed the limit if Redis's clock has been set back.
	return min(time.Duration(milliseconds)*time.Millisecond, longestSharedWait), err
}
