package batchlog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// sequencerLock is the two keys of the advisory lock that tailpost.sequence takes.
const sequencerLock = `1952541036, 1`

// sequenceSQL takes one step of sequencing. It returns the snapshot that the log has reached, or More.
const sequenceSQL = `SELECT tailpost.sequence()`

// More is what sequencing returns in place of a snapshot while it has steps left to take.
const More = "more"

// Snapshot returns Postgres's current snapshot, which changes whenever a transaction ends. Asking for it
// costs far less than sequencing and finding nothing.
func Snapshot(ctx context.Context, db *pgxpool.Pool) (string, error) {
	var snapshot string
	err := pg.WithConn(ctx, db, func(conn *pgxpool.Conn) error {
		return conn.QueryRow(ctx, `SELECT pg_current_snapshot()::text`).Scan(&snapshot)
	})
	return snapshot, err
}

// Sequence takes one step of sequencing, and reports whether there are more to take.
func Sequence(ctx context.Context, db *pgxpool.Pool, patience time.Duration) (more bool, err error) {
	ctx, _, stop := silenceLimit(db, patience, true).Watch(ctx)
	defer stop()
	snapshot, err := pg.One(ctx, db, pgx.RowTo[string], sequenceSQL)
	return snapshot == More, err
}

// silenceLimit says how long Postgres may stay silent during a call: patience until its first row, and then the
// time that the largest event needs to cross a slow link.
//
// A step of sequencing sends nothing until it ends, which on a cold disk may take long. So if the call
// sequences, its silence counts only while nobody has the sequencer's lock. Another connection asks.
func silenceLimit(db *pgxpool.Pool, patience time.Duration, sequences bool) pause.Silence {
	stillSequencing := func(ctx context.Context) bool {
		if !sequences {
			return false
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		locked, err := pg.One(ctx, db, pgx.RowTo[bool], `SELECT NOT pg_try_advisory_xact_lock_shared(`+sequencerLock+`)`)
		return err == nil && locked
	}
	return pause.Silence{First: patience, Next: pause.Transfer(wire.MaxEntry), Busy: stillSequencing}
}

// SettleIDs advances the id up to which every outbox row is known to be in the log. The sequencing of a
// backlog starts from that id.
func SettleIDs(ctx context.Context, db *pgxpool.Pool) error {
	_, err := pg.Exec(ctx, db, `SELECT tailpost.settle_ids()`)
	return err
}
