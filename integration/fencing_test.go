package integration

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/relay"
)

// beforePipelines is a hook that sees each pipeline before Redis does.
type beforePipelines func([]redis.Cmder)

func (beforePipelines) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (beforePipelines) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (see beforePipelines) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		see(cmds)
		return next(ctx, cmds)
	}
}

func TestDeposedRelayWithdrawsNoMarker(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 2, OnFull: relay.OnFullTrim})
	hooked := e.withRedis(e.redisURL)
	var once sync.Once
	hooked.redis.AddHook(beforePipelines(func(cmds []redis.Cmder) {
		// It has given up its keys, and looks for the markers to withdraw. By now they may be a successor's.
		if args := cmds[0].Args(); len(args) == 5 && slices.Equal(args[3:], []any{"orders:0", 1}) {
			once.Do(func() { _ = e.seizeLease(e.ctx, "successor") })
		}
	}))
	r := hooked.startRelay()
	e.background(func(ctx context.Context) error {
		for pause.For(ctx, 100*time.Millisecond) {
			_ = e.renewSeizedLease(ctx, "successor")
		}
		return nil
	})
	e.untilRows(levelLanesOfTwoShards, 2)

	e.set("orders", relay.StreamSettings{Shards: 4})
	e.untilRows(leaseHeldBy, 1, "successor")
	e.until("the deposed relay has stopped working", func() bool { return e.metric(r.metrics, "tailpost_relay_working") == 0 })
	_, found := e.group("orders:0", "tailpost:"+e.sourceID())
	e.True(found, "the marker is gone")
}

func TestRelayIsNotReadyBeforeItHasReadTheOutbox(t *testing.T) {
	e := newEnv(t)
	lock := e.begin()
	e.execIn(lock, `LOCK tailpost.outbox`)
	r := e.startRelay()
	e.untilWaitingForALock()
	e.untilRenewed(2)
	e.Error(r.Ready())

	e.NoError(lock.Rollback(e.ctx))
	e.until("it is ready", func() bool { return r.Ready() == nil })
}
