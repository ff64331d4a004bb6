package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
)

const perSecond = "events/s"

var payload = strings.Repeat("x", 256)

// fillSQL writes $1 events over $2 streams, with payloads of $3 bytes, into the table %s.
const fillSQL = `
	INSERT INTO %s (stream, key, type, payload)
	SELECT 's' || n %% $2::int, n %% 1000, 'order.created', convert_to(repeat('x', $3::int), 'UTF8') FROM generate_series(1, $1::int) n`

// A backlog is a database that each round copies, so that all start alike.
type backlog struct {
	database
	events, streams int
}

func (b *bench) newBacklog(name string, events, streams int, fill func(database)) backlog {
	d := b.newDatabase(name)
	fill(d)
	d.settle()
	d.Reset()
	return backlog{d, events, streams}
}

func (b *bench) outboxBacklog(name string, events, streams, bytes int) backlog {
	return b.newBacklog(name, events, streams, func(d database) { d.fillOutbox(events, streams, bytes) })
}

func (d database) fillOutbox(events, streams, bytes int) {
	d.exec(`SELECT tailpost.set_stream('s0', max_len => 1e9::bigint)`)
	d.exec(fmt.Sprintf(fillSQL, "tailpost.outbox"), events, streams, bytes)
}

func (l backlog) drainCopy(start func(database) process) (rate, peakMiB float64) {
	l.Reset()
	original := l.database
	l.database = l.b.create("copy", original.name)
	defer l.drop()
	l.exec(`CHECKPOINT`)
	return l.drain(start)
}

// drain times a relay from the start of its process to the last event's arrival.
func (l backlog) drain(start func(database) process) (rate, peakMiB float64) {
	began := time.Now()
	relay := start(l.database)
	l.b.until(10*time.Millisecond, func() bool { return l.b.length("s0") >= l.events/l.streams })
	l.b.until(10*time.Millisecond, func() bool { return l.arrived() >= l.events })
	rate, peakMiB = float64(l.events)/time.Since(began).Seconds(), relay.peakMiB()
	relay.stop()
	require(l.arrived() == l.events, "%d of %d events arrived", l.arrived(), l.events)
	return rate, peakMiB
}

func (l backlog) arrived() int {
	const sumLengths = `
		local sum = 0
		for n = 0, ARGV[1] - 1 do
		  sum = sum + redis.call('XLEN', 's' .. n)
		end
		return sum`
	return must(l.b.redis.Eval(l.b.ctx, sumLengths, nil, l.streams).Int())
}

func addEntry(b *bench, to redis.Cmdable, stream, id, key, payload string) {
	to.XAdd(b.ctx, &redis.XAddArgs{Stream: stream, Values: []string{
		"event_id", id, "type", "order.created", "key", key, "created_at", "2026-03-01T14:30:00.123456Z", "payload", payload,
	}})
}

// addEntries appends entries that are made in memory, in pipelines of a thousand. Their ids rise, as UUIDv7s do.
func (b *bench) addEntries(events int, key func(n int) string) {
	prefix, pipe := uuid.Must(uuid.NewV7()).String()[:27], b.redis.Pipeline()
	for n := 1; n <= events; n++ {
		if addEntry(b, pipe, "s0", prefix+strconv.Itoa(1e8+n), key(n), payload); n%1000 == 0 || n == events {
			must(pipe.Exec(b.ctx))
		}
	}
}

func (b *bench) bareXADD(events int) (rate float64) {
	b.flush()
	began := time.Now()
	b.fillStream(events, manyKeys)
	return float64(events) / time.Since(began).Seconds()
}

func (b *bench) drain() {
	one := b.outboxBacklog("one", b.events, 1, len(payload))
	defer one.drop()
	outboxBytes := one.number(`SELECT pg_total_relation_size('tailpost.outbox')`)
	b.add("size: outbox with its indexes", "bytes/event", float64(outboxBytes)/float64(b.events))

	for range b.rounds {
		limit := b.add("drain: bare XADD", perSecond, b.bareXADD(b.events))
		rate, peak := one.drainCopy(database.startRelay)
		b.add("drain: Tailpost", perSecond, rate)
		b.add("drain: Tailpost, peak memory", "MiB", peak)
		b.add("drain: Tailpost / bare XADD", "ratio", rate/limit)
		b.add("size: entry in Redis", "bytes/event", float64(b.memory())/float64(b.events))
	}
}

func (b *bench) peers() {
	one := b.outboxBacklog("one", b.events, 1, len(payload))
	textbook := b.newBacklog("textbook", b.events, 1, func(d database) {
		d.exec(textbookTable)
		d.exec(fmt.Sprintf(fillSQL, "textbook"), b.events, 1, len(payload))
	})
	// A smaller backlog saves minutes, and is to its advantage.
	watermill := b.newBacklog("watermill", b.events/20, 1, func(d database) { fillWatermill(d, b.events/20) })
	many := b.outboxBacklog("many", b.events, 10_000, len(payload))
	for range b.rounds {
		rate, _ := one.drainCopy(database.startRelay)
		for _, peer := range []struct {
			name string
			backlog
		}{{"textbook relay", textbook}, {"Watermill", watermill}} {
			theirs, _ := peer.drainCopy(func(d database) process { return d.startPeer(peer.name) })
			b.add("drain: Tailpost / "+peer.name, "ratio", rate/b.add("drain: "+peer.name, perSecond, theirs))
		}
		spread, peak := many.drainCopy(database.startRelay)
		b.add("drain: 10,000 streams / one", "ratio", b.add("drain: 10,000 streams", perSecond, spread)/rate)
		b.add("drain: 10,000 streams, peak memory", "MiB", peak)
	}
	for _, l := range []backlog{one, many, textbook, watermill} {
		l.drop()
	}
}

// backlog measures what waits on a large one: its own first event, another stream's, and a search.
func (b *bench) backlog() {
	l := b.outboxBacklog("large", 2*b.events, 1, len(payload))
	defer l.drop()
	for range b.rounds {
		d := b.create("copy", l.name)
		began, relay := time.Now(), d.startRelay()
		b.until(5*time.Millisecond, func() bool { return b.length("s0") > 0 })
		b.add("backlog of 2M: its first event", "s", time.Since(began).Seconds())
		b.add("backlog of 2M: another stream's new event", "s", d.untilRelayed().Seconds())
		b.until(50*time.Millisecond, func() bool { return b.length("s0") == l.events })
		b.add("backlog of 2M: its last event", "s", time.Since(began).Seconds())
		relay.stop()
		for name, key := range map[string]string{"a page of a key's events": "7", "a key that has none": "none"} {
			began = time.Now()
			d.spawn(b.command, "events", "--key", key).State()
			b.add("outbox of 2M: "+name, "s", time.Since(began).Seconds())
		}
		d.drop()
	}
}

func (b *bench) payloads() {
	l := b.outboxBacklog("payloads", 100, 1, 8<<20)
	defer l.drop()
	for range b.rounds {
		rate, peak := l.drainCopy(database.startRelay)
		b.add("drain: 8 MiB payloads", perSecond, rate)
		b.add("drain: 8 MiB payloads, peak memory", "MiB", peak)
	}
}

// tenfold takes its measure once, because of the time, disk and memory that it needs.
func (b *bench) tenfold() {
	once := func(events int) float64 {
		l := b.outboxBacklog("tenfold", events, 1, len(payload))
		defer l.drop()
		rate, peak := l.drain(database.startRelay)
		b.add(english.Sprintf("tenfold: %d events, peak memory", events), "MiB", peak)
		return b.add(english.Sprintf("tenfold: %d events", events), perSecond, rate)
	}
	usual := once(b.events)
	b.add("tenfold: larger / smaller", "ratio", once(10*b.events)/usual)
}
