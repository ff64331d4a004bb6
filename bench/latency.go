package main

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/outbox"
)

// order is a business transaction, with whatever else is to be part of it.
func (d database) order(also func(pgx.Tx) error) {
	check(pgx.BeginFunc(d.b.ctx, d, func(tx pgx.Tx) error {
		must(tx.Exec(d.b.ctx, insertOne, "ada"))
		return also(tx)
	}))
}

func (d database) send(event outbox.Event) {
	event.Stream, event.Type = "live", "order.created"
	d.order(func(tx pgx.Tx) error { return outbox.Write(d.b.ctx, tx, event) })
}

// stamped is a payload that carries a time.
func stamped(at time.Time) string { return fmt.Sprintf("%-256d", at.UnixNano()) }

// sendAtRate starts each send on time, whether or not earlier ones have ended. It returns when all have.
func (b *bench) sendAtRate(rate, events int, send func()) {
	var sending sync.WaitGroup
	period, began := time.Second/time.Duration(rate), time.Now()
	for n := range events {
		due := began.Add(time.Duration(n) * period)
		require(pause.For(b.ctx, time.Until(due)), "interrupted")
		sending.Go(send)
	}
	sending.Wait()
}

// delays sends at a fixed rate. It returns how many milliseconds after the time in its payload each event was read.
func (b *bench) delays(rate, events int, send func()) (ms []float64) {
	last := "0-0"
	for _, entry := range b.redis.XRevRangeN(b.ctx, "live", "+", "-", 1).Val() {
		last = entry.ID
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() { b.sendAtRate(rate, events, send) })
	for len(ms) < events {
		read := must(b.redis.XRead(b.ctx, &redis.XReadArgs{Streams: []string{"live", last}, Block: 30 * time.Second}).Result())
		now := time.Now()
		for _, entry := range read[0].Messages {
			sent := must(strconv.ParseInt(strings.TrimSpace(fmt.Sprint(entry.Values["payload"])), 10, 64))
			ms, last = append(ms, now.Sub(time.Unix(0, sent)).Seconds()*1000), entry.ID
		}
	}
	return ms
}

func (d database) sendNow() { d.send(outbox.Event{Payload: []byte(stamped(time.Now()))}) }

func (b *bench) at1000(name string, send func()) (p50, p99 float64) {
	ms := b.delays(1000, 6000, send)
	p50 = b.add("latency at 1,000/s: "+name+", p50", "ms", quantile(ms, 0.5))
	p99 = b.add("latency at 1,000/s: "+name+", p99", "ms", quantile(ms, 0.99))
	return p50, p99
}

func (b *bench) latency() {
	d := b.newDatabase("latency")
	defer d.drop()
	for range b.rounds {
		bare50, bare99 := b.at1000("dual write", func() {
			payload := stamped(time.Now())
			d.order(func(pgx.Tx) error { return nil })
			addEntry(b, b.redis, "live", uuid.NewString(), "", payload)
		})
		relay := d.startRelay()
		d.untilRelayed()
		p50, p99 := b.at1000("Tailpost", d.sendNow)
		b.add("latency at 1,000/s: over the dual write, p50", "ms", p50-bare50)
		b.add("latency at 1,000/s: over the dual write, p99", "ms", p99-bare99)
		b.add("latency at 3/s: Tailpost, p90", "ms", quantile(b.delays(3, 30, d.sendNow), 0.9))
		relay.stop()
	}
}

// logSize depends on the rate, since the log has a row for each poll that finds events.
func (b *bench) logSize() {
	const events, sizeSQL = 3000, `SELECT pg_total_relation_size('tailpost.log')`
	d := b.newDatabase("log")
	defer d.drop()
	defer d.startRelay().stop()
	d.untilRelayed()
	for range b.rounds {
		before := d.number(sizeSQL)
		b.delays(100, events, d.sendNow)
		b.add("size: log, at 100/s", "bytes/event", float64(d.number(sizeSQL)-before)/events)
	}
}

// burdened is latency beside a large table, and then an old snapshot too.
func (b *bench) burdened() {
	d := b.newDatabase("burdened")
	defer d.drop()
	d.exec(`SELECT tailpost.set_stream('s0', max_len => 1000, on_full => 'trim')`)
	d.exec(fmt.Sprintf(fillSQL, "tailpost.outbox"), 2*b.events, 1, len(payload))
	defer d.startRelay().stop()
	d.untilRelayed()
	b.until(100*time.Millisecond, func() bool { return d.number(`SELECT count(*) FROM tailpost.lanes WHERE NOT behind`) == 2 })
	d.settle()
	for range b.rounds {
		b.at1000("2M rows, analyzed", d.sendNow)
	}
	old := must(d.BeginTx(b.ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}))
	must(old.Exec(b.ctx, `SELECT pg_current_xact_id()`))
	for range b.rounds {
		b.at1000("and an old snapshot", d.sendNow)
	}
	check(old.Rollback(b.ctx))
}

// untilRelayed sends an event, and returns how long it took to arrive.
func (d database) untilRelayed() time.Duration {
	before := d.b.length("probe")
	d.exec(`SELECT tailpost.emit('probe', '')`)
	return d.b.until(2*time.Millisecond, func() bool { return d.b.length("probe") > before })
}
