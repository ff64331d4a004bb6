package consumerkit

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/group"
	"github.com/tailpost/tailpost/internal/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

const heartbeat = 200 * time.Millisecond

// A tenure is a shard that this consumer holds.
type tenure struct {
	stop     context.CancelFunc
	stopping bool
	ended    chan struct{}
}

// holdings are this consumer's part of the group's shards.
type holdings struct {
	*Consumer
	shards, quota int
	tenures       map[string]*tenure // by Redis key
	running       sync.WaitGroup
}

// shareShards holds this consumer's share of the shards until ctx ends. It gives one up only when
// it has too many, and takes only free ones, so a change of replicas moves as few as it can.
func (c *Consumer) shareShards(ctx context.Context) {
	member := group.NewMember(c.redis, c.cfg.Stream, c.cfg.Group)
	h := &holdings{Consumer: c, tenures: map[string]*tenure{}}
	c.outage("reach the stream in Redis").Repeat(ctx, heartbeat, time.Minute, func(bounded context.Context) (bool, error) {
		if c.cutOff.Load() {
			h.standAside(ctx, member)
			return false, nil
		}
		// Without an answer the last one stands: in a Cluster, the shards may be on other nodes.
		shards, quota, err := member.Heartbeat(bounded)
		if err == nil {
			h.resize(shards, quota)
		}
		if failed := h.acquire(ctx); failed != nil {
			err = failed
		}
		return false, err
	})

	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = member.Leave(parting) // failing that, it expires
	h.running.Wait()
}

// standAside leaves the shards to replicas that may fare better, until the inbox answers.
func (h *holdings) standAside(ctx context.Context, member group.Member) {
	h.resize(0, 0)
	_ = member.Leave(ctx) // failing that, it expires
	h.running.Wait()
	for outage := h.outage("apply events, so the shards are given up"); pause.For(ctx, time.Second); {
		_, err := h.inbox.Known(ctx, []string{""})
		if err == nil {
			outage.Over()
			break
		}
		outage.Failed(err)
	}
	h.cutOff.Store(false)
}

func (h *holdings) resize(shards, quota int) {
	if h.cfg.Unordered {
		quota = shards
	}
	kept := 0
	for _, t := range h.tenures {
		if !t.stopping && shards == h.shards && kept < quota {
			kept++
		} else {
			t.stopping = true
			t.stop()
		}
	}
	h.shards, h.quota = shards, quota
}

func (h *holdings) acquire(ctx context.Context) (err error) {
	for key, t := range h.tenures {
		select {
		case <-t.ended:
			delete(h.tenures, key)
		default:
		}
	}
	for _, index := range rand.Perm(h.shards) { //nolint:gosec // no secret
		shard := group.Shard{Redis: h.redis, Key: wire.ShardKey(h.cfg.Stream, index, h.shards), Group: h.cfg.Group, Consumer: h.cfg.Name}
		if len(h.tenures) >= h.quota || h.tenures[shard.Key] != nil {
			continue
		}
		if h.cfg.Unordered {
			shard.ClaimAfter = h.cfg.ClaimTimeout
		}
		// Not cut short by ctx: a lease taken unawares would make the successor wait for it.
		acquiring, cancel := outlive(ctx, time.Second)
		session, acquired, failed := shard.Acquire(acquiring)
		cancel()
		if failed != nil {
			err = failed
		} else if acquired {
			h.hold(ctx, h.newShard(session, index, h.shards))
		}
		if !pause.For(ctx, 0) {
			break
		}
	}
	return err
}

func (h *holdings) hold(ctx context.Context, s *shard) {
	ctx, stop := context.WithCancel(ctx)
	t := &tenure{stop: stop, ended: make(chan struct{})}
	h.tenures[s.session.Key] = t
	h.running.Go(func() {
		defer close(t.ended)
		defer stop()
		s.run(ctx, stop)
	})
	// Only the first shard's owner retries dead letters, so that they go in the order in which they died.
	if s.index == 0 {
		h.running.Go(func() { h.retryLetters(ctx) })
	}
}
