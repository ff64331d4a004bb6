package relay

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tailpost/tailpost/internal/pause"
	"github.com/tailpost/tailpost/internal/redisrun"
)

// memory is what a term knows of Redis's.
type memory struct {
	nearlyFull, evicting atomic.Bool
	refusedAt            time.Time
}

// short means that nothing acknowledged should be kept.
func (m *memory) short() bool { return m.nearlyFull.Load() || time.Since(m.refusedAt) < 10*time.Second }

// watch gives warning before Redis refuses writes. Where an ACL denies INFO, the first refusal has to serve.
func (m *memory) watch(ctx context.Context, redis *redisrun.Runner) {
	before := int64(-1)
	for wait := time.Duration(0); pause.For(ctx, wait); wait = 2 * time.Second {
		nodes, _ := redis.Nodes(ctx)
		var evicted int64
		for _, node := range nodes {
			evicted += node.EvictedKeys
		}
		m.nearlyFull.Store(slices.ContainsFunc(nodes, redisrun.Node.Short))
		m.evicting.Store(before >= 0 && evicted > before)
		before = evicted
	}
}

// lost notes that Redis has lost a lane's entries. A backlog that is larger than a Redis which
// evicts would be sent and evicted for ever, so each repeat halves what the lane may hold.
func (t *term) lost(l *lane) {
	if time.Since(l.lostAt) < ceilingTime && t.memory.evicting.Load() {
		l.ceiling = max((t.limit(l).MaxLen-l.room)/2, 1)
	} else {
		l.ceiling = 0
	}
	l.lostAt = time.Now()
}

const ceilingTime = time.Minute

func (l *lane) capped() bool { return l.ceiling > 0 && time.Since(l.lostAt) < ceilingTime }
