package places

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// Controls returns the controls that Redis has for the groups. They may come from any source of a stream.
func Controls(ctx context.Context, r *redisrun.Runner, groups []Group) (map[group.Name]wire.Control, error) {
	controls := map[group.Name]wire.Control{}
	const groupsAtOnce = 1000
	for some := range slices.Chunk(groups, groupsAtOnce) {
		calls := make([]redisrun.Call, len(some))
		for i, g := range some {
			// Each shard has a copy, so the first one serves.
			calls[i] = redisrun.Command("get", wire.ControlKey(g.Keys[0], g.Group))
		}
		for i, reply := range r.Run(ctx, calls) {
			text, err := reply.Text()
			if errors.Is(err, redis.Nil) {
				continue
			}
			if err != nil {
				return controls, err
			}
			controls[some[i].Name] = wire.ParseControl(text)
		}
	}
	return controls, nil
}
