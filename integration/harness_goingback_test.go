package integration

import (
	"testing"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/support/localstack"
)

// A rewindable is an env whose database can go back in time, and keeps its address when it does:
//
//	own := e.withRewindableDatabase()
//	goBack := own.keepStandbyBehind()
//	// Whatever commits here is lost.
//	goBack()
//
// A test that has one starts servers itself, so its name begins with TestLocal.
type rewindable struct {
	*env
	// primary is the server that front now leads to.
	primary  localstack.Postgres
	front    *proxy.Proxy
	settings []string
}

const rewindableDatabase = "app"

// withRewindableDatabase returns an env with a migrated database on a server of its own, which has the settings.
func (e *env) withRewindableDatabase(settings ...string) *rewindable {
	r := &rewindable{primary: e.startPostgres(settings...), settings: append(settings, "fsync=off")}
	e.execOn(r.primary, `CREATE DATABASE `+rewindableDatabase)
	front, address := e.proxyFor(r.primary.URL(rewindableDatabase))
	r.front = front
	r.env = e.withDatabase(address).migrated()
	return r
}

// execOn runs a statement in a server's maintenance database.
func (e *env) execOn(server localstack.Postgres, sql string) {
	e.Helper()
	maintenance := e.withDatabase(server.URL("postgres"))
	defer maintenance.db.Close()
	maintenance.exec(sql)
}

// A wayBack notes the state of a database, and returns a function that takes the database back to that state.
type wayBack func(*rewindable) (goBack func())

// waysBack has them all, by name.
var waysBack = map[string]wayBack{
	"failover": (*rewindable).keepStandbyBehind,
	"crash":    (*rewindable).stopSyncing,
	"dump":     (*rewindable).takeDump,
}

// keepStandbyBehind starts a standby that receives nothing more. Going back promotes it.
func (r *rewindable) keepStandbyBehind() (goBack func()) {
	settings := append([]string{"primary_conninfo="}, r.settings...)
	standby, err := r.primary.StartStandby(r.ctx, settings...)
	r.NoError(err)
	r.Cleanup(standby.Remove)
	return func() {
		r.primary.Remove()
		r.execOn(standby, `SELECT pg_promote()`)
		r.switchTo(standby)
	}
}

// stopSyncing is a disk that keeps nothing from now on, whatever it tells Postgres. Going back cuts its power.
func (r *rewindable) stopSyncing() (goBack func()) {
	recovered, err := r.primary.StartCopy(r.ctx, r.settings...)
	r.NoError(err)
	r.Cleanup(recovered.Remove)
	return func() {
		r.primary.Remove()
		r.switchTo(recovered)
	}
}

// takeDump runs pg_dump. Going back restores the dump on the same server, with clients kept out until it is whole.
func (r *rewindable) takeDump() (goBack func()) {
	dump := r.postgresTool("pg_dump", "", r.primary.URL(rewindableDatabase))
	return func() {
		r.front.Set(proxy.Cut)
		r.execOn(r.primary, `DROP DATABASE `+rewindableDatabase+` WITH (FORCE)`)
		r.execOn(r.primary, `CREATE DATABASE `+rewindableDatabase)
		r.postgresTool("psql", dump, "--set=ON_ERROR_STOP=1", r.primary.URL(rewindableDatabase))
		r.execOn(r.primary, `CHECKPOINT`) // so that no crash takes the end of the restore back
		r.front.Set(proxy.Working)
		r.db.Reset()
	}
}

// restart crashes the server and starts it again. That loses only the commits that did not wait for the disk.
func (r *rewindable) restart() {
	r.primary.Crash()
	r.NoError(r.primary.Start(r.ctx))
	r.db.Reset()
}

func (r *rewindable) switchTo(server localstack.Postgres) {
	r.primary = server
	r.front.Redirect(server.Addr())
	r.db.Reset()
}

func TestLocalEachWayBackLosesTheLaterCommits(t *testing.T) {
	r := bareEnv(t).withRewindableDatabase()
	r.exec(insertEffect, "kept", "", 1, "")
	for name, prepare := range waysBack {
		goBack := prepare(r)
		r.exec(insertEffect, "lost", "", 1, "")
		goBack()
		r.Equal([]string{"kept"}, r.effects(), name)
	}
	r.restart()
	r.Equal([]string{"kept"}, r.effects())
}
