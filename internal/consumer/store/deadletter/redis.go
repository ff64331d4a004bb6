package deadletter

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// Redis is the Store of consumers that have no Postgres. Each group has a hash of letters, a hash
// of their entries and a sorted set of retries, all by event id.
type Redis struct{ Redis *redisrun.Runner }

// indexKey is a set of the groups that have had letters, as Refs in JSON.
const indexKey = wire.Reserved + "dead"

// Keys are those of one group.
func Keys(stream, group string) []string {
	return []string{wire.GroupKey(stream, "dead", group), wire.GroupKey(stream, "dead-entries", group), wire.GroupKey(stream, "dead-retries", group)}
}

// Each script deletes before it writes, which lets it through in a full Redis.
var (
	indexScript = redisrun.NewScript(`redis.call('SREM', KEYS[1], ARGV[1]) return redis.call('SADD', KEYS[1], ARGV[1])`)
	buryScript  = redisrun.NewScript(`
		redis.call('ZREM', KEYS[3], ARGV[1])
		redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
		return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])`)
	retryScript = redisrun.NewScript(`
		redis.call('ZREM', KEYS[3], ARGV[1])
		if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return 0 end
		return redis.call('ZADD', KEYS[3], ARGV[2], ARGV[1])`)
	updateScript = redisrun.NewScript(`
		if redis.call('HDEL', KEYS[1], ARGV[1]) == 0 then return 0 end
		if ARGV[3] == '1' then redis.call('ZREM', KEYS[3], ARGV[1]) end
		return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])`)
	removeScript = redisrun.NewScript(`
		redis.call('ZREM', KEYS[3], ARGV[1])
		redis.call('HDEL', KEYS[2], ARGV[1])
		return redis.call('HDEL', KEYS[1], ARGV[1])`)
	retriesScript = redisrun.NewScript(`
		local letters = {}
		for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[3], '(' .. ARGV[1], '+inf', 'LIMIT', 0, ARGV[2])) do
		  letters[#letters + 1] = redis.call('HGET', KEYS[1], id) or nil
		end
		return letters`)
	tallyScript = redisrun.NewScript(`return {redis.call('HLEN', KEYS[1]), redis.call('ZCARD', KEYS[3])}`)
	scanScript  = redisrun.NewScript(`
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
		buryScript.Call(Keys(l.Stream, l.Group), l.EventID, encode(l), encode(l.Fields.Bytes())),
	})
}

// Remove deletes one letter.
func (r Redis) Remove(ctx context.Context, ref Ref) error {
	return r.Redis.One(ctx, remove(ref)).Err()
}

func remove(ref Ref) redisrun.Call {
	return removeScript.Call(Keys(ref.Stream, ref.Group), ref.EventID)
}

// decode reads a stored letter. One that does not say whether it may have been overtaken is judged by its key.
func decode(document string) (Letter, error) {
	var stored struct {
		Letter
		MayBeOvertaken *bool `json:"may_be_overtaken"`
	}
	if err := json.Unmarshal([]byte(document), &stored); err != nil {
		return Letter{}, err
	}
	l := stored.Letter
	if stored.MayBeOvertaken != nil {
		l.MayBeOvertaken = *stored.MayBeOvertaken
	} else {
		l.MayBeOvertaken = l.Key != "" || strings.HasPrefix(l.Error, "decode: ")
	}
	return l, nil
}

func (r Redis) all(ctx context.Context, f Filter) (letters []Letter, err error) {
	groups, err := r.Redis.One(ctx, redisrun.Command("smembers", indexKey)).StringSlice()
	if err != nil {
		return nil, err
	}
	seen := map[Ref]bool{} // HSCAN may repeat itself
	for _, text := range groups {
		var group Letter
		if json.Unmarshal([]byte(text), &group.Ref) != nil || !(Filter{Stream: f.Stream, Group: f.Group}).Matches(group) {
			continue
		}
		for cursor, done := "0", false; !done; done = cursor == "0" {
			rows, err := redisrun.Rows(r.Redis.One(ctx, scanScript.Call(Keys(group.Stream, group.Group), cursor)))
			if err != nil {
				return nil, err
			}
			cursor = rows[0][0]
			for _, row := range rows[1:] {
				l, err := decode(row[0])
				if err != nil {
					return nil, fmt.Errorf("read a dead letter of group %q: %w", group.Group, err)
				}
				l.Retry = row[1] != ""
				if f.Matches(l) && !seen[l.Ref] {
					letters = append(letters, l)
					seen[l.Ref] = true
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

// Causes implements Store.
func (r Redis) Causes(ctx context.Context, f Filter) (causes []Cause, err error) {
	letters, err := r.all(ctx, f)
	at := map[Cause]int{}
	for _, l := range letters {
		c := Cause{Stream: l.Stream, Group: l.Group, Cause: CauseOf(l.Error)}
		if _, ok := at[c]; !ok {
			at[c], causes = len(causes), append(causes, c)
			causes[at[c]].First = l.DiedAt
		}
		sum := &causes[at[c]]
		sum.Letters++
		sum.Last = l.DiedAt
		if l.Retry {
			sum.Retrying++
		}
		if l.MayBeOvertaken {
			sum.MayBeOvertaken++
		}
	}
	return causes, err
}

// Fields implements Store.
func (r Redis) Fields(ctx context.Context, ref Ref) (wire.Fields, error) {
	text, err := r.Redis.One(ctx, redisrun.Command("hget", Keys(ref.Stream, ref.Group)[1], ref.EventID).Expect(wire.MaxEntry)).Text()
	if err != nil {
		return nil, err
	}
	var fields [][]byte
	err = json.Unmarshal([]byte(text), &fields)
	return wire.FieldsOf(fields), err
}

// Retries implements Store.
func (r Redis) Retries(ctx context.Context, stream, group string, after int64, limit int) ([]Letter, error) {
	documents, err := r.Redis.One(ctx, retriesScript.Call(Keys(stream, group), after, limit)).StringSlice()
	letters := make([]Letter, len(documents))
	for i, document := range documents {
		if err := json.Unmarshal([]byte(document), &letters[i]); err != nil {
			return nil, fmt.Errorf("read a dead letter of group %q: %w", group, err)
		}
		letters[i].Order = letters[i].DiedAt.UnixMicro()
	}
	return letters, err
}

// Update is as for Postgres.
func (r Redis) Update(ctx context.Context, l Letter, last bool) error {
	document, err := r.Redis.One(ctx, redisrun.Command("hget", Keys(l.Stream, l.Group)[0], l.EventID)).Text()
	if Gone(err) {
		return nil
	}
	if err != nil {
		return err
	}
	stored, err := decode(document)
	if err != nil {
		return err
	}
	stored.Error, stored.Attempts, stored.Running = l.Error, l.Attempts, l.Running
	return r.Redis.One(ctx, updateScript.Call(Keys(l.Stream, l.Group), l.EventID, encode(stored), last)).Err()
}

// Tally counts a group's letters, and those of them that are to be retried.
func (r Redis) Tally(ctx context.Context, stream, group string) (letters, retries int64, err error) {
	counts, err := r.Redis.One(ctx, tallyScript.Call(Keys(stream, group))).Int64Slice()
	if err != nil {
		return 0, 0, err
	}
	return counts[0], counts[1], nil
}
