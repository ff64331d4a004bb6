package demo

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// The ledger service has a database of its own, so that it can go back in time while the producer's does not.
const (
	ledgerDatabase = "ledger"
	backupDatabase = "ledger_backup"
)

// backUpLedger copies the ledger's database. Postgres copies only a database that nobody is connected to.
func (d *Demo) backUpLedger(ctx context.Context) error {
	return d.administer(ctx,
		`ALTER DATABASE `+ledgerDatabase+` ALLOW_CONNECTIONS false`,
		`SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '`+ledgerDatabase+`'`,
		`CREATE DATABASE `+backupDatabase+` TEMPLATE `+ledgerDatabase,
		`ALTER DATABASE `+ledgerDatabase+` ALLOW_CONNECTIONS true`)
}

// playRestore puts the backup in the place of the ledger's database, while the ledger's consumer is running.
func (d *Demo) playRestore(ctx context.Context) error {
	// Once every event is acknowledged, no ordinary redelivery can bring the lost lines back.
	if _, err := d.countWhenCaughtUp(ctx); err != nil {
		return err
	}
	lost, err := d.linesNotInBackup(ctx)
	if err != nil {
		return fmt.Errorf("compare the ledger with its backup: %w", err)
	}
	d.lostInRestore = len(lost)

	d.say("Restoring the ledger's database from the backup, which lacks %d of its lines.", len(lost))
	err = d.administer(ctx,
		`DROP DATABASE `+ledgerDatabase+` WITH (FORCE)`,
		`ALTER DATABASE `+backupDatabase+` RENAME TO `+ledgerDatabase)
	if err != nil {
		return err
	}
	d.ledgerDB.Reset() // The restore has closed its connections.

	if err := d.placeOrdersUntilReapplied(ctx, lost); err != nil {
		return err
	}
	d.say("The ledger's consumer has automatically applied %d of those lines again.", d.appliedAgain)
	return nil
}

// placeOrdersUntilReapplied keeps the shop busy until the ledger has the lost lines again, for at most a minute.
// They must be counted now, because the refill that follows a flush of Redis could also bring them back.
func (d *Demo) placeOrdersUntilReapplied(ctx context.Context, lost map[ledgerLine]bool) error {
	deadline := time.Now().Add(time.Minute)
	for d.appliedAgain < len(lost) && time.Now().Before(deadline) {
		if err := d.placeOrdersFor(ctx, 250*time.Millisecond); err != nil {
			return err
		}
		lines, err := readLedger(ctx, d.ledgerDB)
		if err != nil {
			return err
		}
		d.appliedAgain = len(lost) - len(without(lost, lines))
	}
	return nil
}

// administer runs the statements one by one, because most of them cannot be in a transaction.
func (d *Demo) administer(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := d.db.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func (d *Demo) linesNotInBackup(ctx context.Context) (map[ledgerLine]bool, error) {
	backup, err := pgxpool.New(ctx, d.postgres.URL(backupDatabase))
	if err != nil {
		return nil, err
	}
	defer backup.Close()
	saved, err := readLedger(ctx, backup)
	if err != nil {
		return nil, err
	}
	current, err := readLedger(ctx, d.ledgerDB)
	if err != nil {
		return nil, err
	}

	all := map[ledgerLine]bool{}
	for _, line := range current {
		all[line] = true
	}
	return without(all, saved), nil
}

// without returns the members of set that are not among lines.
func without(set map[ledgerLine]bool, lines []ledgerLine) map[ledgerLine]bool {
	rest := maps.Clone(set)
	for _, line := range lines {
		delete(rest, line)
	}
	return rest
}

// A ledgerLine is the effect of one event on the ledger.
type ledgerLine struct {
	OrderID   string
	EventType string
}

func readLedger(ctx context.Context, db *pgxpool.Pool) ([]ledgerLine, error) {
	rows, _ := db.Query(ctx, `SELECT order_id, what FROM ledger`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[ledgerLine])
}
