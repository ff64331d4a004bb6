package term

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// publish sends the chunk's Pub/Sub messages, at most once. Only the main path publishes, so a
// refill or a replay does not, and a held stream does not delay its subscribers.
func (t *term) publish(ctx context.Context, chunk batchlog.Chunk) error {
	if len(t.messages(chunk, wire.Position{})) == 0 {
		return nil
	}
	// A clean stop between the claim and the send would lose messages for nothing.
	ctx = context.WithoutCancel(ctx)
	claimedAfter, err := briefly(ctx, t.Timings.PostgresSilence, func(ctx context.Context) (wire.Position, error) { return batchlog.ClaimPublishing(ctx, t.DB, chunk.To) })
	if err != nil {
		return fmt.Errorf("claim Pub/Sub messages: %w", err)
	}

	all := t.messages(chunk, claimedAfter)
	window.Publish(ctx, t.redis, all)
	for _, m := range all {
		if m.Err != nil {
			t.publishing.Failed(m.Err)
			t.Metrics.published.WithLabelValues("dropped").Add(float64(len(m.Payloads)))
		} else {
			t.publishing.Over()
			t.Metrics.published.WithLabelValues("sent").Add(float64(len(m.Payloads)))
		}
	}
	return nil
}

func (t *term) messages(chunk batchlog.Chunk, after wire.Position) (all []*window.Messages) {
	for _, run := range chunk.Runs {
		var payloads [][]byte
		settings := t.table.Settings.Of(run.Stream)
		for _, e := range run.Events[batchlog.CountThrough(run.Events, after):] {
			if settings.ModeOf(e.Position.ID).Publishes() {
				payloads = append(payloads, e.Packed.Payload())
			}
		}
		for some := range slices.Chunk(payloads, window.MaxMessages) {
			all = append(all, &window.Messages{Channel: run.Stream, Payloads: some})
		}
	}
	return all
}
