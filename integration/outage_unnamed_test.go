package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

var errMailDown = errors.New("the mail service refuses connections")

// A mailService is what the events of type "mail" need. Until it is up, they fail with a plain error.
type mailService struct {
	up      atomic.Bool
	refused atomic.Int64
}

func (s *mailService) send(m consumerkit.Message) error {
	if m.Type != "mail" || s.up.Load() {
		return nil
	}
	s.refused.Add(1)
	return errMailDown
}

func (s *mailService) handle(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	if err := s.send(m); err != nil {
		return err
	}
	return apply(ctx, tx, m)
}

// untilProbed waits for more calls than the keys have attempts between them.
func (e *env) untilProbed(s *mailService) {
	e.Helper()
	seen := s.refused.Load()
	e.until("the service has been probed", func() bool { return s.refused.Load() > seen+25 })
}

// mail writes an event of type "mail" for each key.
func (e *env) mail(keys ...string) {
	e.Helper()
	events := make([]outbox.Event, len(keys))
	for i, key := range keys {
		events[i] = outbox.Event{Stream: "orders", Key: key, Type: "mail"}
	}
	e.write(events...)
}

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

func (e *env) untilOutage() status.Outage {
	e.Helper()
	return e.untilGroup("it reports an outage", func(g *status.Group) bool { return !g.Outage.Since.IsZero() }).Outage
}

func (e *env) untilNoOutage() {
	e.Helper()
	e.untilGroup("it reports no outage", func(g *status.Group) bool {
		return len(g.Members) > 0 && g.Outage.Since.IsZero()
	})
}

func (e *env) waiters() []store.Waiter {
	e.Helper()
	waiters, err := store.Operator{DB: e.db}.List(e.ctx, deadletter.Filter{}, 1000)
	e.NoError(err)
	return waiters
}

// untilLettersAmidSuccesses keeps writing healthy events until there are n dead letters. Without those, events that
// fail on three keys would be in an outage.
func (e *env) untilLettersAmidSuccesses(n int, writeHealthy func()) {
	e.Helper()
	e.poll(fmt.Sprintf("there are %d dead letters", n), 100*time.Millisecond, func() bool {
		writeHealthy()
		return e.count(letterRows) >= n
	})
}

// injectHealthy adds an entry that has the key "healthy", and an id of its own.
func (e *env) injectHealthy() { e.inject(outbox.NewID(), "healthy") }

func TestOutageThatTheHandlerDoesNotNameKillsNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"pgx", "shared SQL", "batch", "two-step pgx", "unordered", "Redis only"} {
		t.Run(kind, func(t *testing.T) {
			e := newEnv(t).tuned(quickly)
			e.mail(numbered("user", 10)...)
			e.mail(numbered("user", 10)...)
			e.relayed()
			var service mailService
			e.consumeMail(kind, &service)

			outage := e.untilOutage()
			e.Equal("mail", outage.Type)
			e.Equal(errMailDown.Error(), outage.Error)
			e.untilProbed(&service)
			e.emit("orders", 16)
			e.untilEffects(16)
			if kind != "Redis only" {
				e.untilAcknowledged("billing", "orders")
			}

			service.up.Store(true)
			e.untilEffects(36)
			if kind != "unordered" {
				e.wantApplied("orders")
			}
			e.Equal([]int{1}, column[int](e, `SELECT DISTINCT attempt FROM effects`))
			e.Zero(e.deliveries("dead"))
			e.untilNoOutage()
		})
	}
}

// consumeMail starts a consumer of the kind, whose events would die within a second if their failures counted.
func (e *env) consumeMail(kind string, service *mailService) {
	cfg := consumerkit.Config{MaxAttempts: 3, Backoff: backoff(200 * time.Millisecond)}
	switch kind {
	case "unordered":
		cfg.Unordered = true
		e.consume(cfg, service.handle)
	case "Redis only":
		cfg = e.config(cfg)
		cfg.DB = nil
		cfg.SkipDeadLetters = true
		e.run(consumerkit.NewRedisOnly(cfg, func(ctx context.Context, m consumerkit.Message) error {
			return pgx.BeginFunc(ctx, e.db, func(tx pgx.Tx) error { return service.handle(ctx, tx, m) })
		}))
	default:
		e.runScript(kind, cfg, func(m consumerkit.Message, exec func(string, ...any) error) error {
			return errors.Join(service.send(m), exec(insertEffect, m.ID, m.Key, m.Attempt, ""))
		})
	}
}

func TestOutageIsShownAcrossAChangeOfOwnerAndEndsWithTheFixedDeploy(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	r := e.startRelay()
	var broken mailService
	cfg := consumerkit.Config{Name: "first", Backoff: backoff(time.Hour)}
	e.mail(numbered("user", 200)...)
	stop := e.consume(cfg, broken.handle)
	began := e.untilOutage().Since
	e.untilParked(200)
	stop()

	cfg.Name = "second"
	stop = e.consume(cfg, broken.handle)
	g := e.untilGroup("the successor reports it", func(g *status.Group) bool {
		return len(g.Members) == 1 && g.Members[0].Name == "second" && !g.Outage.Since.IsZero()
	})
	e.WithinDuration(began, g.Outage.Since, time.Millisecond)
	e.trouble("has been in an outage for", `events of type "mail"`, errMailDown.Error())
	e.Contains(e.tailpost("parked", "list"), "when the outage ends")
	e.untilCommand("a trace says why an event waits", func() bool {
		return strings.Contains(ask[status.Trace](e, "trace", "e100").Groups[0].Reason, "outage")
	})
	e.until("the gauges show it", func() bool { return e.metric(r.metrics, "tailpost_group_outage_type", "mail") == 1 })
	stop()

	// No probe can be what starts them, since the first would come after an hour.
	cfg.Name = "fixed"
	e.tuned(func(v *wire.Timings) { v.Probe.First = time.Hour }).consume(cfg, apply)
	e.wantApplied("orders")
	e.untilWell()
}

func TestOutageRefundsAndWakesKeysThatAnEarlierOwnerParked(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.startRelay()
	var service mailService
	cfg := consumerkit.Config{Backoff: backoff(time.Hour)}
	stop := e.consume(cfg, service.handle)
	e.mail("ada", "bob")
	e.untilParked(2)
	for _, waiter := range e.waiters() {
		e.Equal(1, waiter.Attempts)
	}
	stop()

	stop = e.consume(cfg, service.handle)
	e.mail("cy")
	e.untilParked(3)
	e.until("the failures are refunded", func() bool {
		return !slices.ContainsFunc(e.waiters(), func(w store.Waiter) bool { return w.Attempts > 0 })
	})
	stop()

	service.up.Store(true)
	e.consume(cfg, service.handle)
	e.wantApplied("orders")
	e.Equal([]int{1}, column[int](e, `SELECT DISTINCT attempt FROM effects`))
}

func TestReplicasThatEachSeeFewKeysFailRecogniseTheOutage(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.set("orders", relay.StreamSettings{Shards: 2})
	e.startRelay()
	var service mailService
	for _, name := range []string{"a", "b"} {
		e.consume(consumerkit.Config{Name: name, Backoff: backoff(time.Hour)}, service.handle)
	}
	e.emit("orders", 16)
	e.until("each has a shard", func() bool {
		owners := map[string]bool{}
		for _, key := range wire.ShardKeys("orders", 2) {
			for _, consumer := range e.redis.XInfoConsumers(e.ctx, key, "billing").Val() {
				owners[consumer.Name] = true
			}
		}
		return len(owners) == 2
	})
	e.untilEffects(16)

	var perShard [2]int
	for _, key := range numbered("user", 20) {
		shard := wire.ShardOf([]byte(key), nil, 2)
		if perShard[shard] < 2 {
			perShard[shard]++
			e.mail(key)
		}
	}
	e.untilGroup("both report it", func(g *status.Group) bool {
		return len(g.Members) == 2 && g.Members[0].Type == "mail" && g.Members[1].Type == "mail"
	})
	service.up.Store(true)
	e.wantApplied("orders")
	e.Equal([]int{1}, column[int](e, `SELECT DISTINCT attempt FROM effects`))
}

func TestPoisonEventsOnAQuietStreamAreShownAndDieOnceOthersSucceed(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	for _, key := range numbered("poison", 3) {
		e.inject(key, key)
	}
	e.tailpost("group", "create", "orders", "billing")
	outageShown := make(chan struct{})
	e.consume(consumerkit.Config{MaxAttempts: 2}, func(ctx context.Context, _ pgx.Tx, m consumerkit.Message) error {
		if m.Key == "healthy" {
			return nil
		}
		// On a slow machine, one event could otherwise die before the other two have been tried.
		if m.Attempt > 1 {
			select {
			case <-outageShown:
			case <-ctx.Done():
			}
		}
		return errors.New("no such customer")
	})
	e.Equal("no such customer", e.untilOutage().Error)
	close(outageShown)
	e.untilParked(3)
	e.Empty(e.letters())

	e.untilLettersAmidSuccesses(3, e.injectHealthy)
	e.untilNoOutage()
}

func TestHealthyEventsAreFoundBehindABrokenTenant(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.startRelay()
	tenant := service{prefix: "tenant"}
	e.consume(consumerkit.Config{}, tenant.handle)
	e.mail(numbered("tenant", 40)...)
	e.untilParked(40)

	e.mail(numbered("user", 100)...)
	e.untilEffects(100)
	tenant.up.Store(true)
	e.wantApplied("orders")
}

func TestOwnerThatWasFrozenInAnOutageStopsReportingIt(t *testing.T) {
	e := newEnv(t).tuned(quickly)
	e.exec(`CREATE TABLE outage AS SELECT false AS is_named`)
	e.startRelay()
	e.emit("orders", 32)
	frozen := e.spawn(child{Name: "frozen", Lease: 2 * time.Second, Wild: true})
	e.untilOutage()
	frozen.Signal(syscall.SIGSTOP)

	e.consume(consumerkit.Config{Name: "successor"}, apply)
	e.wantApplied("orders")
	frozen.Signal(syscall.SIGCONT)
	e.untilGroup("both report, and neither an outage", func(g *status.Group) bool {
		return len(g.Members) == 2 && g.Outage.Since.IsZero()
	})
}

func TestPushTakesBadRequestsForEveryKeyAsAnOutage(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 40)
	e.relayed()
	var secretIsRight atomic.Bool
	var accepted atomic.Int64
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !secretIsRight.Load() {
			http.Error(w, "bad signature", http.StatusBadRequest)
			return
		}
		accepted.Add(1)
	}))
	t.Cleanup(receiver.Close)
	e.start(e.command(shared.binary, "push", "orders", "billing",
		"--url", receiver.URL, "--max-attempts", "2", "--listen", "off"))

	e.Contains(e.untilOutage().Error, "bad signature")
	e.untilParked(40)
	secretIsRight.Store(true)
	e.until("every event is delivered", func() bool { return accepted.Load() == 40 })
	e.Empty(e.letters())
}
