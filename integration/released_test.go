package integration

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/catalog"
	"github.com/tailpost/tailpost/internal/localstack"
	"github.com/tailpost/tailpost/outbox"
)

// The release with schema version 4, and what is kept of it.
const (
	releaseCommit = "18ad9a6"
	releaseData   = "testdata/release4"
)

var buildRelease = sync.OnceValue(func() error {
	build := exec.Command("bash", "-ec", `
		mkdir "$1" && git -C .. archive "$2" | tar -x -C "$1" && cp -R "$3/consumer" "$1/cmd"
		cd "$1" && go build -buildvcs=false -o bin/ ./cmd/tailpost ./cmd/consumer`, "", releaseDir(), releaseCommit, releaseData)
	build.Stderr = os.Stderr
	return build.Run()
})

func releaseDir() string { return filepath.Join(filepath.Dir(shared.binary), "release") }

// released returns the path of a file of the release, or of a program built from it.
func (e *env) released(path string) string {
	e.NoError(buildRelease(), "build commit %s, which a shallow clone lacks", releaseCommit)
	return filepath.Join(releaseDir(), path)
}

func (e *env) spawnReleasedRelay() *localstack.Process {
	cmd := e.command(e.released("bin/tailpost"), "relay", "--listen", "off")
	cmd.Env = append(cmd.Env, "POD_NAME=released")
	return e.start(cmd)
}

func (e *env) spawnReleasedConsumer() *localstack.Process {
	return e.start(e.command(e.released("bin/consumer")))
}

// upgraded is a database that the release set up, with its grants and ACL, and today's command migrated.
func upgraded(t *testing.T) (owner *env, as roles) {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	e.succeed(e.command(e.released("bin/tailpost"), "migrate", "up"))
	e.exec(effectsTable)
	as = e.grant(e.released("deploy"))
	e.tailpost("migrate", "up")
	return e, as
}

func (e *env) wantNothingDenied() {
	e.Helper()
	e.NotContains(e.log.String(), "denied")
	for _, denied := range reply(e, e.redis.ACLLog(e.ctx, 10)) {
		e.Regexp("^client", denied.Object, "only go-redis's greeting is denied, which it can do without")
	}
}

var redump = flag.Bool("redump", false, "replace the release's dump; use the oldest supported servers")

// The dump has two shards, a held stream, a failing event with another behind it, a dead letter, a delayed
// event, one that no relay has seen, and the leases of processes that were killed.
func TestReleasedProgramsMakeADump(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase()
	server := e.startRedis()
	e = e.withRedis(server.URL())
	e.succeed(e.command(e.released("bin/tailpost"), "migrate", "up"))
	e.exec(effectsTable + `; SELECT tailpost.set_stream('orders', shards => 2), tailpost.set_stream('held', max_len => 3)`)
	e.succeed(e.command(e.released("bin/tailpost"), "group", "create", "held", "billing"))
	programs := []*localstack.Process{e.spawnReleasedRelay(), e.spawnReleasedConsumer()}
	for _, event := range dumped[:len(dumped)-2] {
		e.write(event)
	}
	e.untilHeld("held", catalog.Full)
	e.untilLength("orders:dlq", 1)
	e.untilEffects(2)
	e.untilLogged("handler failed")
	for _, p := range programs {
		p.End(syscall.SIGKILL)
	}
	delayed := dumped[len(dumped)-1]
	delayed.DeliverAt = time.Now().Add(5 * time.Second)
	e.write(dumped[len(dumped)-2], delayed)
	e.do("save")

	script := e.postgresTool("pg_dump", "", "--inserts", "--no-owner", e.dbURL)
	script = regexp.MustCompile(`(?m)^(\\|-- (Name|Data|Dumped)|--$).*\n+`).ReplaceAllString(script, "")
	dir := t.TempDir()
	if *redump {
		dir = releaseData
	}
	e.NoError(os.WriteFile(filepath.Join(dir, "postgres.sql"), []byte(script), 0o600))
	e.NoError(os.WriteFile(filepath.Join(dir, "dump.rdb"), []byte(e.readFile(filepath.Join(server.Dir, "dump.rdb"))), 0o600))
	e.finishDump(dir)
}

var dumped = []outbox.Event{
	{ID: "applied", Stream: "orders", Key: "1"}, {ID: "failing", Stream: "orders", Key: "1", Type: "flaky"}, {ID: "behind", Stream: "orders", Key: "1"},
	{ID: "dead", Stream: "orders", Key: "4", Type: "bad", Payload: []byte{0, 0xff}}, {ID: "after dead", Stream: "orders", Key: "4"},
	{ID: "h1", Stream: "held", Key: "h"}, {ID: "h2", Stream: "held", Key: "h"}, {ID: "h3", Stream: "held", Key: "h"}, {ID: "h4", Stream: "held", Key: "h"},
	{ID: "unseen", Stream: "orders", Key: "1"}, {ID: "delayed", Stream: "orders", Key: "1"},
}

func TestLocalDumpOfTheReleaseOpensAndFinishes(t *testing.T) { bareEnv(t).finishDump(releaseData) }

func (e *env) finishDump(dir string) {
	restored := e.withEmptyDatabase()
	restored.exec(e.readFile(filepath.Join(dir, "postgres.sql")))
	copied := e.TempDir()
	e.NoError(os.CopyFS(copied, os.DirFS(dir)))
	e = restored.withDatabase(restored.dbURL).withRedis(e.startRedis("dir " + copied).URL())
	e.tailpost("migrate", "up")
	e.Contains(e.tailpost("dlq", "show", "dead", "--json"), `"fields_base64":{"payload":"AP8="}`)

	e.startRelay()
	e.consume(consumerkit.Config{}, apply)
	e.consume(consumerkit.Config{Stream: "held"}, apply)
	e.tailpost("dlq", "retry", "dead")
	e.untilEffects(len(dumped))
	e.untilAcknowledged("billing", "orders:0", "orders:1", "held")
	for key, want := range map[string]string{"1": "applied/1 failing/2 behind/1 unseen/1 delayed/1", "4": "after dead/1 dead/2", "h": "h1/1 h2/1 h3/1 h4/1"} {
		e.Equal(want, strings.Join(column[string](e, `SELECT event_id || '/' || attempt FROM effects WHERE key = $1 ORDER BY n`, key), " "))
	}
	e.Empty(e.letters())
}
