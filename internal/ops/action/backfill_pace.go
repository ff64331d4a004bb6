package action

import (
	"fmt"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// roomIn says how many events a backfill may add to a stream or, if none, why. It keeps the slowest group within half
// of max_len, which leaves the other half to live events. The limit is one shard's, since all keys may fall to one.
func roomIn(stream *status.Stream) (room int64, waiting string) {
	if stream.Unknown.Has(status.Backlog) {
		return 0, "the stream's backlog is unknown: see `tailpost status`"
	}
	var slowest string
	var unacknowledged int64
	for _, g := range stream.Groups {
		if g.Unknown.Has(status.Lag) || g.Unknown.Has(status.PendingSize) {
			return 0, fmt.Sprintf("the lag of group %q is unknown: see `tailpost status`", g.Name)
		}
		if g.Lag+g.Pending > unacknowledged {
			slowest = g.Name
			unacknowledged = g.Lag + g.Pending
		}
	}

	limit := max(stream.Settings.MaxLen/2, 1)
	behind := stream.Backlog + unacknowledged
	switch {
	case behind < limit:
		return limit - behind, ""
	case stream.State == status.NoRelay:
		return 0, "no relay is working: start `tailpost relay`"
	case unacknowledged > stream.Backlog:
		return 0, fmt.Sprintf("group %q is %d events behind", slowest, behind)
	case stream.State == status.Held:
		return 0, "the stream is held: see `tailpost status`"
	default:
		return 0, fmt.Sprintf("the relay has %d events to send", stream.Backlog)
	}
}

// nextChunkSize aims for chunks that take between half of chunkTime and the whole.
func nextChunkSize(size int, took time.Duration) int {
	switch {
	case took > chunkTime:
		return max(size/2, 1)
	case took < chunkTime/2:
		return min(size*2, largestChunk)
	default:
		return size
	}
}
