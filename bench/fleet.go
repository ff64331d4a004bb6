package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/pause"
)

const fleetSize = 200

// A fleet is many small databases, each with one stream and one group, on a Postgres of their own.
type fleet struct {
	*bench
	dir string
}

// fleet measures one relay for many databases.
func (b *bench) fleet() {
	defer b.switchPostgres("max_connections=500")()
	f := fleet{bench: b, dir: must(os.MkdirTemp("", "tailpost-fleet"))}
	defer os.RemoveAll(f.dir)

	backlog := b.outboxBacklog("backlog", b.events, 1, len(payload))
	names := f.createTenants()
	f.measureIdle(names)
	for range b.rounds {
		alone := b.add("fleet: drain of one database alone", perSecond, f.drainBeside(backlog, nil))
		beside := b.add("fleet: drain beside 199 idle ones", perSecond, f.drainBeside(backlog, names[1:]))
		b.add("fleet: drain beside 199 idle ones, of that alone", "ratio", beside/alone)
	}
}

func (f fleet) createTenants() []string {
	f.newDatabase("tenant").Close()
	var names []string
	for i := range fleetSize {
		name := fmt.Sprintf("tenant%d", i)
		must(f.admin.Exec(f.ctx, `CREATE DATABASE `+name+` TEMPLATE tenant`))
		f.execIn(name, `UPDATE tailpost.relay SET source = DEFAULT; SELECT tailpost.emit(current_database(), 'first')`)
		names = append(names, name)
	}
	return names
}

func (f fleet) execIn(name, sql string) {
	conn := must(pgx.Connect(f.ctx, f.postgres.URL(name)))
	defer conn.Close(f.ctx)
	must(conn.Exec(f.ctx, sql))
}

// startRelay returns when the relay has sent each tenant's events, and dozes.
func (f fleet) startRelay(tenants []string, others ...string) process {
	f.flush()
	var lines strings.Builder
	for _, name := range append(others, tenants...) {
		fmt.Fprintln(&lines, name, f.postgres.URL(name))
	}
	path := filepath.Join(f.dir, "databases")
	check(os.WriteFile(path, []byte(lines.String()), 0o600))
	for _, name := range tenants {
		check(f.redis.XGroupCreateMkStream(f.ctx, name, "billing", "0").Err())
	}

	cmd := exec.Command(f.command, "relay", "--databases", path, "--listen=off", "--log-level=error")
	cmd.Env = []string{"TAILPOST_REDIS_URL=" + f.server.URL()}
	cmd.Stderr = os.Stderr
	relay := process{must(localstack.Start(cmd))}
	for _, name := range tenants {
		f.until(100*time.Millisecond, func() bool { return f.length(name) > 0 })
	}
	if len(tenants) > 0 {
		pause.For(f.ctx, 20*time.Second)
	}
	return relay
}

func (f fleet) measureIdle(names []string) {
	relay := f.startRelay(names)
	defer relay.stop()
	for range f.rounds {
		used := f.usage(10*time.Second, relay.Pid(), f.postgres.Pid())
		f.add("fleet, idle: relay and Postgres", ofACore, used[0]+used[1])
		var connections float64
		const sql = `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'tailpost'`
		check(f.admin.QueryRow(f.ctx, sql).Scan(&connections))
		f.add("fleet, idle: connections for each database", "", connections/fleetSize)
	}
	f.add("fleet: peak memory", "MiB", relay.peakMiB())

	for _, name := range names[:10] {
		f.add("fleet: first event after a long idle", "ms", f.timeEvent(name))
		f.add("fleet: the event after that", "ms", f.timeEvent(name))
	}
}

// timeEvent returns the milliseconds from an event's commit to its arrival.
func (f fleet) timeEvent(name string) float64 {
	before := f.length(name)
	f.execIn(name, `SELECT tailpost.emit(current_database(), 'next')`)
	took := f.until(time.Millisecond, func() bool { return f.length(name) > before })
	return took.Seconds() * 1000
}

// drainBeside adds a copy of the backlog to a running fleet, and times it from its first event to its last.
func (f fleet) drainBeside(l backlog, idle []string) float64 {
	l.Reset()
	copied := f.create("waiting", l.name)
	copied.exec(`CHECKPOINT`)
	copied.Close()
	// The file lists a database that does not exist until the others doze.
	relay := f.startRelay(idle, "draining")
	must(f.admin.Exec(f.ctx, `ALTER DATABASE waiting RENAME TO draining`))

	f.until(time.Millisecond, func() bool { return f.length("s0") > 0 })
	first := f.length("s0")
	took := f.until(10*time.Millisecond, func() bool { return f.length("s0") >= l.events })
	relay.stop()
	must(f.admin.Exec(f.ctx, `DROP DATABASE draining WITH (FORCE)`))
	return float64(l.events-first) / took.Seconds()
}
