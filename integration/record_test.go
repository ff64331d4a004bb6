package integration

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/outbox"
)

// byItsName makes a dead letter of an event whose id begins with "dead", parks one that begins with "parked" for an
// hour, and applies any other.
func byItsName(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	switch {
	case strings.HasPrefix(m.ID, "dead"):
		return consumerkit.Permanent(errors.New("no such customer"))
	case strings.HasPrefix(m.ID, "parked"):
		return consumerkit.RetryAfter(time.Hour, errors.New("not yet"))
	default:
		return apply(ctx, tx, m)
	}
}

// order is an event of stream orders.
func order(id, key string) outbox.Event { return outbox.Event{Stream: "orders", ID: id, Key: key} }

// mentions returns the kind of each mention in the record of group billing of stream orders.
func (e *env) mentions() map[string]group.Mention {
	kinds := map[string]group.Mention{}
	e.NoError(group.ReadRecord(e.ctx, redisrun.New(e.redis), "orders", "billing", func(page []group.Mentioned) {
		for _, event := range page {
			kinds[event.EventID] = event.Mention.Kind()
		}
	}))
	return kinds
}

func (e *env) untilMentions(want map[string]group.Mention) {
	e.Helper()
	e.until("the record is as it should be", func() bool { return maps.Equal(want, e.mentions()) })
}

func TestRecordMentionsAnEventBeforeItIsAcknowledged(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	stop := e.consume(consumerkit.Config{}, byItsName)
	e.write(order("first", "z"))
	e.until("the record is whole", func() bool {
		return reply(e, e.redis.HExists(e.ctx, group.RecordKey("orders", "billing"), "whole"))
	})

	e.write(order("dead", "a"), order("behind", "a"), order("parked", "b"), order("dead and given up", "c"))
	e.untilLength("orders", 5)
	e.untilAcknowledged("billing", "orders")
	want := map[string]group.Mention{
		"dead": group.Dead, "behind": group.Parked, "parked": group.Parked, "dead and given up": group.Dead,
	}
	e.Equal(want, e.mentions())

	e.tailpost("dlq", "discard", "dead and given up", "--yes")
	want["dead and given up"] = group.Discarded
	e.untilMentions(want)

	// It is restored if it is lost, and a mention that a crash has left behind goes.
	e.do("del", group.RecordKey("orders", "billing"))
	e.do("hset", group.RecordKey("orders", "billing"), "e:first", string(group.Parked))
	e.untilMentions(want)

	// The shard's next owner adds what a whole record lacks.
	e.NoError(e.waitFor("first"))
	stop()
	e.do("hdel", group.RecordKey("orders", "billing"), "e:parked")
	e.consume(consumerkit.Config{}, byItsName)
	e.untilMentions(want)
}

func TestRecordIsRestoredPageByPage(t *testing.T) { newEnv(t).wantRecordRestored(5100, 5100) }

func TestScaleRecordOfAMillionParkedEventsIsRestored(t *testing.T) {
	newEnv(t).wantRecordRestored(999_000, 100_000)
}

// wantRecordRestored starts a consumer whose database has so many parked events and dead letters, and Redis none.
func (e *env) wantRecordRestored(parked, letters int) {
	e.storeLetters(letters)
	e.exec(`UPDATE tailpost.waiting_keys SET id = sha256(id)`) // or the parked events would have the same keys
	e.storeParked(parked)
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.write(order("good", "a"))
	e.NoError(e.waitFor("good"))

	counts := map[group.Mention]int{}
	for _, kind := range e.mentions() {
		counts[kind]++
	}
	e.Equal(map[group.Mention]int{group.Parked: parked, group.Dead: letters}, counts)
	const bytesEach = 150
	used := reply(e, e.redis.MemoryUsage(e.ctx, group.RecordKey("orders", "billing"), 0))
	e.Less(used, int64(bytesEach*(parked+2*letters)), "a letter that holds its key has two fields")
}
