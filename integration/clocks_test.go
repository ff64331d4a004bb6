package integration

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc64"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/relay"
)

// These tests set a server's clock back by moving the times that it has stored forward. The step is
// longer than any test's patience, so whatever waits for the clock to catch up fails.
const clockStep = time.Hour

func TestRelayThatDiesAsPostgresClockGoesBackIsSucceeded(t *testing.T) {
	e := newEnv(t)
	dead := e.spawnRelay("dead")
	e.untilWorking("dead")
	dead.End(syscall.SIGKILL)
	e.postponeLeaseExpiry(clockStep)

	e.untilWorking("")
	e.Equal(1, e.try("status").code)
	e.startRelay()
	e.emit("orders", 3)
	e.wantStream("orders")
}

func TestRelayThatRenewsKeepsItsLeaseWhenPostgresClockGoesBack(t *testing.T) {
	e := newEnv(t)
	holder := catalog.Lease{DB: e.db, Holder: [16]byte{1}, Name: "holder", Duration: e.timings.RelayLease}
	standby := catalog.Lease{DB: e.db, Holder: [16]byte{2}, Name: "standby", Duration: e.timings.RelayLease}
	taken, err := holder.Take(e.ctx)
	e.NoError(err)
	e.True(taken)
	e.postponeLeaseExpiry(clockStep)

	taken, err = standby.Take(e.ctx)
	e.NoError(err)
	e.False(taken)
	held, err := holder.Renew(e.ctx)
	e.NoError(err)
	e.True(held)
}

// later adds the step to a time in milliseconds.
func (e *env) later(millis string) string {
	n, err := strconv.ParseInt(millis, 10, 64)
	e.NoError(err)
	return strconv.FormatInt(n+clockStep.Milliseconds(), 10)
}

// setBackForConsumers moves the times of all leases, memberships and reports.
func (e *env) setBackForConsumers() {
	for _, key := range e.keys("*:owners:*") {
		for field, lease := range reply(e, e.redis.HGetAll(e.ctx, key)) {
			owner, deadline, _ := strings.Cut(lease, "@")
			e.do("hset", key, field, owner+"@"+e.later(deadline))
		}
	}
	for _, key := range e.keys("*:members:*") {
		for _, member := range reply(e, e.redis.ZRange(e.ctx, key, 0, -1)) {
			e.do("zincrby", key, clockStep.Milliseconds(), member)
		}
	}
	for _, key := range e.keys("*:reports:*") {
		for field, report := range reply(e, e.redis.HGetAll(e.ctx, key)) {
			written, document, _ := strings.Cut(report, " ")
			e.do("hset", key, field, e.later(written)+" "+document)
		}
	}
}

func TestConsumerThatDiesAsRedisClockGoesBackIsSucceeded(t *testing.T) {
	const lease = 2 * time.Second
	e := newEnv(t).tuned(func(v *wire.Timings) { v.ShardLease = lease })
	e.set("orders", relay.StreamSettings{Shards: 4})
	e.startRelay()
	dead := e.spawn(child{Name: "dead", Lease: lease})
	e.emit("orders", 20)
	e.wantApplied("orders")
	reports := func() group.Reports {
		return group.ReadReports(e.ctx, redisrun.New(e.redis), []group.Name{{Stream: "orders", Group: "billing"}})[0]
	}
	e.until("it has reported", func() bool { return len(reports().Members) == 1 && reports().Census != nil })
	dead.End(syscall.SIGKILL)
	e.setBackForConsumers()
	e.Empty(reports().Members)
	e.Greater(reports().CensusAge, time.Minute, "a census of unknown age is shown as fresh")

	e.consume(consumerkit.Config{Name: "successor"}, apply)
	e.emit("orders", 20)
	e.wantApplied("orders")
	e.until("the dead consumer's report is gone", func() bool {
		return !strings.Contains(fmt.Sprint(reply(e, e.redis.HVals(e.ctx, "tailpost:{orders}:reports:billing"))), `"name":"dead"`)
	})
}

// setBackForStream moves the times of a stream's deliveries and consumers. No command sets those to
// the future, so it edits the stream's dump, which has each as eight little-endian bytes.
func (e *env) setBackForStream(key string) {
	dump := []byte(reply(e, e.redis.Dump(e.ctx, key)))
	body := bytes.Clone(dump[:len(dump)-crc64.Size])
	now := uint64(reply(e, e.redis.Time(e.ctx)).UnixMilli())
	for i := 0; i+8 <= len(body); i++ {
		millis := binary.LittleEndian.Uint64(body[i:])
		if millis <= now && now-millis < uint64(patience.Milliseconds()) {
			binary.LittleEndian.PutUint64(body[i:], millis+uint64(clockStep.Milliseconds()))
		}
	}
	const redisPolynomial = 0x95ac9329ac4bc9b5
	checksum := ^crc64.Update(^uint64(0), crc64.MakeTable(redisPolynomial), body)
	e.do("restore", key, 0, binary.LittleEndian.AppendUint64(body, checksum), "replace")
}

func TestEntriesOfACompetitorThatDiesAsRedisClockGoesBackAreClaimed(t *testing.T) {
	e := newEnv(t).tuned(func(v *wire.Timings) { v.ShardLease = 2 * time.Second })
	e.inject("abandoned", "")
	e.do("xgroup", "create", "orders", "billing", "0")
	e.do("xreadgroup", "group", "billing", "dead", "streams", "orders", ">")
	e.setBackForStream("orders")
	pending := reply(e, e.redis.XPendingExt(e.ctx, &redis.XPendingExtArgs{
		Stream: "orders", Group: "billing", Start: "-", End: "+", Count: 1,
	}))
	e.Zero(pending[0].Idle)

	e.consume(consumerkit.Config{Name: "successor", Unordered: true, ClaimTimeout: time.Second}, apply)
	e.untilEffects(1)
	e.until("the dead consumer is removed", func() bool {
		return e.groupIs("orders", "billing", func(g redis.XInfoGroup) bool { return g.Consumers == 1 })
	})
}

func TestParkedKeysRunAfterPostgresClockGoesBack(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var d defect
	stop := e.consume(consumerkit.Config{Backoff: backoff(24 * time.Hour)}, d.handle)
	e.account("due", "d1", "d2")
	e.account("tomorrow", "t1")
	e.untilParked(3)
	stop()
	e.endWaitOfADay("due")
	e.shiftWaits(clockStep)

	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(2)
	e.Equal([]string{"d1", "d2"}, e.effects())
	e.Equal(1, e.count(keysDueInADay), "the other key keeps its wait")
}

func TestParkedKeySaysWhenItRunsThoughPostgresClockIsBehind(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var d defect
	stop := e.consume(consumerkit.Config{Backoff: backoff(30 * time.Minute)}, d.handle)
	e.account("k", "first")
	e.untilParked(1)
	stop()

	// To sessions that put this schema first, the clock has been an hour behind all along.
	e.exec(`CREATE SCHEMA behind;
		CREATE FUNCTION behind.clock_timestamp() RETURNS timestamptz RETURN pg_catalog.clock_timestamp() - interval '1 hour'`)
	e.shiftDueTimes(-time.Hour)
	behind := e.withDatabase(e.editURL(e.dbURL, func(u *url.URL) { u.RawQuery += "&search_path=behind,pg_catalog" }))
	waiters, err := store.Operator{DB: behind.db}.Ahead(e.ctx, "first")
	e.NoError(err)
	e.False(waiters[0].Due())
	e.WithinDuration(time.Now().Add(30*time.Minute), *waiters[0].NextTry, patience)
}
