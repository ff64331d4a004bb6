package relay

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/batchlog"
	"github.com/tailpost/tailpost/internal/wire"
)

const (
	// maxVerified bounds a turn of the loop.
	maxVerified = 1000
	// Past this many streams, it is quicker to read everything and ignore the rest.
	maxNamed = 64
)

// hasWork reports whether a lane that is behind has anything to do when its time comes.
func (t *term) hasWork(l *lane) bool {
	return !l.verified || !l.stream.draining || l.cursor.Before(t.goal(l))
}

// catchUpDue fires when some lane that is behind can go on.
func (t *term) catchUpDue() <-chan time.Time {
	var first *lane
	for l := range t.lagging {
		if (first == nil || l.retryAt.Before(first.retryAt)) && t.hasWork(l) {
			first = l
		}
	}
	if first == nil {
		return nil
	}
	return time.After(time.Until(first.retryAt))
}

// catchUp takes one step for the lanes that are off the main path, whatever took them off it: a
// takeover, a loss in Redis, a failover of Postgres, a full stream, a bad key or a dead node.
func (t *term) catchUp(ctx context.Context) error {
	now := time.Now()
	var doubted []*lane
	for l := range t.lagging {
		if !l.verified && !l.retryAt.After(now) && len(doubted) < maxVerified {
			doubted = append(doubted, l)
		}
	}
	if err := t.verify(ctx, doubted); err != nil {
		return err
	}

	var ready []*lane
	for l := range t.lagging {
		if t.rejoin(l); l.Behind && l.verified && l.cursor.Before(t.goal(l)) {
			ready = append(ready, l)
		}
	}
	if len(ready) == 0 {
		return nil
	}

	// One read serves every lane that it reaches. Starting from the oldest gathers them all as it
	// goes; starting from the newest, every other turn, keeps a long refill from holding up a lane
	// that has only just fallen behind.
	byCursor := func(a, b *lane) int { return a.cursor.Compare(b.cursor) }
	from := slices.MaxFunc(ready, byCursor).cursor
	if t.oldestNext = !t.oldestNext; t.oldestNext {
		from = slices.MinFunc(ready, byCursor).cursor
	}
	goals, names, room := map[*lane]wire.Position{}, map[string]bool{}, int64(64)
	for _, l := range ready {
		if !l.cursor.Before(from) {
			goals[l], names[l.Stream] = t.goal(l), true
			if room += l.room * int64(l.Shards); t.limit(l).Drop {
				room += maxChunkEvents
			}
			room = min(room, maxChunkEvents)
		}
	}
	request := batchlog.Request{Anchor: t.cursor, After: from, Through: t.cursor, MaxBytes: 2 * chunkBytes, MaxEvents: room}
	if len(names) <= maxNamed {
		request.Streams = slices.Collect(maps.Keys(names))
	}
	bounded, cancel := context.WithTimeout(ctx, pgTimeout)
	defer cancel()
	chunk, err := batchlog.Read(bounded, t.db, request)
	if err != nil {
		return err
	}

	t.deliver(ctx, chunk, func(l *lane) bool { _, ok := goals[l]; return ok })
	for l, goal := range goals {
		// Still verified means that it took all that the chunk had for it.
		if l.verified {
			l.reach(wire.Earlier(chunk.To, goal))
			t.rejoin(l)
		}
	}
	return nil
}
