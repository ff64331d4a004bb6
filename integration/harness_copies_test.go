package integration

import (
	"crypto/rand"
	"net/url"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A copy on the shared server is the cheapest way for a database to go back. The ways of harness_goingback_test.go
// need a server each.

func (e *env) databaseName() string {
	address, err := url.Parse(e.dbURL)
	e.NoError(err)
	return strings.TrimPrefix(address.Path, "/")
}

func (e *env) administer(sql string, args ...any) {
	e.Helper()
	_, err := shared.admin.Exec(e.ctx, sql, args...)
	e.NoError(err)
}

// shutOut ends the database's connections, and allows no more.
func (e *env) shutOut() {
	e.administer(`ALTER DATABASE ` + e.databaseName() + ` ALLOW_CONNECTIONS false`)
	e.until("the database has no connection", func() bool {
		const sql = `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = $1`
		var connections int
		e.NoError(shared.admin.QueryRow(e.ctx, sql, e.databaseName()).Scan(&connections))
		return connections == 0
	})
}

// withClone returns an env with a copy of this one's database. The copying breaks the database's connections.
func (e *env) withClone() *env {
	name := e.databaseName()
	e.shutOut()
	clone := e.withDatabase(e.createDatabase("TEMPLATE " + name))
	e.administer(`ALTER DATABASE ` + name + ` ALLOW_CONNECTIONS true`)
	e.db.Reset()
	return clone
}

// keepCopy copies the database. Going back puts the copy in its place.
func (e *env) keepCopy() (goBack func()) {
	kept := e.withClone()
	return func() { e.replaceWith(kept) }
}

// replaceWith gives another database this one's name.
func (e *env) replaceWith(other *env) {
	name, otherName := e.databaseName(), other.databaseName()
	swap := "swap_" + strings.ToLower(rand.Text())
	other.db.Close()
	e.shutOut()
	// The two swap their names, so that the clean-up of each finds a database to drop.
	e.administer(`ALTER DATABASE ` + name + ` RENAME TO ` + swap + `;
		ALTER DATABASE ` + otherName + ` RENAME TO ` + name + `;
		ALTER DATABASE ` + swap + ` RENAME TO ` + otherName)
	e.db.Reset()
}

// recovery returns what Redis has of the recoveries of group billing of stream orders.
func (e *env) recovery() group.Recovery {
	e.Helper()
	recovery := group.ReadRecoveries(e.ctx, redisrun.New(e.redis), []group.Name{billingOfOrders})[0]
	e.NoError(recovery.Err)
	return recovery
}

// untilStopped waits until that group is stopped, and requires the reason.
func (e *env) untilStopped(reason wire.StopReason) wire.Stop {
	e.Helper()
	var stop *wire.Stop
	e.until("the group is stopped", func() bool {
		stop = e.recovery().Stop
		return stop != nil
	})
	e.Equal(reason, stop.Reason, stop.Detail)
	return *stop
}

// liftStop does what `tailpost group recover --repeat` does.
func (e *env) liftStop(stop wire.Stop) {
	e.Helper()
	isLifted, err := group.LiftStop(e.ctx, redisrun.New(e.redis), billingOfOrders, stop.ID)
	e.NoError(err)
	e.True(isLifted)
}

// recoveries counts the times that a consumer has set its group back, because its database lacked something.
func (e *env) recoveries() int { return e.log.count(atWarn("history", anyValue)) }

// untilCheckpointed waits until the database has applied all that was sent to stream orders, and Redis knows that.
func (e *env) untilCheckpointed(shards int) {
	e.Helper()
	e.wantApplied("orders")
	e.untilAcknowledged("billing", wire.ShardKeys("orders", shards)...)
	e.untilRows(shardsWithPositions, shards)
}

// shardsWithPositions are those whose checkpoint knows where each source stands.
const shardsWithPositions = `tailpost.progress WHERE checkpoint > 0 AND positions::text LIKE '%at:%'`

// versionsOfProgress changes with each write of a checkpoint, a history or a ticket.
func (e *env) versionsOfProgress() []string {
	return column[string](e, `
		SELECT xmin::text FROM tailpost.progress UNION ALL
		SELECT xmin::text FROM tailpost.histories UNION ALL
		SELECT xmin::text FROM tailpost.ticket`)
}

// setForNewSessions changes a default of the database, and ends its sessions.
func (e *env) setForNewSessions(setting string) {
	e.administer(`ALTER DATABASE ` + e.databaseName() + ` SET ` + setting)
	e.administer(`SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = $1`, e.databaseName())
	e.db.Reset()
}

// fillInboxDisk has each new id refused as on a full disk, until freeInboxDisk.
func (e *env) fillInboxDisk() {
	e.exec(`
		CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
		CREATE TRIGGER no_room AFTER INSERT ON tailpost.inbox FOR EACH ROW EXECUTE FUNCTION no_room()`)
}

func (e *env) freeInboxDisk() { e.exec(`DROP TRIGGER no_room ON tailpost.inbox`) }

// shiftCallTime changes how long the group has spent on outside calls, by the database's account. If that is a minute
// less, a minute more seems to have been lost when the database comes back.
func (e *env) shiftCallTime(by time.Duration) {
	e.exec(`UPDATE tailpost.progress SET call_ms = call_ms + $1`, by.Milliseconds())
}

func (e *env) seemsToBeRestoring() bool { return value[bool](e, `SELECT tailpost.is_being_restored()`) }
