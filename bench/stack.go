package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/migrations"
)

// A bench is the servers, and what has been measured on them.
type bench struct {
	report
	ctx context.Context
	// command is the path of today's command. earlierCommand is that of the version to compare it with, if any.
	command, earlierCommand string
	rounds, events          int

	postgres localstack.Postgres
	server   localstack.Redis
	admin    *pgxpool.Pool
	redis    *redis.Client
}

func (b *bench) start(ctx context.Context) (stop func()) {
	b.ctx = ctx
	b.startPostgres()
	b.server = must(localstack.StartRedis(ctx))
	b.redis = redis.NewClient(&redis.Options{Addr: b.server.Addr(), ReadTimeout: time.Minute})
	return func() {
		b.postgres.Remove()
		b.server.Remove()
	}
}

func (b *bench) startPostgres(settings ...string) {
	settings = append(settings, "shared_buffers=1GB", "max_wal_size=4GB", "checkpoint_timeout=1h")
	b.postgres = must(localstack.StartPostgres(b.ctx, settings...))
	b.admin = must(pgxpool.New(b.ctx, b.postgres.URL("postgres")))
}

// switchPostgres starts another Postgres with these settings, which is used until switchBack removes it.
func (b *bench) switchPostgres(settings ...string) (switchBack func()) {
	usual, usualAdmin := b.postgres, b.admin
	b.startPostgres(settings...)
	return func() {
		b.admin.Close()
		b.postgres.Remove()
		b.postgres = usual
		b.admin = usualAdmin
	}
}

const ordersTable = `
	CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer text NOT NULL, cents int NOT NULL)`

// A database is migrated, and has a business table.
type database struct {
	*pgxpool.Pool
	b    *bench
	name string
	// command is that of the version whose schema it has.
	command string
}

func (b *bench) newDatabase(name string) database {
	d := b.create(name, "template0")
	check(migrations.Up(b.ctx, d.Pool))
	d.exec(ordersTable)
	return d
}

// create also empties Redis, since a measure begins with it.
func (b *bench) create(name, template string) database {
	must(b.admin.Exec(b.ctx, `CREATE DATABASE `+name+` TEMPLATE `+template))
	b.flush()
	return database{b: b, name: name, command: b.command}.withSettings("")
}

// withSettings returns the database with a new pool, whose URL ends in the settings.
func (d database) withSettings(settings string) database {
	d.Pool = must(pgxpool.New(d.b.ctx, d.b.postgres.URL(d.name)+"&pool_max_conns=20"+settings))
	return d
}

func (b *bench) flush() { check(b.redis.FlushAll(b.ctx).Err()) }

func (d database) exec(sql string, args ...any) { must(d.Exec(d.b.ctx, sql, args...)) }

func (d database) number(sql string) (n int) {
	check(d.QueryRow(d.b.ctx, sql).Scan(&n))
	return n
}

// settle does now what Postgres would otherwise do in the middle of a measure.
func (d database) settle() {
	d.exec(`VACUUM ANALYZE`)
	d.exec(`CHECKPOINT`)
}

func (d database) drop() {
	d.Close()
	must(d.b.admin.Exec(d.b.ctx, `DROP DATABASE `+d.name+` WITH (FORCE)`))
}

// A process is a relay.
type process struct{ *localstack.Process }

func (d database) startRelay() process {
	return d.spawn(d.command, "relay", "--listen=off", "--log-level=error")
}

func (d database) startPeer(name string) process {
	return d.spawn(must(os.Executable()), "-peer", name)
}

func (d database) spawn(program string, args ...string) process {
	cmd := exec.Command(program, args...)
	cmd.Env = d.environment()
	cmd.Stderr = os.Stderr
	return process{must(localstack.Start(cmd))}
}

func (d database) environment() []string {
	return []string{"TAILPOST_DATABASE_URL=" + d.b.postgres.URL(d.name), "TAILPOST_REDIS_URL=" + d.b.server.URL()}
}

func (p process) stop() { p.End(syscall.SIGTERM) }

func (p process) peakMiB() float64 {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid())))), "VmHWM:")
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / 1024
}

// cpuTime is what a process and its children, living or not, have used.
func cpuTime(pid string) (total time.Duration) {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	if err != nil {
		return 0 // it has just ended, and so counts with its parent
	}
	_, fields, _ := strings.Cut(string(stat), ") ")
	for _, ticks := range strings.Fields(fields)[11:15] {
		total += time.Duration(must(strconv.Atoi(ticks))) * 10 * time.Millisecond
	}
	children, _ := os.ReadFile("/proc/" + pid + "/task/" + pid + "/children")
	for child := range strings.FieldsSeq(string(children)) {
		total += cpuTime(child)
	}
	return total
}

// cpuTimes is what this process, Postgres and Redis have used.
func (b *bench) cpuTimes() [3]time.Duration {
	var own syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &own))
	return [3]time.Duration{
		time.Duration(own.Utime.Nano() + own.Stime.Nano()),
		cpuTime(strconv.Itoa(b.postgres.Pid())),
		cpuTime(strconv.Itoa(b.server.Pid())),
	}
}

// until returns how long it took for the condition to hold.
func (b *bench) until(every time.Duration, holds func() bool) time.Duration {
	began := time.Now()
	for !holds() {
		require(pause.For(b.ctx, every) && time.Since(began) < 15*time.Minute, "gave up waiting")
	}
	return time.Since(began)
}

func (b *bench) length(stream string) int { return int(must(b.redis.XLen(b.ctx, stream).Result())) }

func (b *bench) memory() (bytes int) {
	return must(strconv.Atoi(must(b.redis.InfoMap(b.ctx, "memory").Result())["Memory"]["used_memory"]))
}
