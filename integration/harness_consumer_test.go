package integration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
)

// Nothing makes an effect unique, so an event applied twice shows. n orders one key's effects.
const (
	effectsTable = `CREATE TABLE effects (n bigint GENERATED ALWAYS AS IDENTITY, event_id text, key text, attempt int, worker text)`
	insertEffect = `INSERT INTO effects (event_id, key, attempt, worker) VALUES ($1, $2, $3, $4)`
)

func apply(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	_, err := tx.Exec(ctx, insertEffect, m.ID, m.Key, m.Attempt, "")
	return err
}

func backoff(d time.Duration) func(int) time.Duration { return func(int) time.Duration { return d } }

// config fills in group billing of stream orders, and quick retries.
func (e *env) config(cfg consumerkit.Config) consumerkit.Config {
	if cfg.DB == nil {
		cfg.DB = e.pool(e.dbURL)
	}
	if cfg.Backoff == nil {
		cfg.Backoff = backoff(10 * time.Millisecond)
	}
	if cfg.Metrics == nil {
		cfg.Metrics = e.consumerMetrics
	}
	cfg.Redis = e.redis
	cfg.Logger = e.log.logger()
	cfg.Timings = new(e.timings)
	if cfg.Streams == nil {
		cfg.Stream = cmp.Or(cfg.Stream, "orders")
	}
	cfg.Group, cfg.Concurrency = cmp.Or(cfg.Group, "billing"), cmp.Or(cfg.Concurrency, 4)
	return cfg
}

func (e *env) consume(cfg consumerkit.Config, handle consumerkit.Handler) (stop func()) {
	return e.run(consumerkit.New(e.config(cfg), handle))
}

func (e *env) run(c *consumerkit.Consumer, err error) (stop func()) {
	e.NoError(err)
	return e.background(c.Run)
}

// deliveries counts those that had the outcome, over the consumers that have no registry of their own.
func (e *env) deliveries(outcome string) int {
	e.Helper()
	return e.metric(e.consumerMetrics, outcomes, outcome)
}

func (e *env) untilOutcome(outcome string) {
	e.Helper()
	e.until("a delivery is counted as "+outcome, func() bool { return e.deliveries(outcome) > 0 })
}

func (e *env) untilParked(n int) {
	e.Helper()
	e.until(fmt.Sprintf("%d events are parked", n), func() bool { return e.count(parkedRows) == n })
}

// untilGroup waits until status says so of group billing of stream orders.
func (e *env) untilGroup(what string, holds func(*status.Group) bool) (g *status.Group) {
	e.Helper()
	e.poll(what, 150*time.Millisecond, func() bool {
		current, err := status.Servers{DB: e.db, Redis: redisrun.New(e.redis)}.Status(e.ctx)
		if s := current.Stream("orders"); err == nil && s != nil {
			g = s.Group("billing")
		}
		return g != nil && holds(g)
	})
	return g
}

func (e *env) effects() []string { return column[string](e, `SELECT event_id FROM effects ORDER BY n`) }

func (e *env) untilEffects(n int) {
	e.Helper()
	e.until(fmt.Sprintf("there are %d effects", n), func() bool { return e.count("effects") >= n })
}

// untilAcknowledged waits until the group has acknowledged all that the keys hold.
func (e *env) untilAcknowledged(group string, keys ...string) {
	e.Helper()
	for _, key := range keys {
		e.until(fmt.Sprintf("%q has acknowledged all of %q", group, key), func() bool {
			stream, err := e.redis.XInfoStream(e.ctx, key).Result()
			return err == nil && stream.LastGeneratedID != "0-0" && e.groupIs(key, group, func(g redis.XInfoGroup) bool {
				return g.Pending == 0 && g.LastDeliveredID == stream.LastGeneratedID
			})
		})
	}
}

// wantApplied requires one effect for each event sent to the streams, and each key's in order.
func (e *env) wantApplied(streams ...string) {
	e.Helper()
	e.wantAppliedBut(nil, streams...)
}

// wantAppliedBut is wantApplied, but for these events, which must be the only dead letters.
func (e *env) wantAppliedBut(dead []string, streams ...string) {
	e.Helper()
	var all []string
	want := map[[2]string][]string{}
	for _, stream := range streams {
		for _, event := range e.sent.events(stream) {
			all = append(all, event.ID)
			if key := [2]string{stream, event.Key}; !slices.Contains(dead, event.ID) {
				want[key] = append(want[key], event.ID)
			}
		}
	}
	e.NotEmpty(all, "nothing was sent to %v", streams)
	e.until("every event is applied or dead", func() bool {
		return e.count(`(SELECT unnest($1::text[]) EXCEPT SELECT event_id FROM effects EXCEPT SELECT event_id FROM `+letterRows+`) missing`, all) == 0
	})
	e.ElementsMatch(dead, e.eventsIn(letterRows), "the dead letters")
	e.Zero(e.count(`effects WHERE event_id = ANY ($1)`, dead), "effects of dead letters")
	for key, ids := range want {
		e.wantSame(ids, column[string](e, `SELECT event_id FROM effects WHERE event_id IN (SELECT unnest($1::text[])) ORDER BY n`, ids), "key "+key[1])
	}
}

func (e *env) letters() []deadletter.Letter {
	var all []deadletter.Letter
	for _, namespace := range e.namespacesOfGroups() {
		letters, err := deadletter.Postgres{DB: e.db, Namespace: namespace}.List(e.ctx, deadletter.Filter{}, 100_000)
		e.NoError(err)
		all = append(all, letters...)
	}
	return all
}

func (e *env) lettersThatSay(text string) []deadletter.Letter {
	return slices.DeleteFunc(e.letters(), func(l deadletter.Letter) bool { return !strings.Contains(l.Error, text) })
}

func (e *env) untilLetters(n int) []deadletter.Letter {
	e.Helper()
	e.until(fmt.Sprintf("there are %d dead letters", n), func() bool { return len(e.letters()) >= n })
	return e.letters()
}
