package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/outbox/outboxtest"
)

const setTimerSQL = `SELECT tailpost.emit('orders', '', event_id => $1, deliver_at => now() + interval '1 h', timer => 'remind')`

func (e *env) pendingIDs() []string {
	return column[string](e, `SELECT event_id FROM `+delayedRows+` ORDER BY event_id`)
}

// untilOneWaits waits until a session of this database waits for a lock.
func (e *env) untilOneWaits() {
	e.Helper()
	e.untilRows(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`, 1)
}

func TestTimerReplacesItsPendingEventAndIsFreeOnceFired(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	later := time.Now().Add(time.Hour)
	timer := func(id, stream string) outbox.Event {
		return outbox.Event{ID: id, Stream: stream, DeliverAt: later, Timer: "remind"}
	}
	e.write(timer("first", "orders"), timer("elsewhere", "mails"))
	tx := e.begin()
	e.NoError(outbox.Write(e.ctx, tx, timer("undone", "orders"), timer("also undone", "orders")))
	written := outboxtest.Events(t, tx)
	e.Len(written, 1)
	e.Equal("remind", written[0].Timer)
	e.NoError(tx.Rollback(e.ctx))
	e.Equal([]string{"elsewhere", "first"}, e.pendingIDs())

	e.write(outbox.Event{ID: "overdue", Stream: "orders", DeliverAt: time.Now().Add(-time.Hour), Timer: "remind"})
	e.wantEntries("orders", "overdue")
	e.exec(setTimerSQL, "again")
	e.exec(setTimerSQL, "again")
	e.Equal([]string{"again", "elsewhere"}, e.pendingIDs())

	tx = e.begin()
	for _, want := range []bool{true, false} {
		inTime, err := outbox.CancelTimer(e.ctx, tx, "orders", "remind")
		e.NoError(err)
		e.Equal(want, inTime)
	}
	e.NoError(tx.Commit(e.ctx))
	plain, err := e.sqlDB().BeginTx(e.ctx, nil)
	e.NoError(err)
	inTime, err := outbox.CancelTimerSQL(e.ctx, plain, "mails", "remind")
	e.NoError(err)
	e.True(inTime)
	e.NoError(plain.Commit())
	e.Empty(e.pendingIDs())
}

func TestBadTimersAreRefused(t *testing.T) {
	e := newEnv(t)
	for problem, event := range map[string]outbox.Event{
		"has no time": {Stream: "orders", Timer: "remind"},
		"256 bytes":   {Stream: "orders", Timer: strings.Repeat("x", 256), DeliverAt: time.Now()},
	} {
		e.ErrorContains(event.Validate(), problem)
		var due *time.Time
		if !event.DeliverAt.IsZero() {
			due = &event.DeliverAt
		}
		_, err := e.db.Exec(e.ctx, `SELECT tailpost.emit('orders', '', timer => $1, deliver_at => $2)`, event.Timer, due)
		e.ErrorContains(err, problem)
	}
}

func TestLaterOfTwoRacingChangesOfATimerWins(t *testing.T) {
	e := newEnv(t)
	race := func(id, laterSQL string, args ...any) {
		earlier := e.begin()
		e.execIn(earlier, setTimerSQL, id)
		var later errgroup.Group
		later.Go(func() error {
			_, err := e.db.Exec(e.ctx, laterSQL, args...)
			return err
		})
		e.untilOneWaits()
		e.NoError(earlier.Commit(e.ctx))
		e.NoError(later.Wait())
	}
	race("a", setTimerSQL, "b")
	e.Equal([]string{"b"}, e.pendingIDs(), "none was pending")
	race("c", setTimerSQL, "d")
	e.Equal([]string{"d"}, e.pendingIDs(), "one was pending")
	race("e", `SELECT tailpost.cancel_timer('orders', 'remind')`)
	e.Empty(e.pendingIDs())
}

func TestTimerThatIsReplacedAsItFiresIsNeitherLostNorDoubled(t *testing.T) {
	e := newEnv(t)
	const promoteSQL = `SELECT tailpost.promote('-infinity', 0)`
	sent := func() []string { return column[string](e, `SELECT event_id FROM tailpost.outbox ORDER BY id`) }

	// The firing comes first.
	e.exec(setTimerSQL, "fired")
	e.makeDueAndCommit("fired")
	firing := e.begin()
	e.execIn(firing, promoteSQL)
	var replacing errgroup.Group
	replacing.Go(func() error {
		_, err := e.db.Exec(e.ctx, setTimerSQL, "replaced")
		return err
	})
	e.untilOneWaits()
	e.NoError(firing.Commit(e.ctx))
	e.NoError(replacing.Wait())
	e.Equal([]string{"replaced"}, e.pendingIDs())

	// The replacement comes first.
	e.makeDueAndCommit("replaced")
	tx := e.begin()
	e.execIn(tx, setTimerSQL, "last")
	e.exec(promoteSQL)
	e.NoError(tx.Commit(e.ctx))
	e.exec(promoteSQL)
	e.Equal([]string{"fired"}, sent())
	e.Equal([]string{"last"}, e.pendingIDs())
}

func TestManyWritersOfOneTimerLeaveOneEvent(t *testing.T) {
	e := newEnv(t)
	var writers errgroup.Group
	writers.SetLimit(4)
	for n := range 100 {
		writers.Go(func() error {
			event := outbox.Event{Stream: "orders", Key: fmt.Sprint(n), Timer: "Grüße", DeliverAt: time.Now().Add(time.Hour)}
			return pgx.BeginFunc(e.ctx, e.db, func(tx pgx.Tx) error { return outbox.Write(e.ctx, tx, event) })
		})
	}
	e.NoError(writers.Wait())
	e.Len(e.pendingIDs(), 1)
}

func TestDelayedEventWhoseIDWasTakenIsSentUnderAnother(t *testing.T) {
	e := newEnv(t)
	longID := strings.Repeat("é", 127)
	ids := []string{"taken", "between", longID}
	for _, id := range ids {
		e.write(outbox.Event{ID: id, Stream: "orders", Payload: []byte("delayed"), DeliverAt: time.Now().Add(time.Hour)})
	}
	e.write(outbox.Event{ID: "taken", Stream: "orders"}, outbox.Event{ID: longID, Stream: "mails", Payload: []byte("delayed")})
	e.makeDueAndCommit(ids...)
	e.startRelay()

	e.untilLength("orders", 4)
	sent := eventIDs(e.entries("orders"))
	e.Equal("taken", sent[0])
	e.Regexp(`^taken~delayed-[0-9a-f]{16}$`, sent[1])
	e.Equal("between", sent[2])
	e.Regexp(`^é+~delayed-`, sent[3])
	e.untilLogged(atWarn("event_id", "taken", "sent_as", sent[1]))
}

func TestSettingATimerDoesNotReadTheOthers(t *testing.T) {
	e := newEnv(t)
	const timers = 500
	tx := e.begin()
	e.execIn(tx, `SELECT count(tailpost.emit('orders', '', timer => n::text, deliver_at => '2999-01-01'))
		FROM generate_series(1, $1::int) n`, timers)
	var read int
	const readSQL = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'delayed%'`
	e.NoError(tx.QueryRow(e.ctx, readSQL).Scan(&read))
	e.Less(read, 10*timers)
}

func TestDashboardListsAStreamsTimers(t *testing.T) {
	e := newEnv(t)
	e.exec(`SELECT tailpost.emit('orders', '', timer => '<b>' || n, deliver_at => 'infinity') FROM generate_series(100, 400) n`)
	r := e.spawnRelay("a")
	e.untilServed(r.url+"/events?stream=orders", "./timers?stream=orders")
	e.untilServed(r.url+"/timers?stream=orders", "&lt;b&gt;100", "There are more")
	e.NotContains(e.untilServed(r.url+"/timers?stream=orders&prefix=%3Cb%3E4", "&lt;b&gt;400"), "&lt;b&gt;100")
	e.untilServed(r.url+"/timers?stream=mails", "No such timer")
}
