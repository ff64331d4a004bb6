package main

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pause"
	"github.com/tailpost/tailpost/outbox"
)

// business measures what Tailpost costs writers that go as fast as they can.
func (b *bench) business() {
	d := b.newDatabase("business")
	defer d.drop()
	d.exec(textbookTable)
	const span = 8 * time.Second
	flatOut := func(transact func()) int {
		d.exec(`CHECKPOINT`)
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

	for range b.rounds {
		bare := flatOut(func() {
			d.order(func(tx pgx.Tx) error {
				_, err := tx.Exec(b.ctx, `INSERT INTO textbook (stream, key, type, payload) VALUES ($1, $2, $3, $4)`, "live", "7", "order.created", []byte(payload))
				return err
			})
		})
		relay := d.startRelay()
		d.untilRelayed()
		before := b.length("live")
		relayed := flatOut(func() { d.send(outbox.Event{Key: "7", Payload: []byte(payload)}) })
		d.untilRelayed()
		relay.stop()
		require(b.length("live") == before+relayed, "not every event arrived once")

		b.add("business: bare insert, no relay", "transactions/s", float64(bare)/span.Seconds())
		b.add("business: Tailpost, relay running", "transactions/s", float64(relayed)/span.Seconds())
		b.add("business: Tailpost / bare insert", "ratio", float64(relayed)/float64(bare))
	}
}

func (b *bench) idle() {
	for _, streams := range []int{1, 10_000} {
		l := b.outboxBacklog("idle", streams, streams, len(payload))
		relay := l.startRelay()
		b.until(100*time.Millisecond, func() bool { return l.arrived() == streams })
		pause.For(b.ctx, 12*time.Second) // for its bookkeeping to end
		l.settle()

		const span = 10 * time.Second
		name := "idle, " + english.Sprint(streams) + " stream(s): "
		pids := []int{relay.Pid(), b.postgres.Pid(), b.server.Pid()}
		read := func() (cpu [3]time.Duration, wal int) {
			for i, pid := range pids {
				cpu[i] = cpuTime(strconv.Itoa(pid))
			}
			return cpu, l.number(`SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint`)
		}
		for range b.rounds {
			cpuBefore, walBefore := read()
			pause.For(b.ctx, span)
			cpu, wal := read()
			for i, who := range []string{"relay", "Postgres", "Redis"} {
				b.add(name+who, "% of a core", 100*float64(cpu[i]-cpuBefore[i])/float64(span))
			}
			b.add(name+"WAL", "bytes/s", float64(wal-walBefore)/span.Seconds())
		}

		b.flush()
		b.add("recover: refill of "+english.Sprint(streams)+" quiet stream(s)", "s", b.until(100*time.Millisecond, func() bool { return l.arrived() == streams }).Seconds())
		relay.stop()
		l.drop()
	}
}
