package migrations

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/pause"
)

const (
	// giveUpAfter is how long a migration may be blocked in all.
	giveUpAfter = time.Hour
	// logPeriod is how often the log says that it still is.
	logPeriod = 30 * time.Second
	// retryPeriod leaves the relay and the consumers most of the time between two tries.
	retryPeriod = time.Second
	// watchPeriod is well below a migration's lock timeout, so that each wait is seen.
	watchPeriod = 50 * time.Millisecond
)

// A blocker is a transaction that has a lock for which a migration waits.
type blocker struct {
	// Transaction is its virtual id, which even one that only reads has.
	Transaction string
	// PID is zero for a prepared transaction.
	PID               int
	Role, Application string
}

type blockers []blocker

func (all blockers) String() string {
	if len(all) == 0 {
		return "a session that could not be identified"
	}
	first := all[0]
	text := fmt.Sprintf("session %d (role %q, application %q)", first.PID, first.Role, first.Application)
	if first.PID == 0 {
		text = "a prepared transaction (see pg_prepared_xacts)"
	}
	if len(all) > 1 {
		text += fmt.Sprintf(" and %d more", len(all)-1)
	}
	return text
}

// retryWhileBlocked runs migrate until it does not fail for want of a lock. It watches through
// observer, a connection that migrate does not use.
func retryWhileBlocked(ctx context.Context, observer *pgx.Conn, migrate func() error) error {
	deadline := time.Now().Add(giveUpAfter)
	for {
		found, err := runAndWatch(ctx, observer, migrate)
		if !isBlocked(err) {
			return err
		}
		waiting, cancel := context.WithDeadline(ctx, deadline)
		err = awaitEnd(waiting, observer, found)
		cancel()
		if err != nil {
			return fmt.Errorf("%s has locked a table that the migration must change: let its transaction end, "+
				"and migrate again: %w", found, err)
		}
	}
}

func isBlocked(err error) bool {
	return pg.SQLState(err) == pgerrcode.LockNotAvailable || pg.IsConflict(err)
}

// runAndWatch returns migrate's error, and the last transactions that it was seen to wait for.
func runAndWatch(ctx context.Context, observer *pgx.Conn, migrate func() error) (blockers, error) {
	done := make(chan error, 1)
	go func() { done <- migrate() }()
	var last blockers
	logAt := time.Now().Add(retryPeriod)
	for {
		select {
		case err := <-done:
			return last, err
		case <-time.After(watchPeriod):
		}
		// If the observer has failed, awaitEnd says so.
		found, _ := findBlockers(ctx, observer)
		if len(found) == 0 {
			continue
		}
		last = found
		if time.Now().After(logAt) {
			logWait(found)
			logAt = time.Now().Add(logPeriod)
		}
	}
}

// A pooler hides the migration's process id, so this finds it by its locks: nothing else of
// Tailpost's asks for a whole table.
const blockersSQL = `
	SELECT DISTINCT coalesce(l.virtualtransaction, ''), b.pid, coalesce(a.usename, ''), coalesce(a.application_name, '')
	FROM pg_locks waiter
	JOIN pg_class c ON c.oid = waiter.relation AND c.relnamespace = to_regnamespace('tailpost')
	CROSS JOIN unnest(pg_blocking_pids(waiter.pid)) b (pid)
	LEFT JOIN pg_locks l ON l.pid = b.pid AND l.locktype = 'virtualxid' AND l.granted
	LEFT JOIN pg_stat_activity a ON a.pid = b.pid
	WHERE NOT waiter.granted AND waiter.locktype = 'relation'
	  AND waiter.database = (SELECT oid FROM pg_database WHERE datname = current_database())
	  AND waiter.mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
	ORDER BY 2`

func findBlockers(ctx context.Context, observer *pgx.Conn) (blockers, error) {
	// Within a transaction, pg_stat_activity would stay as it was first read.
	if _, err := observer.Exec(ctx, `SELECT pg_stat_clear_snapshot()`); err != nil {
		return nil, err
	}
	rows, _ := observer.Query(ctx, blockersSQL)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[blocker])
}

// awaitEnd waits until the transactions have ended. It asks for no lock, so nobody queues behind it.
func awaitEnd(ctx context.Context, observer *pgx.Conn, found blockers) error {
	transactions := make([]string, len(found))
	for i, b := range found {
		transactions[i] = b.Transaction
	}
	var loggedAt time.Time
	for {
		if time.Since(loggedAt) > logPeriod {
			logWait(found)
			loggedAt = time.Now()
		}
		if !pause.For(ctx, retryPeriod) {
			return ctx.Err()
		}
		var stillOpen bool
		err := observer.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_locks WHERE virtualtransaction = ANY ($1::text[]))`,
			transactions).Scan(&stillOpen)
		if err != nil || !stillOpen {
			return err
		}
	}
}

func logWait(found blockers) {
	slog.Warn("the tailpost migration waits for a transaction that has locked one of its tables", "blocked_by", found.String())
}
