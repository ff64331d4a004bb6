package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/outbox"
)

// A fleetFile is a file of databases. Its env runs commands that are given no database's URL.
type fleetFile struct {
	*env
	path string
}

func (e *env) newFleetFile(lines ...string) fleetFile {
	withoutURL := *e
	withoutURL.dbURL = ""
	f := fleetFile{env: &withoutURL, path: filepath.Join(e.TempDir(), "databases")}
	f.list(lines...)
	return f
}

func (f fleetFile) list(lines ...string) { f.overwrite(strings.Join(lines, "\n") + "\n") }

func (f fleetFile) overwrite(text string) { f.NoError(os.WriteFile(f.path, []byte(text), 0o600)) }

// with returns a command's arguments, with the flag that names the file.
func (f fleetFile) with(args ...string) []string { return append(args, "--databases", f.path) }

func (f fleetFile) spawn(name string) relayProcess { return f.spawnRelay(name, f.with()...) }

// A fleetReport is the JSON of status.
type fleetReport struct {
	FileProblem string `json:"file_problem"`
	Databases   []struct {
		Name, Health, Error string
		Status              *status.Status
	}
	Shared []struct {
		Stream    string
		Databases []string
		Group     status.Group
		Findings  []status.Finding
	} `json:"shared_groups"`
}

// healths lists the databases as "name:health", in the report's order.
func (r fleetReport) healths() string {
	var all []string
	for _, d := range r.Databases {
		all = append(all, d.Name+":"+d.Health)
	}
	return strings.Join(all, " ")
}

func (e *env) untilReported(r relayProcess, what string, holds func(fleetReport) bool) {
	e.Helper()
	e.until("the relay reports "+what, func() bool {
		var report fleetReport
		_, body := e.get(r.url + "/dashboard/status")
		return json.Unmarshal([]byte(body), &report) == nil && holds(report)
	})
}

func TestFleetRelaysBesideDatabasesThatCannotBeUsed(t *testing.T) {
	e := newEnv(t)
	frozen, network := e.withNewDatabase().viaPostgresProxy()
	frozen.emit("thawed", 3)
	network.Set(proxy.Silent)
	unmigrated := e.withEmptyDatabase()
	misspelt := e.editURL(e.dbURL, func(u *url.URL) {
		u.Path = "no_such_database"
		u.User = url.UserPassword(u.User.Username(), "hunter2")
	})
	f := e.newFleetFile(
		"frozen "+frozen.dbURL, "misspelt "+misspelt, "postgres://u:hunter2@localhost/nameless",
		"unmigrated "+unmigrated.dbURL, "shop "+e.dbURL)
	r := f.spawn("a")
	e.consume(consumerkit.Config{}, apply)
	e.wantStream("orders")

	const troubled = "frozen:failed line 3:failed misspelt:failed unmigrated:failed shop:ok"
	e.untilReported(r, troubled, func(report fleetReport) bool { return report.healths() == troubled })
	page := e.untilServed(r.url, "no_such_database", "migrate up", `href="./databases/shop/"`)
	metrics := e.untilServed(r.url+"/metrics",
		`tailpost_relay_working{database="shop"} 1`, `tailpost_relay_working{database="frozen"} 0`,
		`tailpost_status_up{database="misspelt"} 0`, `tailpost_appended_events_total{database="shop"} 1`,
		`tailpost_stream_length{database="shop",stream="orders"} 1`, "tailpost_databases_file_ok 0", "tailpost_build_info")
	e.untilServed(r.url+"/databases/shop/", "./stream?name=orders")
	e.untilStatus(r.url+"/databases/other/", http.StatusNotFound)
	e.untilStatus(r.url+"/readyz", http.StatusOK)

	network.Set(proxy.Working)
	e.untilLength("thawed", 3)
	migrated := f.try(f.with("migrate", "up")...)
	e.Equal(1, migrated.code, migrated.errors)
	e.Contains(migrated.out, "3 of 5 databases are up to date")
	unmigrated.emit("late", 1)
	e.untilLength("late", 1)

	printed := page + metrics + migrated.out + migrated.errors
	for _, command := range []string{"status", "doctor"} {
		o := f.try(f.with(command)...)
		e.Equal(1, o.code, o.errors)
		e.Contains(o.out, "no_such_database")
		printed += o.out + o.errors
	}
	e.NotContains(printed, "hunter2")
	e.wantNeverLogged("hunter2")
}

func TestFleetFollowsItsFileUnlessThatIsHalfWritten(t *testing.T) {
	a := newEnv(t)
	b := a.withNewDatabase()
	f := a.newFleetFile("a " + a.dbURL)
	r := f.spawn("relay")
	a.untilWorking("relay")

	f.list("a "+a.dbURL, "b "+b.dbURL)
	b.wantStream("of-b")

	for text, problem := range map[string]string{"": "lists no database", "a " + a.dbURL[:len(a.dbURL)-1]: "half written"} {
		f.overwrite(text)
		a.untilReported(r, problem, func(report fleetReport) bool { return strings.Contains(report.FileProblem, problem) })
		a.wantStream("of-a")
		b.wantStream("of-b")
	}

	f.list("b " + b.dbURL)
	a.untilWorking("")
	metrics := a.untilServed(r.url+"/metrics", `tailpost_database_removed{database="a"} 1`, "tailpost_databases_file_ok 1")
	a.Equal(1, strings.Count(metrics, `database="a"`))
	b.wantStream("of-b")
}

func TestFleetRefusesACopyUntilItIsRenewed(t *testing.T) {
	original := newEnv(t)
	duplicate := original.withNewDatabase()
	duplicate.setSourceID(original.sourceID())
	f := original.newFleetFile("original " + original.dbURL)
	r := f.spawn("relay")
	original.untilWorking("relay")

	duplicate.emit("of-copy", 1)
	f.list("original "+original.dbURL, "copy "+duplicate.dbURL)
	original.untilServed(r.url, "same source id")
	report := ask[fleetReport](f.env, f.with("status")...)
	original.Equal("copy:failed original:ok", report.healths())
	original.Zero(original.length("of-copy"))

	command := commandInCure.FindStringSubmatch(report.Databases[0].Error)[1]
	f.tailpost(append(strings.Fields(command)[1:], "--yes")...)
	original.untilLength("of-copy", 1)

	// It does as well to renew the one that is being relayed.
	third := original.withNewDatabase()
	third.setSourceID(original.sourceID())
	third.emit("of-third", 1)
	f.list("original "+original.dbURL, "copy "+duplicate.dbURL, "third "+third.dbURL)
	original.untilReported(r, "the third", func(report fleetReport) bool { return strings.Contains(report.healths(), "third:failed") })
	original.tailpost("source", "renew", "--yes")
	original.untilLength("of-third", 1)
}

func TestFleetShowsASharedGroupOnceAndCommandsReachEverySource(t *testing.T) {
	a := newEnv(t)
	b, apart := a.withNewDatabase(), a.withNewDatabase()
	apart.tailpost("source", "namespace", "staging")
	f := a.newFleetFile("a "+a.dbURL, "b "+b.dbURL, "apart "+apart.dbURL)
	r := f.spawn("relay")
	for _, e := range []*env{a, b, apart} {
		e.write(outbox.Event{ID: "from-" + e.sourceID(), Stream: "orders", Key: "gone"})
	}
	a.consume(consumerkit.Config{}, apply)
	a.untilEffects(2)
	a.untilRecorded(b, "")
	a.untilLength("staging:orders", 1)

	f.tailpost(f.with("group", "pause", "orders", "billing", "--database", "b")...)
	report := ask[fleetReport](f.env, f.with("status")...)
	a.Len(report.Shared, 1)
	a.ElementsMatch([]string{"a", "b"}, report.Shared[0].Databases)
	a.True(report.Shared[0].Group.Paused)
	text := f.tailpost(f.with("status")...)
	a.Equal(1, strings.Count(text, "is paused"), text)
	a.NotContains(text, "source retire")
	metrics := a.untilServed(r.url+"/metrics", `tailpost_group_paused{database="a",group="billing",stream="orders"} 1`)
	a.NotContains(metrics, `tailpost_group_paused{database="b"`)
	a.untilServed(r.url+"/databases/a/search?q=gone", "from-"+b.sourceID())

	f.tailpost(f.with("erase", "--key", "gone", "--yes", "--database", "a")...)
	a.Zero(a.count("tailpost.outbox") + b.count("tailpost.outbox"))
	a.Equal(1, apart.count("tailpost.outbox"))

	a.Contains(f.try(f.with("dlq", "list")...).errors, "--database NAME")
	a.Contains(f.try(f.with("dlq", "list", "--database", "c")...).errors, `no database "c"`)
	a.Contains(a.try(f.with("status")...).errors, "TAILPOST_DATABASE_URL")
}

func TestTwoFleetsStandByForEachOther(t *testing.T) {
	a := newEnv(t)
	b := a.withNewDatabase()
	f := a.newFleetFile("a "+a.dbURL, "b "+b.dbURL)
	first := f.spawn("first")
	a.untilWorking("first")
	b.untilWorking("first")
	second := f.spawn("second")
	a.untilStatus(second.url+"/readyz", http.StatusOK)
	a.wantStream("of-a")

	first.End(syscall.SIGKILL)
	a.wantStream("of-a")
	b.wantStream("of-b")
}

// The relay dozes from the start, and again whenever its database has been idle for ten seconds.
func TestDozingRelayMissesNothing(t *testing.T) {
	e := newEnv(t)
	late, delayed, flushed := e.withNewDatabase(), e.withNewDatabase(), e.withNewDatabase()
	stopped := flushed.startRelay()
	flushed.declareGroup("flushed", "billing")
	flushed.wantStream("flushed")
	stopped.stop()
	open := late.begin()
	late.execIn(open, `SELECT tailpost.emit('late', '')`)
	delayed.write(outbox.Event{ID: "due", Stream: "delayed", DeliverAt: time.Now().Add(time.Hour)})

	f := e.newFleetFile("idle "+e.dbURL, "late "+late.dbURL, "delayed "+delayed.dbURL, "flushed "+flushed.dbURL)
	r := f.spawn("relay")
	for _, each := range []*env{late, delayed, flushed} {
		each.untilWorking("relay")
		each.untilRenewed(1)
	}
	e.untilStatus(r.url+"/readyz", http.StatusOK)
	e.do("del", "flushed")
	e.NoError(open.Commit(e.ctx))
	delayed.makeDueAndCommit("due")
	for _, stream := range []string{"late", "delayed", "flushed"} {
		e.untilLength(stream, 1)
	}

	// Its neighbours on the server are awake, which must not keep the idle one's connections open.
	e.untilRows(`pg_stat_activity WHERE datname = current_database() AND application_name = 'tailpost'`, 1)
}

func TestSourceWhoseRelayHasDiedIsAProblemOfItsSiblings(t *testing.T) {
	e := newEnv(t)
	s := e.withSecondSource(1, 1)
	s.secondRelay.stop()
	s.second.emit("orders", 1)

	c := e.untilCure(cure.StartOtherRelay())
	o := e.try("status")
	e.Equal(1, o.code)
	e.Contains(o.out, fmt.Sprintf("no relay is working for source %s", s.second.sourceID()))
	e.NotContains(o.out, "retire")

	s.second.startRelay()
	c.untilGone()
	e.untilLength("orders", 3)
}
