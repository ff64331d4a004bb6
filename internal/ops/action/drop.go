package action

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// streamsPerAmend bounds how long the relays are held at a time.
const streamsPerAmend = 5000

// Drop carries a plan out. It follows the events' own way, so that it is safe to stop after any step, and to have
// consumers running:
//
//  1. The rows go, so that no relay can send them again.
//  2. The entries in Redis go, and running consumers get time to let go of those that they have read.
//  3. Only now do the groups' ids, held keys and parked events go. Until now they kept entries from being applied
//     twice or out of order.
//  4. The places go last, so that another run finds whatever a failure has left.
func (a Admin) Drop(ctx context.Context, plan Drop, progress func(float64)) error {
	if err := a.Redis.Ping(ctx); err != nil {
		return fmt.Errorf("reach Redis: %w", err)
	}
	if err := plan.stored.recordPlaces(ctx, plan.reach); err != nil {
		return err
	}

	firstHalf := func(done float64) { progress(done / 2) }
	for _, source := range plan.reach.Sources {
		if err := deleteRows(ctx, source.DB, plan.Streams, firstHalf); err != nil {
			return inDatabase(source.Database, err)
		}
	}

	secondHalf := func(done float64) { progress(0.5 + done/2) }
	if err := a.removeFromRedis(ctx, plan, secondHalf); err != nil {
		return err
	}
	if err := a.purgeStreams(ctx, plan); err != nil {
		return err
	}
	return amendEach(ctx, plan.reach.Sources, func(tx pgx.Tx) error {
		return places.ForgetStreams(ctx, tx, plan.Streams)
	})
}

func deleteRows(ctx context.Context, db *pgxpool.Pool, streams []string, progress func(float64)) error {
	const (
		deleteDelayed = `DELETE FROM tailpost.delayed WHERE stream IN (SELECT unnest($1::text[]))`
		deleteStep    = `DELETE FROM tailpost.outbox WHERE stream IN (SELECT unnest($1::text[])) AND id >= $2 AND id < $3`
	)
	// Delayed events go first, because they move to the outbox when they fall due.
	if _, err := pg.Exec(ctx, db, deleteDelayed, streams); err != nil {
		return err
	}
	return walkOutbox(ctx, db, idsPerStep/4, progress, func(ctx context.Context, step batchlog.Step) error {
		_, err := pg.Exec(ctx, db, deleteStep, streams, step.Low, step.High)
		return err
	})
}

// removeFromRedis returns once no consumer can start one of the streams' entries.
func (a Admin) removeFromRedis(ctx context.Context, plan Drop, progress func(float64)) error {
	keysByStream, err := plan.redisKeys(ctx)
	if err != nil {
		return err
	}
	// This has to come first, because the consumers' reports are among the keys.
	var groups []group.Name
	for _, seen := range plan.reach.Seen.Groups {
		groups = append(groups, seen.Name)
	}
	running, err := a.runningConsumers(ctx, groups)
	if err != nil {
		return err
	}

	removed := 0
	for streams := range slices.Chunk(plan.Streams, streamsPerAmend) {
		var keys []string
		for _, stream := range streams {
			keys = append(keys, keysByStream[stream]...)
		}
		if err := a.removeLanesAndKeys(ctx, plan, streams, keys); err != nil {
			return err
		}
		removed += len(streams)
		progress(float64(removed) / float64(len(plan.Streams)))
	}

	// A consumer has entries in memory. Its lease went with the keys, and it starts none once that has run out.
	if len(running) > 0 {
		pause.For(ctx, wire.DefaultTimings().ShardLease)
	}
	return ctx.Err()
}

// removeLanesAndKeys deletes the keys before it commits. Until the commit the relays are held, and cannot put a key
// back. After it they have no lane for one.
func (a Admin) removeLanesAndKeys(ctx context.Context, plan Drop, streams, keys []string) error {
	return amendAll(ctx, plan.reach.Sources, func(transactions []pgx.Tx) error {
		for _, tx := range transactions {
			if err := catalog.Forget(ctx, tx, streams); err != nil {
				return err
			}
			if err := forgetBackfills(ctx, tx, streams, ""); err != nil {
				return err
			}
		}
		return window.DeleteKeys(ctx, a.Redis, keys)
	})
}

// purgeStreams deletes what the streams' groups have stored in their databases.
func (a Admin) purgeStreams(ctx context.Context, plan Drop) error {
	if err := plan.refuseIfWrittenAgain(ctx); err != nil {
		return err
	}
	// Running consumers may have stored more while the entries were still there.
	stored, err := a.takeInventory(ctx, plan.reach, "")
	if err != nil {
		return err
	}
	if err := stored.purgeDatabases(ctx); err != nil {
		return err
	}
	for _, database := range plan.reach.Databases {
		for _, source := range plan.reach.Sources {
			if err := database.Operator().ForgetHorizons(ctx, source.Identity, plan.Streams); err != nil {
				return inDatabase(database, err)
			}
		}
	}
	return nil
}

// refuseIfWrittenAgain fails if a producer has brought a stream back. A purge would take the ids of its new events.
func (plan Drop) refuseIfWrittenAgain(ctx context.Context) error {
	const sql = `SELECT stream FROM tailpost.lanes WHERE stream IN (SELECT unnest($1::text[])) LIMIT 1`
	for _, source := range plan.reach.Sources {
		written, err := pg.All(ctx, source.DB, pgx.RowTo[string], sql, plan.Streams)
		if err != nil {
			return inDatabase(source.Database, err)
		}
		if len(written) > 0 {
			return fmt.Errorf("stream %q has been written to again, so its groups keep what they have stored: "+
				"stop the producers", written[0])
		}
	}
	return nil
}

// redisKeys returns each stream's keys, as any of its sources has them. It leaves out a key that belongs to another
// stream: "orders:1" may be a shard of "orders", or a stream of its own.
func (plan Drop) redisKeys(ctx context.Context) (map[string][]string, error) {
	groupsOf := plan.reach.GroupsByStream()
	for name := range plan.stored.redisLetters {
		groupsOf[name.Stream] = append(groupsOf[name.Stream], name.Group)
	}
	shardCountsOf := map[string][]int{}
	streamOfKey := map[string]string{}
	for _, source := range plan.reach.Sources {
		state, err := catalog.Load(ctx, source.DB)
		if err != nil {
			return nil, err
		}
		for _, lane := range state.Lanes {
			groupsOf[lane.Stream] = append(groupsOf[lane.Stream], lane.Groups...)
			if lane.Shard == 0 {
				shardCountsOf[lane.Stream] = append(shardCountsOf[lane.Stream], lane.Shards)
			}
			// A stream that only publishes has no shards, and so no key.
			if lane.Shards > 0 {
				streamOfKey[lane.Key()] = lane.Stream
			}
		}
		for stream, controls := range state.Controls {
			groupsOf[stream] = slices.AppendSeq(groupsOf[stream], maps.Keys(controls))
		}
	}

	keysByStream := map[string][]string{}
	for _, stream := range plan.Streams {
		shardCounts := slices.Compact(shardCountsOf[stream])
		if len(shardCounts) == 0 {
			shardCounts = []int{1}
		}
		var keys []string
		for _, shardCount := range shardCounts {
			keys = append(keys, keysOf(stream, shardCount, groupsOf[stream])...)
		}
		keysByStream[stream] = slices.DeleteFunc(keys, func(key string) bool {
			keysStream, isShard := streamOfKey[key]
			return isShard && keysStream != stream
		})
	}
	return keysByStream, nil
}

// keysOf lists all the keys that Redis may have for a stream, except those that expire by themselves.
func keysOf(stream string, shardCount int, groups []string) []string {
	shards := wire.ShardKeys(stream, shardCount)
	keys := []string{wire.ShardsKey(stream), wire.DeadStream(stream)}
	keys = append(keys, shards...)
	for _, shard := range shards {
		keys = append(keys, window.SourceKeys(shard)...)
	}

	distinctGroups := slices.Compact(slices.Sorted(slices.Values(groups)))
	for _, name := range distinctGroups {
		keys = append(keys, group.Keys(stream, shards, name)...)
		keys = append(keys, deadletter.Keys(stream, name)...)
		keys = append(keys, window.ResendKeys(shards, name)...)
		for _, shard := range shards {
			keys = append(keys, wire.ControlKey(shard, name))
		}
	}
	return keys
}
