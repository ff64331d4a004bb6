package relay

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/batchlog"
	"github.com/tailpost/tailpost/internal/redisrun"
)

// publish sends the chunk's Pub/Sub messages, at most once. Only the main path publishes, so a
// refill or a replay does not, and a held stream does not delay its subscribers.
func (t *term) publish(ctx context.Context, chunk batchlog.Chunk) error {
	publishes := func(run batchlog.Run) bool { return t.settings.Of(run.Stream).Publishes() }
	if !slices.ContainsFunc(chunk.Runs, publishes) {
		return nil
	}
	// A clean stop between the claim and the send would lose messages for nothing.
	ctx = context.WithoutCancel(ctx)
	bounded, cancel := context.WithTimeout(ctx, pgTimeout)
	defer cancel()
	claimedAfter, err := batchlog.ClaimPublishing(bounded, t.db, chunk.To)
	if err != nil {
		return fmt.Errorf("claim Pub/Sub messages: %w", err)
	}

	var calls []redisrun.Call
	for _, run := range chunk.Runs {
		if publishes(run) {
			for _, e := range run.Events[countThrough(run.Events, claimedAfter):] {
				calls = append(calls, redisrun.Command("publish", run.Stream, e.Packed.Payload()).Once())
			}
		}
	}
	for _, reply := range t.redis.Run(ctx, calls) {
		if err := reply.Err(); err != nil {
			t.publishing.Failed(err)
			t.metrics.published.WithLabelValues("dropped").Inc()
		} else {
			t.publishing.Over()
			t.metrics.published.WithLabelValues("sent").Inc()
		}
	}
	return nil
}
