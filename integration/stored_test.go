package integration

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// These tests open what each release stored in Postgres and Redis. The dumps are in testdata, and
// the tests named TestReleased… make them afresh with the release's own programs.

var redump = flag.Bool("redump", false, "replace the releases' dumps; use the oldest supported servers")

// The events of each dump. The last two are written after the release's programs have been killed.
var (
	dumpedOrders = []outbox.Event{
		{ID: "applied", Stream: "orders", Key: "1"},
		{ID: "failing", Stream: "orders", Key: "1", Type: "flaky"},
		{ID: "behind", Stream: "orders", Key: "1"},
		{ID: "dead", Stream: "orders", Key: "4", Type: "bad", Payload: []byte{0, 0xff}},
		{ID: "after dead", Stream: "orders", Key: "4"},
	}
	dumpedHeld = []outbox.Event{
		{ID: "h1", Stream: "held", Key: "h"}, {ID: "h2", Stream: "held", Key: "h"},
		{ID: "h3", Stream: "held", Key: "h"}, {ID: "h4", Stream: "held", Key: "h"},
	}
	dumpedUnseen  = outbox.Event{ID: "unseen", Stream: "orders", Key: "1"}
	dumpedDelayed = outbox.Event{ID: "delayed", Stream: "orders", Key: "1"}
)

// A dumping is a database and a Redis that a release's programs are filling.
type dumping struct {
	*env
	release *release
	server  localstack.Redis
}

// beginDump has the release set up a stream with two shards, and another that will be full.
func beginDump(t *testing.T, r *release) dumping {
	e := bareEnv(t).withEmptyDatabase()
	server := e.startRedis()
	e = e.withRedis(server.URL())
	e.tailpostOf(r, "migrate", "up")
	e.exec(effectsTable + `; SELECT tailpost.set_stream('orders', shards => 2), tailpost.set_stream('held', max_len => 3)`)
	return dumping{e, r, server}
}

func (d dumping) writeEvents() {
	for _, event := range slices.Concat(dumpedOrders, dumpedHeld) {
		d.write(event)
	}
	d.untilHeld("held", wire.HoldFull)
}

// finish kills the programs, so that their leases stay behind, and returns the folder of the dump.
func (d dumping) finish(programs ...*localstack.Process) string {
	for _, p := range programs {
		p.End(syscall.SIGKILL)
	}
	delayed := dumpedDelayed
	delayed.DeliverAt = time.Now().Add(5 * time.Second)
	d.write(dumpedUnseen, delayed)
	d.do("save")

	script := d.postgresTool("pg_dump", "", "--inserts", "--no-owner", d.dbURL)
	script = regexp.MustCompile(`(?m)^(\\|-- (Name|Data|Dumped)|--$).*\n+`).ReplaceAllString(script, "")
	dir := d.TempDir()
	if *redump {
		dir = d.release.data
	}
	d.writeFile(filepath.Join(dir, "postgres.sql"), script)
	d.writeFile(filepath.Join(dir, "dump.rdb"), d.readFile(filepath.Join(d.server.Dir, "dump.rdb")))
	return dir
}

// openDump loads a dump into new servers, and migrates it.
func (e *env) openDump(dir string) *env {
	restored := e.withEmptyDatabase()
	restored.exec(e.readFile(filepath.Join(dir, "postgres.sql")))
	copied := e.TempDir()
	e.NoError(os.CopyFS(copied, os.DirFS(dir)))
	// A new pool, because the dump has emptied the search path of its connection.
	e = restored.withDatabase(restored.dbURL).withRedis(e.startRedis("dir " + copied).URL())
	e.tailpost("migrate", "up")
	return e
}

// wantEffectsOf requires a key's effects by the given workers to be these, each written as "event/attempt".
func (e *env) wantEffectsOf(key, want string, workers ...string) {
	e.Helper()
	got := column[string](e, `SELECT event_id || '/' || attempt FROM effects WHERE key = $1 AND worker = ANY ($2) ORDER BY n`, key, workers)
	e.Equal(want, strings.Join(got, ", "), "key %s, applied by %q", key, workers)
}

func TestReleased4MakesADump(t *testing.T) {
	d := beginDump(t, release4)
	d.tailpostOf(release4, "group", "create", "held", "billing")
	relay := d.spawnOf(release4, "tailpost", "relay", "--listen", "off")
	consumer := d.spawnOf(release4, "consumer")
	d.writeEvents()
	d.untilLength("orders:dlq", 1)
	d.untilEffects(2)
	d.until("the failure is saved", func() bool { return len(d.keys("*:tries:billing")) > 0 })
	d.finishDump4(d.finish(relay, consumer))
}

func TestLocalDumpOfRelease4OpensAndFinishes(t *testing.T) { bareEnv(t).finishDump4(release4.data) }

// The dump has two shards, a held stream, a failing event with another behind it, a dead letter that
// has been overtaken, a delayed event, one that no relay has seen, and the leases of killed processes.
func (e *env) finishDump4(dir string) {
	e = e.openDump(dir)
	e.Contains(e.tailpost("dlq", "show", "dead", "--stream", "orders", "--json"), `"fields_base64":{"payload":"AP8="}`)

	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.consume(consumerkit.Config{Stream: "held"}, apply)
	e.Contains(e.try("dlq", "retry", "dead", "--stream", "orders").errors, "add --yes", "the retry of an overtaken letter asks first")
	e.tailpost("dlq", "retry", "dead", "--stream", "orders", "--yes")
	e.untilEffects(11)
	e.untilAcknowledged("billing", "orders:0", "orders:1", "held")
	e.wantEffectsOf("1", "applied/1, failing/2, behind/1, unseen/1, delayed/1", "released", "")
	e.wantEffectsOf("4", "after dead/1, dead/2", "released", "")
	e.wantEffectsOf("h", "h1/1, h2/1, h3/1, h4/1", "")
	e.Empty(e.letters())
}

func TestReleased6MakesADump(t *testing.T) {
	d := beginDump(t, release6)
	d.tailpostOf(release6, "source", "namespace", "staging")
	programs := []*localstack.Process{d.spawnOf(release6, "tailpost", "relay", "--listen", "off")}
	d.untilRows(lanesOfTwoShards, 2)
	d.tailpostOf(release6, "group", "create", "held", "billing")
	d.tailpostOf(release6, "group", "create", "orders", "audit")
	d.tailpostOf(release6, "group", "pause", "orders", "audit")
	for _, flags := range [][]string{
		{"-group", "billing", "-worker", "billing"},
		{"-group", "ledger", "-worker", "ledger", "-hold-key"},
		{"-group", "audit", "-worker", "audit"},
	} {
		programs = append(programs, d.spawnOf(release6, "consumer", append(flags, "-namespace", "staging")...))
	}
	d.writeEvents()
	d.untilRows(letterRows, 2)
	d.untilParked(5)
	d.untilEffects(3)
	d.untilRows(pausesKnownAtSchemaSix, 1)
	d.finishDump6(d.finish(programs...))
}

func TestLocalDumpOfRelease6OpensAndFinishes(t *testing.T) { bareEnv(t).finishDump6(release6.data) }

// The dump has all that the other has, in the namespace "staging", and three groups:
//   - billing has parked events, and a dead letter that has been overtaken;
//   - ledger has parked events, and a dead letter that holds its key;
//   - audit is paused, and has read nothing.
func (e *env) finishDump6(dir string) {
	e = e.openDump(dir)
	e.Contains(e.tailpost("dlq", "show", "dead", "--group", "ledger", "--json"), `"fields_base64":{"payload":"AP8="}`)
	var orders *status.Stream
	e.untilCommand("the reports of the killed consumers no longer count", func() bool {
		orders = ask[status.Status](e, "status").Stream("orders")
		return len(orders.Group("billing").Members)+len(orders.Group("ledger").Members) == 0
	})
	e.Equal(2, orders.Shards)
	e.EqualValues(1, orders.Delayed)
	e.True(orders.Group("audit").Paused)
	e.EqualValues(2, orders.Group("billing").Parked)
	e.EqualValues(3, orders.Group("ledger").Parked)
	e.EqualValues(1, orders.Group("ledger").HeldKeys)

	e.startRelay()
	for _, group := range []string{"billing", "ledger", "audit"} {
		e.consume(consumerkit.Config{Group: group}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			_, err := tx.Exec(ctx, insertEffect, m.ID, m.Key, m.Attempt, group)
			return err
		})
	}
	e.consume(consumerkit.Config{Stream: "held"}, apply)
	e.try("parked", "retry", "--all") // it finds none once the hour has passed
	e.untilRows(`effects WHERE event_id = 'delayed'`, 2)
	e.wantEffectsOf("4", "", "ledger")
	e.Zero(e.count(`effects WHERE worker = 'audit'`), "the pause holds")

	e.tailpost("dlq", "retry", "dead", "--stream", "orders", "--group", "ledger")
	e.Contains(e.try("dlq", "retry", "dead", "--stream", "orders", "--group", "billing").errors, "add --yes", "the retry of an overtaken letter asks first")
	e.tailpost("dlq", "retry", "dead", "--stream", "orders", "--group", "billing", "--yes")
	e.tailpost("group", "resume", "orders", "audit")
	e.untilEffects(3*7 + len(dumpedHeld))
	e.untilAcknowledged("billing", "staging:orders:0", "staging:orders:1", "staging:held")

	e.wantEffectsOf("1", "applied/1, failing/2, behind/1, unseen/1, delayed/1", "billing")
	e.wantEffectsOf("4", "after dead/1, dead/2", "billing")
	e.wantEffectsOf("1", "applied/1, failing/2, behind/1, unseen/1, delayed/1", "ledger")
	e.wantEffectsOf("4", "dead/2, after dead/1", "ledger")
	e.wantEffectsOf("1", "applied/1, failing/1, behind/1, unseen/1, delayed/1", "audit")
	e.wantEffectsOf("4", "dead/1, after dead/1", "audit")
	e.wantEffectsOf("h", "h1/1, h2/1, h3/1, h4/1", "")
	e.Empty(e.letters())
	e.Zero(e.count(parkedRows))
}
