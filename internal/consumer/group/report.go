package group

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// Consumers report through Redis, which is all that they share with the operator. Each group has a
// hash with a field for each member and one for the census. A value is "MILLISECONDS JSON", by
// Redis's clock. The census stays when the members have gone, so that they can be scaled up for it.
func reportsKey(stream, group string) string { return wire.GroupKey(stream, "reports", group) }

const (
	censusField = "census"
	// silentAfter is when a member's report no longer counts.
	silentAfter = 10 * time.Second
)

// A Census counts what a group keeps in its database or, if it has none, in Redis.
type Census struct {
	// Database is the identity of that database.
	Database    string `json:"database,omitzero"`
	DeadLetters int64  `json:"dead_letters"`
	// Retries counts the dead letters whose retry has been asked for.
	Retries int64 `json:"retries"`
	// Parked counts all parked events, and Due those whose key is not held.
	Parked      int64 `json:"parked"`
	Due         int64 `json:"due"`
	ParkedBytes int64 `json:"parked_bytes"`
	Keys        int64 `json:"keys"`
	HeldKeys    int64 `json:"held_keys"`
	// Oldest is the event or dead letter behind which a key has waited longest.
	Oldest Waiter `json:"oldest,omitzero"`
}

// A Waiter is an event that keeps its key waiting.
type Waiter struct {
	EventID string    `json:"event_id"`
	Key     string    `json:"key"`
	Error   string    `json:"error"`
	Since   time.Time `json:"since"`
}

// A Report is what one member says of itself.
type Report struct {
	Name string `json:"name"`
	// Version is the schema version that it was built for.
	Version  int    `json:"version"`
	Database string `json:"database,omitzero"`
	// Unavailable, unless zero, is when its handlers' outage began.
	Unavailable time.Time `json:"unavailable,omitzero"`
	Error       string    `json:"error,omitzero"`
	ParkingFull bool      `json:"parking_full,omitzero"`
	// Trouble says why it cannot work, if it cannot.
	Trouble string `json:"trouble,omitzero"`
}

var (
	// The deletion comes first, which lets the rest through in a full Redis. Some calls also clear old fields away.
	publishScript = redisrun.NewScript(redisrun.Helpers + `
		local now = now_ms()
		redis.call('HDEL', KEYS[1], ARGV[1])
		redis.call('HSET', KEYS[1], ARGV[1], integer(now) .. ' ' .. ARGV[2])
		if ARGV[3] ~= '1' then return 1 end
		local all = redis.call('HGETALL', KEYS[1])
		for i = 1, #all, 2 do
		  local age = now - all[i + 1]:match('^%d+')
		  -- A report from before the clock went back would count again once the clock had caught up.
		  if age > 60000 or age < -1000 then redis.call('HDEL', KEYS[1], all[i]) end
		end
		return 1`)
	// HSCAN, because the relay's ACL has no HGETALL.
	reportsScript = redisrun.NewScript(redisrun.Helpers + `
		local reply, cursor = {integer(now_ms())}, '0'
		repeat
		  local page = redis.call('HSCAN', KEYS[1], cursor, 'COUNT', 500)
		  cursor = page[1]
		  for _, word in ipairs(page[2]) do table.insert(reply, word) end
		until cursor == '0'
		return reply`)
)

func publish[T Census | Report](stream, group, field string, value T) redisrun.Call {
	encoded, _ := json.Marshal(value) //nolint:errchkjson // plain data
	return publishScript.Call([]string{reportsKey(stream, group)}, field, encoded, field == censusField)
}

// Publish replaces the member's report to each of its streams.
func (m Member) Publish(ctx context.Context, reports []Report) error {
	calls := make([]redisrun.Call, len(reports))
	for i, report := range reports {
		calls[i] = publish(m.Streams[i], m.Group, m.ID, report)
	}
	return m.Redis.All(ctx, calls)
}

// PublishCensus replaces a group's census.
func PublishCensus(ctx context.Context, r *redisrun.Runner, stream, group string, c Census) error {
	return r.One(ctx, publish(stream, group, censusField, c)).Err()
}

// A Name is that of one group of one stream.
type Name struct{ Stream, Group string }

// Reports are all that a group's consumers have said.
type Reports struct {
	// Census is nil if there is none.
	Census    *Census
	CensusAge time.Duration
	Members   []Report
	Err       error
}

// ReadReports returns each group's reports.
func ReadReports(ctx context.Context, r *redisrun.Runner, groups []Name) (all []Reports) {
	for some := range slices.Chunk(groups, 200) {
		calls := make([]redisrun.Call, len(some))
		for i, g := range some {
			calls[i] = reportsScript.Call([]string{reportsKey(g.Stream, g.Group)})
		}
		for _, reply := range r.Run(ctx, calls) {
			if words, err := reply.StringSlice(); err != nil {
				all = append(all, Reports{Err: err})
			} else {
				all = append(all, parseReports(words[0], words[1:]))
			}
		}
	}
	return all
}

// dated splits a value into its document and its age. One that is dated well into the future was
// written before the clock went back. Its age is not known, so it does not count as recent.
func dated(now, value string) (document string, age time.Duration) {
	millis := func(text string) time.Duration {
		n, _ := strconv.ParseInt(text, 10, 64)
		return time.Duration(n) * time.Millisecond
	}
	at, document, _ := strings.Cut(value, " ")
	age = millis(now) - millis(at)
	if age < -time.Second {
		return document, max(-age, silentAfter)
	}
	return document, max(age, 0)
}

// parseReports leaves out what it cannot read.
func parseReports(now string, fields []string) (r Reports) {
	for field := range slices.Chunk(fields, 2) {
		document, age := dated(now, field[1])
		var census Census
		var member Report
		if field[0] == censusField && json.Unmarshal([]byte(document), &census) == nil {
			r.Census, r.CensusAge = &census, age
		} else if age < silentAfter && json.Unmarshal([]byte(document), &member) == nil {
			r.Members = append(r.Members, member)
		}
	}
	slices.SortFunc(r.Members, func(a, b Report) int { return strings.Compare(a.Name, b.Name) })
	return r
}
