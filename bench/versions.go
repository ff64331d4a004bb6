package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// These suites let today's code and an earlier version take turns on the same servers. scripts/bench-against builds
// both, each into a folder that has the command and the program in app.

// A trial is one turn of one version. It gets a new database with that version's schema, and returns a rate.
type trial func(d database) float64

// compare takes turns, in the order ABBA so that a steady drift favours neither version.
func (b *bench) compare(name string, events int, run trial) {
	require(b.earlierCommand != "", "this suite needs an earlier version: run it with scripts/bench-against")
	commands := [2]string{b.earlierCommand, b.command}
	for range b.rounds {
		var seconds [2]float64
		for _, side := range []int{0, 1, 1, 0} {
			d := b.newDatabaseOf(commands[side])
			seconds[side] += float64(events) / run(d)
			d.drop()
		}
		earlier := b.add(name+": earlier", perSecond, 2*float64(events)/seconds[0])
		today := b.add(name+": today", perSecond, 2*float64(events)/seconds[1])
		b.add(name+": today / earlier", "ratio", today/earlier)
	}
}

func (b *bench) newDatabaseOf(command string) database {
	d := b.create("version", "template0")
	d.command = command
	check(d.app("migrate").Run())
	d.exec(ordersTable)
	return d
}

func (d database) app(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(d.b.ctx, filepath.Join(filepath.Dir(d.command), "app"), args...)
	cmd.Env = d.environment()
	cmd.Stderr = os.Stderr
	return cmd
}

// timeApp runs a job of the program in app, which is to leave an order for each event, and returns its rate.
func (d database) timeApp(events int, args ...string) float64 {
	cmd := d.app(append([]string{"-events", strconv.Itoa(events)}, args...)...)
	output := must(cmd.Output())
	require(d.number(`SELECT count(*) FROM orders`) == events, "not every event has one order")
	return must(strconv.ParseFloat(string(output), 64))
}

func (b *bench) pipelineAgainst() {
	compare := func(name string, events int, args ...string) {
		b.compare(name, events, func(d database) float64 {
			d.fillOutbox(events, 1, len(payload))
			d.settle()
			defer d.startRelay().stop()
			return d.timeApp(events, args...)
		})
	}
	compare("pipeline, default settings", b.events/50, "consume")
	compare("pipeline, EventsPerTx 64", b.events/10, "-events-per-tx=64", "consume")
}

func (b *bench) consumeAgainst() {
	compare := func(name string, events, keys int, args ...string) {
		b.compare(name, events, func(d database) float64 {
			b.fillStream(events, keys)
			d.settle()
			return d.timeApp(events, args...)
		})
	}
	compare("consume, a transaction each", b.events/50, manyKeys, "consume")
	compare("consume, one key", b.events/200, 1, "consume")
	compare("consume, EventsPerTx 64", b.events/10, manyKeys, "-events-per-tx=64", "consume")
	compare("consume, batches", b.events/5, manyKeys, "consume-batches")
}

func (b *bench) pushAgainst() {
	events := b.events / 25
	b.compare("push, endpoint of 0s", events, func(d database) float64 {
		endpoint := startEndpoint(0)
		defer endpoint.Close()
		d.settle()
		return d.timePush(endpoint, events)
	})
}

func (b *bench) drainAgainst() {
	events := b.events / 2
	b.compare("drain", events, func(d database) float64 {
		d.fillOutbox(events, 1, len(payload))
		d.settle()
		rate, _ := backlog{database: d, events: events, streams: 1}.drain(database.startRelay)
		return rate
	})
}

func (b *bench) businessAgainst() {
	events := b.events / 50
	compare := func(name string, keys int) {
		b.compare(name, events, func(d database) float64 {
			d.settle()
			defer d.startRelay().stop()
			d.untilRelayed()
			rate := d.timeApp(events, fmt.Sprint("-keys=", keys), "write")
			b.until(10*time.Millisecond, func() bool { return b.length("s0") == events })
			return rate
		})
	}
	compare("business", 1)
	compare("business, distinct keys", events)
}
