package execute

import (
	"context"
	"fmt"
	"time"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A relay records a new group in one sweep, and tells Redis in the next.
const (
	beginningWait       = 12 * time.Second
	beginningPollPeriod = 100 * time.Millisecond
)

// findEarlier returns those of a page's entries that were sent again, and are from before the group began. An entry
// cannot always say so itself, since it may be older than the group. Only a page with such entries costs a call to Redis.
func (x *Executor) findEarlier(ctx context.Context, page Page) (map[wire.EntryID]bool, error) {
	earlier := map[wire.EntryID]bool{}
	beginningOf := map[string]wire.Position{}
	for _, entry := range page.Entries {
		source, position, isRepeat := entry.Fields.Repeated()
		if !isRepeat {
			continue
		}
		if _, isKnown := beginningOf[source]; !isKnown {
			after, err := x.awaitBeginning(ctx, page.Session.Key(), source)
			if err != nil {
				return nil, err
			}
			beginningOf[source] = after
		}
		earlier[entry.ID] = !beginningOf[source].Before(position)
	}
	return earlier, nil
}

// awaitBeginning returns where the group began in the source's log, once the source's relay has told Redis.
//
// The replica reads no shard of this stream meanwhile. So after one wait in vain, it only looks, and fails at once.
func (x *Executor) awaitBeginning(ctx context.Context, key, source string) (wire.Position, error) {
	deadline := time.Now().Add(beginningWait)
	for {
		after, isKnown, err := window.ReadBeginning(ctx, x.Redis, window.Reader{Key: key, Group: x.Group}, source)
		if err != nil {
			return wire.Position{}, fmt.Errorf("read where the group began: %w", err)
		}
		if isKnown {
			return after, nil
		}
		if x.hasWaitedInVain.Load() || time.Now().After(deadline) {
			x.hasWaitedInVain.Store(true)
			return wire.Position{}, fmt.Errorf("%q has events that were sent again, and a new group cannot tell which are "+
				"from before it began until the relay of source %s has seen it: start that relay or, "+
				"if the source is gone for good, run `tailpost source retire`", key, source)
		}
		pause.For(ctx, beginningPollPeriod)
	}
}
