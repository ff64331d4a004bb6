package deadletter

import (
	"context"
	"slices"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// discardedKey names a hash whose fields are the ids of the letters that were discarded. Nothing else tells them from
// those that were retried and applied.
func discardedKey(stream, group string) string { return wire.GroupKey(stream, "dead-discarded", group) }

// A Standing says whether an event is a dead letter, or was.
type Standing int64

// The standings, numbered as standingsScript returns them.
const (
	NoLetter Standing = iota
	Resting
	ToBeRetried
	GivenUp
)

var (
	discardScript = groupScript(`
		local discarded = KEYS[4]
		local event_id = ARGV[1]
		redis.call('ZREM', retries, event_id)
		redis.call('HDEL', entries, event_id)
		if redis.call('HDEL', letters, event_id) == 0 then
		  return 0
		end
		redis.call('HSET', discarded, event_id, '')
		return 1`)

	standingsScript = groupScript(`
		local discarded = KEYS[4]
		local NO_LETTER, RESTING, TO_BE_RETRIED, GIVEN_UP = 0, 1, 2, 3
		local standings = {}
		for i, event_id in ipairs(ARGV) do
		  if redis.call('HEXISTS', letters, event_id) == 1 then
		    standings[i] = redis.call('ZSCORE', retries, event_id) and TO_BE_RETRIED or RESTING
		  elseif redis.call('HEXISTS', discarded, event_id) == 1 then
		    standings[i] = GIVEN_UP
		  else
		    standings[i] = NO_LETTER
		  end
		end
		return standings`)
)

// Standings returns that of each of a group's events.
func (r Redis) Standings(ctx context.Context, stream, group string, eventIDs []string) ([]Standing, error) {
	var standings []Standing
	for page := range slices.Chunk(eventIDs, changePage) {
		numbers, err := r.Redis.One(ctx, standingsScript.Call(Keys(stream, group)).With(page...)).Int64Slice()
		if err != nil {
			return nil, err
		}
		for _, number := range numbers {
			standings = append(standings, Standing(number))
		}
	}
	return standings, nil
}

// OfGroup returns all of one group's letters, in no order.
func (r Redis) OfGroup(ctx context.Context, stream, group string) ([]Letter, error) {
	return r.scanGroup(ctx, stream, group, Filter{})
}

// Discarded returns the ids of a group's discarded letters. It stops once it has at least so many.
func (r Redis) Discarded(ctx context.Context, stream, group string, most int) ([]string, error) {
	var eventIDs []string
	cursor := "0"
	for {
		scan := redisrun.Command("hscan", discardedKey(stream, group), cursor, "COUNT", changePage)
		reply, err := r.Redis.One(ctx, scan).Slice()
		if err != nil {
			return nil, err
		}
		for field := range slices.Chunk(redisrun.Strings(reply[1]), 2) {
			eventIDs = append(eventIDs, field[0])
		}
		cursor, _ = reply[0].(string)
		if cursor == "0" || len(eventIDs) >= most {
			return eventIDs, nil
		}
	}
}
