package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// eraseEntries deletes the key's entries from every shard, and counts them. It goes on after a failure, and returns
// the first.
func (e *eraser) eraseEntries(ctx context.Context) (int64, error) {
	if err := e.redisOutage(); err != nil {
		return 0, err
	}
	groupsOf := e.reach.GroupsByStream()
	var total int64
	var firstErr error
	for _, stream := range e.reach.Streams {
		shards, err := status.ShardKeys(ctx, e.redis, stream)
		firstErr = cmp.Or(firstErr, err)
		for _, shard := range shards {
			tellGroups := func(entries []window.Found) error {
				inboxErr := e.markErased(ctx, stream, entries)
				triesErr := e.forgetTries(ctx, shard, groupsOf[stream], entries)
				return errors.Join(inboxErr, triesErr)
			}
			count, err := e.eraseFromRedisKey(ctx, shard, tellGroups)
			total += count
			firstErr = cmp.Or(firstErr, err)
		}
	}
	return total, firstErr
}

// eraseCopies does the same for the copies of dead letters.
func (e *eraser) eraseCopies(ctx context.Context) (int64, error) {
	if err := e.redisOutage(); err != nil {
		return 0, err
	}
	tellNobody := func([]window.Found) error { return nil }
	var total int64
	var firstErr error
	for _, stream := range e.reach.Streams {
		count, err := e.eraseFromRedisKey(ctx, wire.DeadStream(stream), tellNobody)
		total += count
		firstErr = cmp.Or(firstErr, err)
	}
	return total, firstErr
}

// redisOutage returns the error of a Redis that is known not to answer, so that each stream need not wait for it.
func (e *eraser) redisOutage() error {
	err := e.reach.Seen.Err
	if err != nil && redisrun.Unreachable(err) {
		return err
	}
	return nil
}

// eraseFromRedisKey calls beforeDelete with each page of matching entries. If that fails the entries stay, because
// only they tell another run what is left to do.
func (e *eraser) eraseFromRedisKey(
	ctx context.Context, redisKey string, beforeDelete func([]window.Found) error,
) (int64, error) {
	ownWindow := window.New(e.redis, e.reach.Sources[0].Identity)
	var count int64
	err := window.ScanAll(ctx, e.redis, redisKey, window.Match{Field: "key", Value: e.Key}, func(page []window.Found) error {
		count += int64(len(page))
		if e.DryRun {
			return nil
		}
		if err := beforeDelete(page); err != nil {
			return err
		}
		_, err := ownWindow.Delete(ctx, redisKey, "", page)
		return err
	})
	// Redis may also answer that the key is no stream. It then has none of our entries, which is no failure.
	if status.Unanswered(window.Survey{Err: err}) {
		return count, fmt.Errorf("key %q: %w", redisKey, err)
	}
	return count, nil
}

// markErased records the entries' ids in each group's database, so that a consumer which has read them skips them.
func (e *eraser) markErased(ctx context.Context, stream string, entries []window.Found) error {
	var ids []string
	for _, entry := range entries {
		isStorable := wire.CheckText("event id", entry.EventID, wire.MaxName) == nil
		if entry.EventID != "" && isStorable {
			ids = append(ids, entry.EventID)
		}
	}
	for _, place := range e.reach.Places {
		if place.Stream != stream || place.IsSource() || e.owners.ownerOf(place) != thisStream {
			continue
		}
		for _, database := range e.databasesWithID(place.Database) {
			if err := database.Operator().MarkErased(ctx, stream, place.Group, ids); err != nil {
				return inDatabase(database, err)
			}
		}
	}
	return nil
}

// forgetTries deletes the entries' histories of failures, whose errors may quote the events.
func (e *eraser) forgetTries(ctx context.Context, shard string, groups []string, entries []window.Found) error {
	ids := make([]wire.EntryID, len(entries))
	for i, entry := range entries {
		ids[i] = entry.ID
	}
	for _, name := range groups {
		if err := group.ForgetTries(ctx, e.redis, shard, name, ids); err != nil {
			return err
		}
	}
	return nil
}
