package main

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/receipt"
)

// A receiptRig is a relay, a consumer that notes when each handler returned, and a client with servers of its own.
type receiptRig struct {
	database
	client      *receipt.Client
	clientDB    *pgxpool.Pool
	clientRedis *redis.Client
	// handledAt has a time for each event id. The effect commits just after it, so the measures include that commit.
	handledAt sync.Map
}

// receipts measures how soon a wait ends after its event's effect, and what many waits cost.
func (b *bench) receipts() {
	rig := &receiptRig{database: b.newDatabase("receipts")}
	defer rig.drop()
	defer rig.startRelay().stop()
	defer rig.startConsumer()()
	rig.clientDB = must(pgxpool.New(b.ctx, b.postgres.URL(rig.name)+"&pool_max_conns=20"))
	defer rig.clientDB.Close()
	rig.clientRedis = redis.NewClient(&redis.Options{Addr: b.server.Addr(), ClientName: "waiters"})
	defer rig.clientRedis.Close()
	rig.client = must(receipt.New(receipt.Config{DB: rig.clientDB, Redis: rig.clientRedis}))
	rig.sendAndWait(outbox.NewID())

	for range b.rounds {
		rig.measureAlone()
	}
	for range b.rounds {
		rig.measureThousand()
	}
	b.add("receipts: connections opened to Postgres", "", float64(rig.clientDB.Stat().NewConnsCount()))
	clients := must(b.redis.ClientList(b.ctx).Result())
	b.add("receipts: connections to Redis", "", float64(strings.Count(clients, "name=waiters ")))
}

func (r *receiptRig) startConsumer() (stop func()) {
	config := consumerkit.Config{
		DB: r.Pool, Redis: r.b.redis, Stream: "live", Group: "billing", Logger: slog.New(slog.DiscardHandler),
	}
	consumer := must(consumerkit.New(config, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		_, err := tx.Exec(ctx, insertOne, m.Key)
		r.handledAt.Store(m.ID, time.Now())
		return err
	}))
	return r.b.inBackground(func(ctx context.Context) { check(consumer.Run(ctx)) })
}

// sendAndWait returns how many milliseconds after the event's handler the wait has ended.
func (r *receiptRig) sendAndWait(eventID string) float64 {
	r.send(outbox.Event{ID: eventID, Key: eventID})
	ctx, cancel := context.WithTimeout(r.b.ctx, time.Minute)
	defer cancel()
	check(r.client.Wait(ctx, eventID, "billing"))
	value, _ := r.handledAt.Load(eventID)
	handledAt, wasHandled := value.(time.Time)
	require(wasHandled, "the wait for %s ended early", eventID)
	return time.Since(handledAt).Seconds() * 1000
}

func (r *receiptRig) measureAlone() {
	const events, rest = 20, 200 * time.Millisecond
	var delays []float64
	for range events {
		pause.For(r.b.ctx, rest)
		delays = append(delays, r.sendAndWait(outbox.NewID()))
	}
	r.b.add("receipts, idle: after the handler, p50", "ms", quantile(delays, 0.5))
	r.b.add("receipts, idle: after the handler, p90", "ms", quantile(delays, 0.9))
}

func (r *receiptRig) measureThousand() {
	const waiters = 1000
	delays := make([]float64, waiters)
	prefix := outbox.NewID()
	transactionsBefore := r.clientDB.Stat().AcquireCount()
	var waiting sync.WaitGroup
	for n := range waiters {
		waiting.Go(func() { delays[n] = r.sendAndWait(prefix + strconv.Itoa(n)) })
	}
	waiting.Wait()

	name := fmt.Sprintf("receipts, %d at once: ", waiters)
	r.b.add(name+"after the handler, p50", "ms", quantile(delays, 0.5))
	r.b.add(name+"after the handler, p99", "ms", quantile(delays, 0.99))
	r.b.add(name+"look-ups in Postgres", "", float64(r.clientDB.Stat().AcquireCount()-transactionsBefore))
}
