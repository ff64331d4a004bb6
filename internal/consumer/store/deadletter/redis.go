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

// Keys returns one group's keys, in the order in which every script below takes them: letters, entries, retries
// and discards.
func Keys(stream, group string) []string {
	return []string{
		lettersKey(stream, group), entriesKey(stream, group), retriesKey(stream, group), discardedKey(stream, group),
	}
}

func lettersKey(stream, group string) string { return wire.GroupKey(stream, "dead", group) }
func entriesKey(stream, group string) string { return wire.GroupKey(stream, "dead-entries", group) }
func retriesKey(stream, group string) string { return wire.GroupKey(stream, "dead-retries", group) }

// groupScript returns a script that has a group's Keys by name.
func groupScript(body string) *redisrun.Script {
	return redisrun.NewScript(`local letters, entries, retries = KEYS[1], KEYS[2], KEYS[3]` + body)
}

// A full Redis refuses a script's first write unless it frees memory, and allows all that follow.
// So each script that writes begins with a deletion.
var (
	indexScript = redisrun.NewScript(`
		local index = KEYS[1]
		local group = ARGV[1]
		redis.call('SREM', index, group)
		return redis.call('SADD', index, group)`)

	buryScript = groupScript(`
		local event_id, letter, entry = ARGV[1], ARGV[2], ARGV[3]
		redis.call('ZREM', retries, event_id)
		redis.call('HSET', entries, event_id, entry)
		return redis.call('HSET', letters, event_id, letter)`)

	retryScript = groupScript(`
		local event_id, order = ARGV[1], ARGV[2]
		redis.call('ZREM', retries, event_id)
		if redis.call('HEXISTS', letters, event_id) == 0 then
		  return 0
		end
		return redis.call('ZADD', retries, order, event_id)`)

	updateScript = groupScript(`
		local event_id, letter = ARGV[1], ARGV[2]
		local is_last = ARGV[3] == '1'
		local deleted = redis.call('HDEL', letters, event_id)
		if deleted == 0 then
		  return 0
		end
		if is_last then
		  redis.call('ZREM', retries, event_id)
		end
		return redis.call('HSET', letters, event_id, letter)`)

	removeScript = groupScript(`
		local event_id = ARGV[1]
		redis.call('ZREM', retries, event_id)
		redis.call('HDEL', entries, event_id)
		return redis.call('HDEL', letters, event_id)`)

	retriesScript = groupScript(`
		local after, limit = ARGV[1], ARGV[2]
		local event_ids = redis.call('ZRANGEBYSCORE', retries, '(' .. after, '+inf', 'LIMIT', 0, limit)
		local found = {}
		for _, event_id in ipairs(event_ids) do
		  local letter = redis.call('HGET', letters, event_id)
		  if letter then
		    table.insert(found, letter)
		  end
		end
		return found`)

	tallyScript = groupScript(`
		return {redis.call('HLEN', letters), redis.call('ZCARD', retries)}`)

	// The first row of the reply has the next cursor. Each other has a letter and, if it is to be retried, its order.
	scanScript = groupScript(`
		local cursor = ARGV[1]
		local page = redis.call('HSCAN', letters, cursor, 'COUNT', 500)
		local next_cursor, ids_and_letters = page[1], page[2]
		local rows = {{next_cursor}}
		for i = 1, #ids_and_letters, 2 do
		  local event_id, letter = ids_and_letters[i], ids_and_letters[i + 1]
		  local order = redis.call('ZSCORE', retries, event_id) or ''
		  table.insert(rows, {letter, order})
		end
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
	return r.Redis.One(ctx, removeScript.Call(Keys(ref.Stream, ref.Group), ref.EventID)).Err()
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

// all returns every letter that matches, oldest first.
func (r Redis) all(ctx context.Context, f Filter) ([]Letter, error) {
	index, err := r.Redis.One(ctx, redisrun.Command("smembers", indexKey)).StringSlice()
	if err != nil {
		return nil, err
	}
	groupFilter := Filter{Stream: f.Stream, Group: f.Group}
	var letters []Letter
	for _, document := range index {
		var group Ref
		err := json.Unmarshal([]byte(document), &group)
		if err != nil || !groupFilter.Matches(Letter{Ref: group}) {
			continue
		}
		found, err := r.scanGroup(ctx, group.Stream, group.Group, f)
		if err != nil {
			return nil, err
		}
		letters = append(letters, found...)
	}
	slices.SortFunc(letters, func(a, b Letter) int { return a.DiedAt.Compare(b.DiedAt) })
	return letters, nil
}

// scanGroup returns one group's letters that match, in no order.
func (r Redis) scanGroup(ctx context.Context, stream, group string, f Filter) ([]Letter, error) {
	var letters []Letter
	seen := map[Ref]bool{} // HSCAN may repeat itself
	cursor := "0"
	for {
		rows, err := redisrun.Rows(r.Redis.One(ctx, scanScript.Call(Keys(stream, group), cursor)))
		if err != nil {
			return nil, err
		}
		for _, row := range rows[1:] {
			letter, err := decode(row[0])
			if err != nil {
				return nil, fmt.Errorf("read a dead letter of group %q: %w", group, err)
			}
			letter.Retry = row[1] != ""
			if f.Matches(letter) && !seen[letter.Ref] {
				letters = append(letters, letter)
				seen[letter.Ref] = true
			}
		}
		cursor = rows[0][0]
		if cursor == "0" {
			return letters, nil
		}
	}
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
		counts = append(counts, Count{Stream: group.Stream, Group: group.Group, Letters: n})
	}
	return counts, err
}

// Causes implements Store.
func (r Redis) Causes(ctx context.Context, f Filter) (causes []Cause, err error) {
	letters, err := r.all(ctx, f)
	indexOf := map[Cause]int{}
	for _, l := range letters {
		key := Cause{Stream: l.Stream, Group: l.Group, Cause: CauseOf(l.Error)}
		if _, ok := indexOf[key]; !ok {
			indexOf[key] = len(causes)
			first := key
			first.First = l.DiedAt
			causes = append(causes, first)
		}
		sum := &causes[indexOf[key]]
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
	get := redisrun.Command("hget", entriesKey(ref.Stream, ref.Group), ref.EventID)
	text, err := r.Redis.One(ctx, get.Expect(wire.MaxEntry)).Text()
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

// Update does what Postgres.Update does.
func (r Redis) Update(ctx context.Context, l Letter, last bool) error {
	document, err := r.Redis.One(ctx, redisrun.Command("hget", lettersKey(l.Stream, l.Group), l.EventID)).Text()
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
	stored.Error = l.Error
	stored.Attempts = l.Attempts
	stored.Running = l.Running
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
