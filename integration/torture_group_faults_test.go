package integration

import (
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
)

// groupFaults stop group billing as a whole.
var groupFaults = []fault{
	{"a service that the handlers need is down (P10)", surely((*torture).takeServiceDown)},
	{"that service is down, and the handlers only return its error (P10)", surely((*torture).takeServiceDownUnnamed)},
	{"the group is paused, and Redis flushed meanwhile", surely((*torture).pauseAndFlush)},
}

// serviceUnavailable is a consumer's line for an event that met the outage of the handlers' service, and used
// no attempt. Only that line has the event's type.
var serviceUnavailable = atWarn("event_id", anyValue, "type", anyValue, "error", errDown.Error())

func (w *torture) takeServiceDown(random *rand.Rand) {
	w.keepServiceDown(random, `INSERT INTO outage (is_named) VALUES (true)`)
}

func (w *torture) takeServiceDownUnnamed(random *rand.Rand) {
	w.keepServiceDown(random, `INSERT INTO outage (is_named) VALUES (false)`)
}

// keepServiceDown begins an outage with the statement, and ends it some time after a consumer has recognised it.
func (w *torture) keepServiceDown(random *rand.Rand, beginSQL string) {
	seenBefore := w.log.count(serviceUnavailable)
	w.insistOnSQL(w.billing, beginSQL)
	w.until("a handler finds that out", func() bool { return w.Failed() || w.log.count(serviceUnavailable) > seenBefore })
	linger(random, 5*time.Second)
	w.insistOnSQL(w.billing, `DELETE FROM outage`)
}

func (w *torture) insistOnSQL(database *env, sql string) {
	w.Helper()
	w.insist(sql, func() error {
		_, err := database.db.Exec(w.ctx, sql)
		return err
	})
}

func (w *torture) pauseAndFlush(random *rand.Rand) {
	w.pauseBilling()
	pausedAt := time.Now()
	linger(random, 2*time.Second)
	w.insist("flushing Redis", func() error { return w.redis.FlushAll(w.ctx).Err() })
	w.untilFlowing()
	linger(random, 2*time.Second)

	var slipped []string
	w.insist("looking for orders that have slipped through", func() error {
		later, err := w.listIDs(w.env, `SELECT event_id FROM ledger WHERE entered_at > $1`, pausedAt)
		if err == nil {
			slipped, err = w.listIDs(w.billing, `SELECT event_id FROM effects WHERE event_id = ANY ($1)`, later)
		}
		return err
	})
	w.Empty(slipped, "events slipped through the pause")
	w.resumeBilling()
}

// listIDs is column for a database that may be down.
func (w *torture) listIDs(database *env, sql string, args ...any) ([]string, error) {
	rows, _ := database.db.Query(w.ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
