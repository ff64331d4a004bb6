package integration

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// backlog commits n events of 256 bytes in one statement. Their ids are their numbers, from 1.
func (e *env) backlog(stream string, n int) {
	e.exec(`INSERT INTO tailpost.outbox (event_id, stream, key, payload)
		SELECT n, $1, n % 1000, convert_to(repeat('x', 256), 'UTF8') FROM generate_series(1, $2::int) n`, stream, n)
}

// wantBacklog checks inside Redis that the stream holds that backlog, once and in order.
func (e *env) wantBacklog(stream string, n int) {
	e.Helper()
	e.untilLength(stream, n)
	check := redis.NewScript(`
		local page = redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', 20000)
		for i, entry in ipairs(page) do
		  if tonumber(entry[2][2]) ~= ARGV[2] + i then return redis.error_reply('event ' .. entry[2][2] .. ' is out of place') end
		end
		return page[#page][1]`)
	for seen, after := 0, "0-0"; seen < n; seen += 20_000 {
		var err error
		after, err = check.Run(e.ctx, e.redis, []string{stream}, after, seen).Text()
		e.NoError(err)
	}
	e.Equal(n, e.length(stream))
}

func TestScaleRelayStoppedInMidDrainRepeatsNothing(t *testing.T) {
	e := newEnv(t)
	const events = 150_000
	e.backlog("orders", events)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL} {
		r := e.spawnRelay("a")
		e.untilLength("orders", min(e.length("orders")+1, events))
		r.End(signal)
	}
	e.startRelay()
	e.wantBacklog("orders", events)
}

func TestFrozenRelayThatWakesRepeatsNothing(t *testing.T) {
	e := newEnv(t)
	relays := map[string]relayProcess{"a": e.spawnRelay("a")}
	e.untilWorking("a")
	relays["b"] = e.spawnRelay("b")
	stop := e.load("orders")
	for _, turn := range [][2]string{{"a", "b"}, {"b", "a"}} {
		e.untilSent("orders", 40)
		relays[turn[0]].Signal(syscall.SIGSTOP)
		e.untilWorking(turn[1])
		e.untilLength("orders", len(e.sent.ids("orders")))
		relays[turn[0]].Signal(syscall.SIGCONT)
	}
	e.untilSent("orders", 100)
	stop()
	e.wantStream("orders")
}

// No promise rests on the lease: here it is taken from its holder again and again.
func TestTwoWorkingRelaysRepeatNothing(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.startRelay()
	stop := e.load("orders")
	for range 8 {
		e.expireLease()
		e.untilSent("orders", 50)
	}
	stop()
	e.wantStream("orders")
}

func TestCleanStopLeavesTheLeaseFree(t *testing.T) {
	e := newEnv(t)
	r := e.spawnRelay("a", "--log-format", "json")
	e.wantStream("orders")
	r.End(syscall.SIGTERM)
	e.Zero(r.State().ExitCode())
	e.Equal(1, e.count(leaseGivenUp))
	e.Positive(e.timesPrinted(`"relay":"a"`), "the log is in JSON")
}

func TestLostAppendReplyAddsNoDuplicate(t *testing.T) {
	e := newEnv(t)
	via, network := e.viaRedisProxy()
	via.startRelay()
	e.wantStream("orders")
	for _, losses := range []int{1, 4} { // the client's own retry gets through, or none does
		want := network.Lost() + losses
		network.LoseReplies("lose my reply", losses)
		e.write(outbox.Event{Stream: "orders", Payload: []byte("lose my reply")})
		e.until("the replies are lost", func() bool { return network.Lost() == want })
		e.wantStream("orders")
	}
}

func TestRedisThatRefusesWritesDelaysButLosesNothing(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		begin, end []any
		hold       wire.HoldKind
	}{
		"OOM":      {[]any{"config", "set", "maxmemory", 1}, []any{"config", "set", "maxmemory", 0}, wire.HoldNoMemory},
		"READONLY": {[]any{"replicaof", "127.0.0.1", "PORT"}, []any{"replicaof", "no", "one"}, wire.HoldRefused},
		"NOPERM":   {[]any{"acl", "setuser", "default", "-xadd"}, []any{"acl", "setuser", "default", "+xadd"}, wire.HoldRefused},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t).tuned(asInProduction)
			r := e.startRelay()
			e.wantStream("orders")
			if name == "READONLY" { // a replica of itself, which never syncs
				fault.begin[2] = reply(e, e.redis.ConfigGet(e.ctx, "port"))["port"]
			}
			e.do(fault.begin...)
			stop := e.load("orders")
			e.untilHeld("orders", fault.hold)
			e.untilSent("orders", 100)

			// Over three renewals of the lease, a busy loop would make thousands of calls.
			before := e.info("cmdstat_evalsha:calls=")
			e.untilRenewed(3)
			e.Less(e.info("cmdstat_evalsha:calls=")-before, 200)
			e.until("the relay is ready", func() bool { return r.Ready() == nil })

			e.do(fault.end...)
			stop()
			e.wantStream("orders")
			e.Equal(1, e.log.count(streamHeld))
			e.wantFewerLinesThan(6)
		})
	}
}

func TestRelayRidesOutTheNetwork(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		via   func(*env) (*env, *proxy.Proxy)
		state proxy.State
	}{
		"Redis cut":       {(*env).viaRedisProxy, proxy.Cut},
		"Redis silent":    {(*env).viaRedisProxy, proxy.Silent},
		"Postgres cut":    {(*env).viaPostgresProxy, proxy.Cut},
		"Postgres silent": {(*env).viaPostgresProxy, proxy.Silent},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			via, network := fault.via(e)
			r := via.spawnRelay("a")
			stop := e.load("orders")
			e.untilLength("orders", 10)
			e.untilStatus(r.url+"/readyz", http.StatusOK)

			network.Set(fault.state)
			e.untilStatus(r.url+"/readyz", http.StatusServiceUnavailable)
			e.untilStatus(r.url+"/healthz", http.StatusOK)
			e.untilSent("orders", 200)
			network.Set(proxy.Working)

			e.untilStatus(r.url+"/readyz", http.StatusOK)
			stop()
			e.wantStream("orders")
			e.wantFewerLinesThan(12)
		})
	}
}

func TestScaleMillionEventsInOneStatementDrainInBoundedMemory(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{MaxLen: 2_000_000})
	r := e.spawnPlainRelay("a")
	e.backlog("orders", 1_000_000)
	e.wantBacklog("orders", 1_000_000)

	// The heap's address space never shrinks, so it shows the peak. The events weigh 400 MiB.
	e.Less(e.scrape(r.url, "go_memstats_heap_sys_bytes"), 64<<20)
}

func TestScalePoolDefaultsChangeNothing(t *testing.T) {
	e := newEnv(t)
	e.backlog("bulk", 100_000) // sequencing it takes longer than the timeout
	e.withDatabase(e.dbURL + "&default_transaction_isolation=serializable&synchronous_commit=off&statement_timeout=50").startRelay()
	e.wantBacklog("bulk", 100_000)

	business := e.withDatabase(e.dbURL + "&default_transaction_isolation=serializable")
	stop := business.load("orders") // it fails the test if a transaction is aborted
	e.untilSent("orders", 200)
	stop()
	e.wantStream("orders")
}

func TestIdleRelayWritesOnlyItsLease(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.wantStream("orders")
	e.untilRows(checkpointAtHead, 1)
	before := e.relayWrites()
	e.untilRenewed(3)
	e.Equal(before, e.relayWrites())
}
