package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/relay"
)

func TestLocalEffectThatADatabaseLostIsNotCalledApplied(t *testing.T) {
	t.Parallel()
	for name, keep := range map[string]time.Duration{"in the stream": time.Hour, "trimmed": time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			billing := e.withRewindableDatabase()
			e.set("orders", relay.StreamSettings{Keep: keep})
			e.startRelay()
			var isGated, hasRunAgain atomic.Bool
			gated, open := gatedHandler()
			billing.consume(consumerkit.Config{HandlerTimeout: time.Hour}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
				if !isGated.Load() {
					return apply(ctx, tx, m)
				}
				hasRunAgain.Store(true)
				return gated(ctx, tx, m)
			})
			e.write(order("kept", "a"))
			e.NoError(e.waitFor("kept"))
			goBack := billing.takeDump()
			e.write(order("lost", "a"), order("lost too", "a"))
			e.NoError(e.waitFor("lost too"))
			if name == "trimmed" {
				e.untilFloorIsHead()
			}

			isGated.Store(true)
			goBack()
			e.until("the consumer has noticed", hasRunAgain.Load)
			e.untilStates("billing", states{"lost": status.Running, "lost too": status.Running})
			open()
			e.NoError(e.waitFor("lost too"))
			e.Equal([]string{"kept", "lost", "lost too"}, billing.effects())
			e.untilStates("billing", states{"kept": status.Applied, "lost": status.Applied})
		})
	}
}
