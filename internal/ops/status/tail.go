package status

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Entry is one entry of one shard.
type Entry struct {
	Key    string
	ID     wire.EntryID
	Fields wire.Fields
}

// Tail shows a stream's last entries and, if follow is set, new ones until ctx ends. It joins no group.
func (s Servers) Tail(ctx context.Context, stream string, last int, follow bool, show func(Entry) error) error {
	keys, err := ShardKeys(ctx, s.Redis, stream)
	if err != nil {
		return err
	}
	reader := tailReader{redis: s.Redis, stream: stream, newest: map[string]wire.EntryID{}}
	entries, err := reader.readLast(ctx, keys, last)
	for err == nil {
		for _, entry := range entries {
			if err := show(entry); err != nil {
				return err
			}
		}
		if !follow {
			return nil
		}
		if len(entries) == 0 {
			goesOn := pause.For(ctx, 100*time.Millisecond)
			if !goesOn {
				return nil
			}
		}
		entries, err = reader.readNew(ctx)
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// A tailReader reads all of a stream's shards, and merges their entries by id.
type tailReader struct {
	redis  *redisrun.Runner
	stream string
	// newest has, by key, the last entry that was read.
	newest map[string]wire.EntryID
}

func (r tailReader) readLast(ctx context.Context, keys []string, count int) ([]Entry, error) {
	// It reads at least one entry of each key, to learn where the new ones begin.
	entries, err := r.readEach(ctx, keys, func(key string) redisrun.Call {
		return redisrun.Command("xrevrange", key, "+", "-", "count", max(count, 1))
	})
	return entries[max(len(entries)-count, 0):], err
}

func (r tailReader) readNew(ctx context.Context) ([]Entry, error) {
	// The shard count may have changed.
	keys, err := ShardKeys(ctx, r.redis, r.stream)
	if err != nil {
		return nil, err
	}
	return r.readEach(ctx, keys, func(key string) redisrun.Call {
		return redisrun.Command("xrange", key, "("+r.newest[key].String(), "+", "count", 100)
	})
}

func (r tailReader) readEach(ctx context.Context, keys []string, read func(key string) redisrun.Call) ([]Entry, error) {
	calls := make([]redisrun.Call, len(keys))
	for i, key := range keys {
		calls[i] = read(key).Expect(wire.MaxEntry / len(keys))
	}
	var entries []Entry
	for i, reply := range r.redis.Run(ctx, calls) {
		items, err := reply.Slice()
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			// An item is a pair: the entry's id, and the list of its fields.
			pair, _ := item.([]any)
			id, _ := pair[0].(string)
			entries = append(entries, Entry{Key: keys[i], ID: wire.ParseEntryID(id), Fields: redisrun.Strings(pair[1])})
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.ID.Compare(b.ID) })
	for _, entry := range entries {
		r.newest[entry.Key] = entry.ID
	}
	return entries, nil
}
