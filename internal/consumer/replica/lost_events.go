package replica

import (
	"context"

	"github.com/tailpost/tailpost/internal/window"
)

// A database that is also a source can lose events that the group has yet to read. No checkpoint shows that loss.

// skipLostEvents has a shard's unacknowledged events sent again if some may be of transactions that the database has
// lost. It reports whether it did.
func (c *comparison) skipLostEvents(ctx context.Context, shard int) (bool, error) {
	mayBeLost, err := c.mayHaveLostEvents(ctx, shard)
	if err != nil || !mayBeLost {
		return false, err
	}
	reader := c.reader(shard)
	resent, err := window.ResendUnread(ctx, c.redis, reader, c.progress.Shards[shard].Positions)
	if resent {
		c.log.Warn("the stream may have events that the database has lost, so the relays send the others again",
			"history", c.progress.History.ID, "key", reader.Key)
	}
	return resent, err
}

func (c *comparison) mayHaveLostEvents(ctx context.Context, shard int) (bool, error) {
	if c.progress.History.IsFirst() {
		return false, nil // the database has not gone back since the group began
	}
	unread, err := window.ReadUnread(ctx, c.redis, c.reader(shard), c.progress.Identity)
	if err != nil || !unread.Exist {
		return false, err
	}
	if !unread.HasNotes {
		// A source leaves its keys at once if the change that gave it those keys is lost.
		_, wasSource := c.progress.Shards[shard].Positions[c.progress.Identity]
		return wasSource, nil
	}
	appendedThrough, isKnown := unread.Marker.AnyPosition()
	if !isKnown {
		return true, nil
	}
	isInLog, err := c.database.IsInLog(ctx, appendedThrough)
	return !isInLog, err
}
