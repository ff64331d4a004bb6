package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// Redis is the Store of consumers that have no Postgres. Each group has a hash of letters, a hash
// of their entries and a sorted set of retries, all by event id.
type Redis struct{ Redis *redisrun.Runner }

// indexKey is a set of the groups that have had letters, as Refs in JSON.
const indexKey = wire.Reserved + "dead"

func keys(stream, group string) []string {
	return []string{wire.GroupKey(stream, "dead", group), wire.GroupKey(stream, "dead-entries", group), wire.GroupKey(stream, "dead-retries", group)}
}

// Each script deletes before it writes, which lets it through in a full Redis.
var (
	indexScript = redisrun.NewScript(`redis.call('SREM', KEYS[1], ARGV[1]) return redis.call('SADD', KEYS[1], ARGV[1])`)
	buryScript  = redisrun.NewScript(`
		redis.call('ZREM', KEYS[3], ARGV[1])
		redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
		return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])`)
	updateScript = redisrun.NewScript(`
		if redis.call('HDEL', KEYS[1], ARGV[1]) == 0 then return 0 end
		if ARGV[3] == '1' then redis.call('ZADD', KEYS[3], ARGV[4], ARGV[1]) end
		return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])`)
	removeScript = redisrun.NewScript(`
		redis.call('ZREM', KEYS[3], ARGV[1])
		redis.call('HDEL', KEYS[2], ARGV[1])
		return redis.call('HDEL', KEYS[1], ARGV[1])`)
	nextRetryScript = redisrun.NewScript(`
		local id = redis.call('ZPOPMIN', KEYS[3])[1]
		return id and redis.call('HGET', KEYS[1], id) or false`)
	scanScript = redisrun.NewScript(`
		local page = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 500)
		local rows = {{page[1]}}
		for i = 1, #page[2], 2 do table.insert(rows, {page[2][i + 1], redis.call('ZSCORE', KEYS[3], page[2][i]) or ''}) end
		return rows`)
)

func encode[T any](value T) string {
	encoded, _ := json.Marshal(value) //nolint:errchkjson // plain data
	return string(encoded)
}

// Bury stores the letter.
func (r Redis) Bury(ctx context.Context, l Letter) error {
	l.DiedAt = time.Now()
	return r.Redis.All(ctx, []redisrun.Call{
		indexScript.Call([]string{indexKey}, encode(Ref{Stream: l.Stream, Group: l.Group})),
		buryScript.Call(keys(l.Stream, l.Group), l.EventID, encode(l), encode(toBytes(l.Fields))),
	})
}

// Remove deletes one letter.
func (r Redis) Remove(ctx context.Context, ref Ref) error {
	return r.Redis.One(ctx, remove(Letter{Ref: ref})).Err()
}

func remove(l Letter) redisrun.Call { return removeScript.Call(keys(l.Stream, l.Group), l.EventID) }

func update(l Letter) redisrun.Call {
	return updateScript.Call(keys(l.Stream, l.Group), l.EventID, encode(l), l.Retry, l.DiedAt.UnixMicro())
}

func (r Redis) all(ctx context.Context, f Filter) (letters []Letter, err error) {
	groups, err := r.Redis.One(ctx, redisrun.Command("smembers", indexKey)).StringSlice()
	if err != nil {
		return nil, err
	}
	seen := map[Ref]bool{} // HSCAN may repeat itself
	for _, text := range groups {
		var group Letter
		if json.Unmarshal([]byte(text), &group.Ref) != nil || !(Filter{Stream: f.Stream, Group: f.Group}).matches(group) {
			continue
		}
		for cursor, done := "0", false; !done; done = cursor == "0" {
			rows, err := redisrun.Rows(r.Redis.One(ctx, scanScript.Call(keys(group.Stream, group.Group), cursor)))
			if err != nil {
				return nil, err
			}
			cursor = rows[0][0]
			for _, row := range rows[1:] {
				var l Letter
				if err := json.Unmarshal([]byte(row[0]), &l); err != nil {
					return nil, fmt.Errorf("read a dead letter of group %q: %w", group.Group, err)
				}
				if l.Retry = row[1] != ""; f.matches(l) && !seen[l.Ref] {
					letters, seen[l.Ref] = append(letters, l), true
				}
			}
		}
	}
	slices.SortFunc(letters, func(a, b Letter) int { return a.DiedAt.Compare(b.DiedAt) })
	return letters, nil
}

// List implements Store.
func (r Redis) List(ctx context.Context, f Filter, limit int) ([]Letter, error) {
	letters, err := r.all(ctx, f)
	return letters[:min(limit, len(letters))], err
}

// Counts implements Store.
func (r Redis) Counts(ctx context.Context, f Filter) (counts []Count, err error) {
	letters, err := r.all(ctx, f)
	tally := map[Count]int64{}
	for _, l := range letters {
		tally[Count{Stream: l.Stream, Group: l.Group}]++
	}
	for group, n := range tally {
		counts = append(counts, Count{group.Stream, group.Group, n})
	}
	return counts, err
}

// Fields implements Store.
func (r Redis) Fields(ctx context.Context, ref Ref) (wire.Fields, error) {
	text, err := r.Redis.One(ctx, redisrun.Command("hget", keys(ref.Stream, ref.Group)[1], ref.EventID)).Text()
	if err != nil {
		return nil, err
	}
	var fields [][]byte
	err = json.Unmarshal([]byte(text), &fields)
	return fromBytes(fields), err
}

// Retry implements Store.
func (r Redis) Retry(ctx context.Context, f Filter) (int64, error) {
	return r.each(ctx, f, func(l Letter) redisrun.Call {
		l.Retry = true
		return update(l)
	})
}

// Discard implements Store.
func (r Redis) Discard(ctx context.Context, f Filter) (int64, error) { return r.each(ctx, f, remove) }

func (r Redis) each(ctx context.Context, f Filter, call func(Letter) redisrun.Call) (int64, error) {
	letters, err := r.all(ctx, f)
	if err != nil {
		return 0, err
	}
	for some := range slices.Chunk(letters, 1000) {
		calls := make([]redisrun.Call, len(some))
		for i, l := range some {
			calls[i] = call(l)
		}
		if err := r.Redis.All(ctx, calls); err != nil {
			return 0, err
		}
	}
	return int64(len(letters)), nil
}

// NextRetry implements Store.
func (r Redis) NextRetry(ctx context.Context, stream, group string) (l Letter, found bool, err error) {
	text, err := r.Redis.One(ctx, nextRetryScript.Call(keys(stream, group)).Once()).Text()
	if errors.Is(err, redis.Nil) {
		return l, false, nil
	}
	if err == nil {
		err = json.Unmarshal([]byte(text), &l)
	}
	if l.Retry = false; err == nil {
		l.Fields, err = r.Fields(ctx, l.Ref)
	}
	return l, err == nil, err
}

// Update implements Store.
func (r Redis) Update(ctx context.Context, l Letter) error { return r.Redis.One(ctx, update(l)).Err() }
