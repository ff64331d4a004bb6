package integration

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func (e *env) stream(name string) *status.Stream {
	e.Helper()
	s := ask[status.Status](e, "status").Stream(name)
	e.NotNil(s, name)
	return s
}

func TestLagAfterABurstIsWithinATenth(t *testing.T) {
	t.Parallel()
	for _, shards := range []int{1, 4} {
		t.Run(strconv.Itoa(shards), func(t *testing.T) {
			e := newEnv(t)
			e.set("orders", relay.StreamSettings{Shards: shards})
			e.tailpost("group", "create", "orders", "billing")
			keys := wire.ShardKeys("orders", shards)
			r := e.startRelay()
			e.emit("orders", 64)
			e.untilGroup("they have come", func(g *status.Group) bool { return g.Lag == 64 })
			e.untilSwept()
			e.bulk(24_000, `CASE WHEN n % 10 > 0 THEN 'busy' ELSE n::text END`, `''`)
			e.until("all is appended", func() bool { return e.metric(r.metrics, "tailpost_appended_events_total") > 24_064 })
			for _, key := range keys {
				e.drain(key, "billing", 2)
			}
			e.InEpsilon(24_060, e.stream("orders").Group("billing").Lag, 0.1)

			r.stop()
			for _, key := range keys { // after which Redis has no lag to give, as 6.2 never has
				e.do("xdel", key, reply(e, e.redis.XRevRangeN(e.ctx, key, "+", "-", 1))[0].ID)
				e.do("xadd", key, "*", "event_id", "theirs")
			}
			g := e.stream("orders").Group("billing")
			e.InEpsilon(24_060, g.Lag, 0.1)
			e.False(g.LagExact || g.Unknown.Has(status.Lag))
		})
	}
}

func TestBacklogOfASkewedShardIsCounted(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 8, MaxLen: 10})
	e.startRelay()
	e.write(slices.Repeat([]outbox.Event{{Stream: "orders", Key: "one"}}, 400)...)
	e.untilHeld("orders", wire.HoldFull)
	e.untilCommand("the backlog is exact", func() bool { s := e.stream("orders"); return s.Backlog == 390 && s.BacklogExact })

	e.bulk(30_000, `'one'`, `''`)
	e.untilCommand("it is estimated", func() bool {
		s := e.stream("orders")
		return !s.BacklogExact && s.Backlog > 28_000 && s.Backlog < 33_000
	})
}

func TestTraceSaysWhatHappenedOrThatItIsUnknown(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.createGroup("orders", "billing")
	e.emit("orders", 1)
	e.drain("orders", "billing", 1)
	e.untilFloorIsHead()
	e.createGroup("orders", "late")
	e.tailpost("stream", "set", "orders", "--mode", "pubsub")
	e.emit("orders", 1)
	e.untilSwept()

	before := ask[status.Trace](e, "trace", "e1")
	e.Equal(status.Trimmed, before.Stage)
	e.Equal(status.Skipped, before.Groups[1].State)
	e.untilCommand("the next is published", func() bool { return ask[status.Trace](e, "trace", "e2").Stage == status.Published })

	e.exec(`SELECT tailpost.emit('later', '', event_id => at, deliver_at => at::timestamptz) FROM unnest('{infinity,20000-01-01}'::text[]) at`)
	for _, id := range []string{"infinity", "20000-01-01"} {
		e.Equal(status.Delayed, ask[status.Trace](e, "trace", id).Stage)
	}
	e.EqualValues(2, e.stream("later").Delayed)
}

func TestWhatRedisWillNotSayIsUnknownAndHasItsCause(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.declareGroup("orders", "plain")
	e.emit("orders", 3)
	e.wantApplied("orders")
	e.untilSwept()
	without := func(commands ...any) *env {
		name := fmt.Sprint(commands...)
		e.do(append([]any{"acl", "setuser", name, "on", ">secret", "allkeys", "allcommands"}, commands...)...)
		return e.withRedis(e.editURL(e.redisURL, func(u *url.URL) { u.User = url.UserPassword(name, "secret") }))
	}
	frozen, network := e.viaRedisProxy()
	network.Set(proxy.Silent)

	for cause, blind := range map[string]*env{"refuses to answer": without("-evalsha", "-eval"), "does not answer": frozen} {
		current := ask[status.Status](blind, "status")
		e.Contains(current.Problems[0].Text, cause)
		orders := current.Stream("orders")
		e.Zero(orders.Backlog)
		e.Equal(status.Figures{status.Length, status.StateName}, orders.Unknown)
		e.Subset(orders.Group("plain").Unknown, status.Figures{status.Lag, status.PendingSize, status.DeadLetters})

		trace := ask[status.Trace](blind, "trace", "e1")
		e.Contains(trace.Summary(), "is unknown")
		e.Equal([]status.Progress{status.Applied, status.Unseen}, []status.Progress{trace.Groups[0].State, trace.Groups[1].State})
	}
	e.Contains(without("-evalsha", "-eval").finding("abandoned_groups", status.Warning).Text, "unknown")
	e.Contains(without("-info").finding("redis", status.Warning).Text, "are unknown: NOPERM")
}

func TestLikelyMistakesOfSetupAreNamedByStatus(t *testing.T) {
	e := newEnv(t).tuned(func(v *wire.Timings) { v.ShardLease = time.Second })
	staging := e.withNewDatabase()
	e.tailpost("group", "create", "orders", "forgotten")
	for _, db := range []*env{e, staging} {
		db.startRelay()
		db.emit("orders", 5)
	}
	e.consume(consumerkit.Config{Stream: "ordres"}, apply)
	e.untilLogged(atWarn("redis_key", "ordres"))

	sources := fmt.Sprintf("source %s, and also by source %s", e.sourceID(), staging.sourceID())
	for _, text := range []string{sources, `group "billing" waits on the stream "ordres"`, `group "forgotten" of stream "orders" has no consumer, and has kept 10 entries`} {
		e.untilCommand("status says "+text, func() bool { return strings.Contains(e.try("status").out, text) })
	}
	e.Contains(e.finding("sources", status.Warning).Text, sources)
}

func TestTransactionIDsThatLoseTheirEpochAreShownAndMended(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 2)
	e.sequenceAll()
	e.moveToALaterEpoch()
	e.emit("orders", 2)
	e.Contains(e.try("status").out, "transaction ids have changed or gone back")
	e.startRelay()
	e.wantStream("orders")
}

func TestEveryCureCanBePasted(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	for _, name := range []string{"a. b", "a  b", "-a", "h", "a`b\n"} {
		e.set(name, relay.StreamSettings{MaxLen: 1})
		e.createGroup(name, "help")
		e.emit(name, 2)
		e.untilHeld(name, wire.HoldFull)
		c := &printedCure{env: e}
		commands := commandInCure.FindAllStringSubmatch(e.finding("held_streams", status.Problem).Cure, -1)
		e.succeed(c.atTerminal(commands[len(commands)-1][1]))
		e.wantEntries(name, e.sent.ids(name)[1])
		e.untilWell()
	}
}

func TestFlagGivenTwiceIsRefusedAndAVariableThatConfirmsIsNamed(t *testing.T) {
	e := newEnv(t)
	twice := e.try("--database-url", "postgres://ada:s3cr3t@127.0.0.1/a", "status", "--database-url", "postgres://ada:s3cr3t@127.0.0.1/b")
	e.Equal(2, twice.code)
	e.Contains(twice.errors, "--database-url is given twice")
	e.NotContains(twice.errors, "s3cr3t")

	e.tailpost("group", "create", "orders", "billing")
	cmd := e.command(shared.binary, "group", "drop", "orders", "billing")
	cmd.Env = append(cmd.Env, "TAILPOST_GROUP_DROP_YES=true")
	e.Contains(e.finish(cmd).errors, "because TAILPOST_GROUP_DROP_YES is set")
}
