package integration

import (
	"os/exec"
	"testing"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/wire"
)

func TestRelayThatTheSchemaNoLongerAllowsStopsAndSaysToUpgrade(t *testing.T) {
	e := newEnv(t)
	relays := []embedded{e.startRelay(), e.startRelay()}
	for _, r := range relays {
		e.until("the relay works or stands by", func() bool { return r.Ready() == nil })
	}
	e.exec(`CREATE OR REPLACE FUNCTION tailpost.oldest_program() RETURNS int LANGUAGE sql STABLE RETURN 1000`)
	for _, r := range relays {
		e.until("the relay is not ready", func() bool { return r.Ready() != nil })
		e.ErrorContains(r.Ready(), "upgrade the program")
	}
	e.untilWorking("")

	taken, err := catalog.Lease{DB: e.db, Holder: [16]byte{1}, Name: "late", Duration: e.timings.RelayLease}.Take(e.ctx)
	e.ErrorContains(err, "upgrade the program")
	e.False(taken)
	e.Zero(e.count(leaseHeldBy, "late"))
}

// Consumers that have no database are not stopped by a migration, so two releases can share a group.
func TestReleasedAndPresentShardLeasesExcludeEachOther(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	const release = "7e5468f:internal/"
	released := func(script, token string) bool {
		source := e.succeed(exec.Command("git", "show",
			release+"redisrun/helpers.lua", release+"group/session.lua", release+"group/"+script))
		keys := []string{"orders"}
		for _, kind := range []string{"lease", "tries", "owners", "control", "unfinished"} {
			keys = append(keys, wire.GroupKey("orders", kind, "billing"))
		}
		done, err := e.redis.Eval(e.ctx, source, keys, "billing", "released", token, 0, time.Hour.Milliseconds()).Bool()
		e.NoError(err)
		return done
	}
	runner := redisrun.New(e.redis)
	acquire := func() []*group.Session {
		shard := group.Shard{Stream: "orders", Group: "billing", Consumer: "present", Shards: 1, Lease: time.Hour}
		sessions, err := group.Acquire(e.ctx, runner, []group.Shard{shard}, 1)
		e.NoError(err)
		return sessions
	}

	e.True(released("acquire.lua", "first"))
	e.Empty(acquire())
	e.True(released("release.lua", "first"))

	sessions := acquire()
	e.Len(sessions, 1)
	e.False(released("acquire.lua", "second"))
	e.NoError(group.Release(e.ctx, runner, []group.Parting{{Session: sessions[0]}}))
	e.True(released("acquire.lua", "second"))
}
