package integration

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/relay"
)

var (
	tortureTime = flag.Duration("torture.time", 0, "go on for this long; every fault comes at least once")
	tortureSeed = flag.Uint64("torture.seed", 1, "seed of the schedule; 0 picks one")
)

// A torture is producers, relays and consumers as processes, under two schedules of faults that
// overlap: one for the processes and their networks, one for the servers.
type torture struct {
	*env
	began    time.Time
	postgres localstack.Postgres
	server   localstack.Redis
	// The first relay and the first consumer are never killed, so that they live through every other fault.
	producers, relays, consumers []*actor
	auditors                     []*auditor

	// front leads to whichever Postgres is the primary.
	front *proxy.Proxy
	// published has the ranges of outbox ids during which sharedStream only published.
	published []string

	mu      sync.Mutex
	history []string
	// dealt and effective count each kind of fault.
	dealt, effective map[string]int
}

// An actor is a process behind networks of its own.
type actor struct {
	*localstack.Process
	name, url           string
	spawn               func()
	toPostgres, toRedis *proxy.Proxy
}

func TestLocalTorture(t *testing.T) {
	seed := *tortureSeed
	for seed == 0 {
		seed = rand.Uint64N(1e9)
	}
	w := startTorture(t, seed, 0)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d; the faults were:\n%s", seed, strings.Join(w.history, "\n"))
		}
	})
	t.Log("seed", seed)

	var schedules sync.WaitGroup
	schedules.Go(func() { w.deal(rand.New(rand.NewPCG(seed, 1)), processFaults) })
	schedules.Go(func() { w.deal(rand.New(rand.NewPCG(seed, 2)), serverFaults) })
	schedules.Wait()
	w.False(t.Failed())

	w.tailpost("group", "pause", "orders", "billing")
	w.untilFlowing()
	for _, p := range w.producers {
		p.End(syscall.SIGKILL)
	}
	w.untilRows(pausesThatConsumersSaw, 1)
	w.checkReports()
	w.tailpost("group", "resume", "orders", "billing")
	w.check()
	for _, a := range append(w.relays, w.consumers...) {
		a.End(syscall.SIGTERM)
		w.Zero(a.State().ExitCode(), "%s ends with %s", a.name, a.State())
	}
	var faults, effective int
	for name, n := range w.dealt {
		faults, effective = faults+n, effective+w.effective[name]
		w.Positive(w.effective[name], "%q never took effect", name)
	}
	t.Logf("%d faults, %d seen to take effect, %d events, %d given up", faults, effective, w.count("ledger"), w.count(discardedRows))
	for sign, query := range map[string]logQuery{
		"a panic":                atWarn("error", "panic: boom"),
		"an abandoned handler":   atError("event_id", anyValue, "events", anyValue),
		"a parked event":         atInfo("event_id", anyValue, "due", anyValue),
		"a dead letter":          atError("event_id", anyValue, "attempts", anyValue),
		"an unavailable service": serviceUnavailable,
		"a new shard count":      atInfo("stream", "orders", "shards", anyValue),
	} {
		w.Positive(w.log.count(query), "nobody ever logged %s", sign)
	}
}

// serviceUnavailable is a consumer's line for an event that met the outage of the handlers' service.
var serviceUnavailable = atWarn("event_id", anyValue, "error", errDown.Error())

// Unless a transaction asks otherwise, a crash can take its commit back.
var tortureSettings = []string{"autovacuum_naptime=10s", "synchronous_commit=off", "wal_writer_delay=10s", "wal_writer_flush_after=1GB"}

func startTorture(t *testing.T, seed uint64, remember time.Duration) *torture {
	t.Helper()
	e := bareEnv(t)
	w := &torture{postgres: e.startPostgres(tortureSettings...), server: e.startRedis(), began: time.Now(), dealt: map[string]int{}, effective: map[string]int{}}
	front, address := e.proxyFor(w.postgres.URL("postgres"))
	w.front, w.env = front, e.withDatabase(address+"&synchronous_commit=on").withRedis(w.server.URL()).migrated()
	w.dbURL = address
	w.exec(ledgerSchema)
	w.onCommit(`true`, `PERFORM pg_sleep(0.3), set_config('torture.slow', '', true) WHERE current_setting('torture.slow', true) = 'on'`)
	w.set("orders", relay.StreamSettings{Shards: 3, Keep: 2 * time.Second, MaxLen: 500})
	w.tailpost("group", "create", "orders", "billing")
	for _, stream := range []string{"audit", "fragile", sharedStream} {
		w.set(stream, relay.StreamSettings{Keep: 5 * time.Second})
		w.tailpost("group", "create", stream, "auditor")
		w.auditors = append(w.auditors, w.audit(stream))
	}

	w.producers = w.cast("producer", 2, func(e *env, a *actor) {
		seed++
		a.Process = e.spawn(child{Name: a.name, Produces: seed})
	})
	w.relays = w.cast("relay", 2, func(e *env, a *actor) {
		r := e.spawnRelay(a.name, "--retention", "5s")
		a.Process, a.url = r.Process, r.url
	})
	perTx := map[string]int{"consumer-0": 16, "consumer-1": 4}
	w.consumers = w.cast("consumer", 3, func(e *env, a *actor) {
		address := e.freeAddress()
		a.Process, a.url = e.spawn(child{Name: a.name, Flaky: true, Wild: true, EventsPerTx: perTx[a.name], Remember: remember, Listen: address}), "http://"+address
	})
	w.background(w.mend)
	w.untilFlowing()
	return w
}

// mend is the operator, who releases the keys that are held. A command may fail, like all else.
func (w *torture) mend(ctx context.Context) error {
	for pause.For(ctx, 2*time.Second) {
		w.try("dlq", "retry", "--type", "mendable")
		w.try("dlq", "discard", "--type", "bad", "--yes")
	}
	return nil
}

func (w *torture) cast(role string, n int, spawn func(*env, *actor)) (actors []*actor) {
	for i := range n {
		a := &actor{name: role + "-" + strconv.Itoa(i)}
		var e *env
		e, a.toPostgres = w.viaPostgresProxy()
		e, a.toRedis = e.viaRedisProxy()
		a.spawn = func() { spawn(e, a) }
		a.spawn()
		actors = append(actors, a)
	}
	return actors
}

// deal inflicts the faults in shuffled rounds. A seed fixes the schedule, but not the interleaving.
func (w *torture) deal(random *rand.Rand, faults []fault) {
	for !w.Failed() {
		dealt := false
		for _, i := range random.Perm(len(faults)) {
			f := faults[i]
			w.mu.Lock()
			owed := w.effective[f.name] == 0 && w.dealt[f.name] < 10
			w.mu.Unlock()
			if !owed && time.Since(w.began) > *tortureTime {
				continue
			}
			w.note("%s", f.name)
			effective := f.inflict(w, random)
			w.mu.Lock()
			if w.dealt[f.name]++; effective {
				w.effective[f.name]++
			}
			w.mu.Unlock()
			if linger(random, time.Second); random.IntN(3) == 0 {
				w.untilFlowing()
			}
			dealt = true
		}
		if !dealt {
			return
		}
	}
}

// linger is part of the schedule: it is how long a fault lasts.
func linger(random *rand.Rand, most time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(most))))
}

func (w *torture) note(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history = append(w.history, fmt.Sprintf("%s %8.2fs ", time.Now().Format("15:04:05.000"), time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

// untilFlowing waits until events that are yet to be written have come through the audit stream.
func (w *torture) untilFlowing() {
	w.Helper()
	now := time.Now()
	w.until("new events flow", func() bool { return w.Failed() || w.auditors[0].newest().After(now) })
}
