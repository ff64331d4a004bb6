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

// Tail shows a stream's last entries and, if asked, new ones until ctx ends. It joins no group.
func (a Servers) Tail(ctx context.Context, stream string, last int, follow bool, show func(Entry) error) error {
	keys, err := a.keys(ctx, stream)
	if err != nil {
		return err
	}
	seen := map[string]wire.EntryID{}
	entries, err := a.readEach(ctx, keys, seen, func(key string) redisrun.Call {
		return redisrun.Command("xrevrange", key, "+", "-", "count", max(last, 1))
	})
	entries = entries[max(len(entries)-last, 0):]
	for err == nil {
		for _, entry := range entries {
			if err := show(entry); err != nil {
				return err
			}
		}
		if !follow || len(entries) == 0 && !pause.For(ctx, 100*time.Millisecond) {
			return nil
		}
		if keys, err = a.keys(ctx, stream); err == nil {
			entries, err = a.readEach(ctx, keys, seen, func(key string) redisrun.Call {
				return redisrun.Command("xrange", key, "("+seen[key].String(), "+", "count", 100)
			})
		}
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (a Servers) readEach(ctx context.Context, keys []string, seen map[string]wire.EntryID, read func(key string) redisrun.Call) (entries []Entry, err error) {
	calls := make([]redisrun.Call, len(keys))
	for i, key := range keys {
		calls[i] = read(key).Expect(wire.MaxEntry / len(keys))
	}
	for i, reply := range a.Redis.Run(ctx, calls) {
		items, err := reply.Slice()
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			parts, _ := item.([]any)
			entries = append(entries, Entry{keys[i], wire.ParseEntryID(redisrun.Strings(item)[0]), redisrun.Strings(parts[1])})
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.ID.Compare(b.ID) })
	for _, entry := range entries {
		seen[entry.Key] = entry.ID
	}
	return entries, nil
}
