package group

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// EndSharedWait forgets what ShareWait has been told.
func EndSharedWait(ctx context.Context, r *redisrun.Runner, name Name) error {
	return r.All(ctx, []redisrun.Call{redisrun.Command("del", waitKey(name.Stream, name.Group))})
}
