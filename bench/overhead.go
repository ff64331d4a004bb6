package main

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/outbox"
)

// business measures what Tailpost costs writers that go as fast as they can.
// One key for all events is the worst case for commit order, since they keep overtaking each other.
func (b *bench) business() {
	b.businessWith("business", func() string { return "7" })

	var keys atomic.Int64
	b.businessWith("business, distinct keys", func() string { return strconv.FormatInt(keys.Add(1), 10) })
}

func (b *bench) businessWith(name string, nextKey func() string) {
	d := b.newDatabase("business")
	defer d.drop()
	d.exec(textbookTable)
	const span = 1500 * time.Millisecond
	flatOut := func(transact func()) int {
		var done atomic.Int64
		var writers sync.WaitGroup
		for range workers {
			writers.Go(func() {
				for began := time.Now(); time.Since(began) < span; done.Add(1) {
					transact()
				}
			})
		}
		writers.Wait()
		return int(done.Load())
	}
	send := func() { d.send(outbox.Event{Key: nextKey(), Payload: []byte(payload)}) }
	insert := func() {
		d.order(func(tx pgx.Tx) error {
			_, err := tx.Exec(b.ctx, `INSERT INTO textbook (stream, key, type, payload) VALUES ($1, $2, $3, $4)`,
				"live", nextKey(), "order.created", []byte(payload))
			return err
		})
	}

	sent := 0
	for range b.rounds {
		d.exec(`CHECKPOINT`)
		var bare, unrelayed, relayed int
		for range turns {
			bare += flatOut(insert)
			waiting := flatOut(send)
			relay := d.startRelay()
			b.until(10*time.Millisecond, func() bool { return b.length("live") == sent+waiting })
			more := flatOut(send)
			unrelayed, relayed, sent = unrelayed+waiting, relayed+more, sent+waiting+more
			b.until(10*time.Millisecond, func() bool { return b.length("live") == sent })
			relay.stop()
		}
		b.add(name+": bare insert, no relay", "transactions/s", float64(bare)/turns/span.Seconds())
		b.add(name+": Tailpost, relay running", "transactions/s", float64(relayed)/turns/span.Seconds())
		b.add(name+": Tailpost's insert, no relay / bare insert", "ratio", float64(unrelayed)/float64(bare))
		b.add(name+": Tailpost / bare insert", "ratio", float64(relayed)/float64(bare))
	}
}

func (b *bench) idle()        { b.idleWith(1) }
func (b *bench) idleStreams() { b.idleWith(10_000) }

func (b *bench) idleWith(streams int) {
	l := b.outboxBacklog("idle", streams, streams, len(payload))
	defer l.drop()
	relay := l.startRelay()
	defer relay.stop()
	b.until(100*time.Millisecond, func() bool { return l.arrived() == streams })
	pause.For(b.ctx, 7*time.Second) // for its bookkeeping to end
	l.settle()

	const span, lsn = 8 * time.Second, `SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint`
	name := "idle, " + english.Sprint(streams) + " stream(s): "
	for range b.rounds {
		wal, used := l.number(lsn), b.usage(span, relay.Pid(), b.postgres.Pid(), b.server.Pid())
		for i, who := range []string{"relay", "Postgres", "Redis"} {
			b.add(name+who, ofACore, used[i])
		}
		b.add(name+"WAL", "bytes/s", float64(l.number(lsn)-wal)/span.Seconds())
	}
	b.flush()
	refill := b.until(100*time.Millisecond, func() bool { return l.arrived() == streams })
	b.add("recover: refill of "+english.Sprint(streams)+" quiet stream(s)", "s", refill.Seconds())
}

const ofACore = "% of a core"

// usage is what each process uses in the time to come.
func (b *bench) usage(span time.Duration, pids ...int) []float64 {
	used := make([]float64, len(pids))
	add := func(sign float64) {
		for i, pid := range pids {
			used[i] += sign * 100 * float64(cpuTime(strconv.Itoa(pid))) / float64(span)
		}
	}
	add(-1)
	pause.For(b.ctx, span)
	add(+1)
	return used
}
