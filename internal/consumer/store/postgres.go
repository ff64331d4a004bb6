package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// Postgres records each id in the handler's own transaction, so the two commit together or not at all.
type Postgres struct {
	Scope
	Subscription Subscription
	// keyPrefix is hashed with each key, to make its id.
	keyPrefix string

	db   *pgxpool.Pool
	pool *handler.Pool
	// unshared is how many more events must have a transaction each, although EventsPerTx lets them share.
	unshared atomic.Int64

	// dueCursor is the earliest time at which a key that has yet to be loaded can have fallen due.
	dueCursor pg.Cursor[time.Time]
	// loadedAt says when each key that the consumer has in memory was loaded, by the key's id.
	loadedAt map[string]time.Time
	// pruneCursor is when the last id that was pruned had been processed.
	pruneCursor pg.Cursor[time.Time]
}

// NewPostgres returns a store whose handlers get a pgx.Tx. Given a view from handler.OpenSQL, they get an *sql.Tx too.
func NewPostgres(scope Scope, subscription Subscription, db *pgxpool.Pool, view *sql.DB) *Postgres {
	return &Postgres{
		Scope:        scope,
		Subscription: subscription,
		keyPrefix:    keyPrefix(scope, subscription),
		db:           db,
		pool:         handler.NewPool(db, view),
		dueCursor:    pg.Cursor[time.Time]{LeastWait: sweepPeriod, MostWait: sweepPeriod},
		pruneCursor:  pg.Cursor[time.Time]{MostWait: time.Hour},
	}
}

// A statement calls one of the schema's functions, which answers in text: most with a verdict for each event.
// Its arguments are of types that work in each of pgx's query modes.
type statement struct {
	sql  string
	args []any
	// isTrial means that it must be rolled back if it has claimed anything.
	isTrial bool
	// onlyReads means that it leaves nothing to make durable, so that its COMMIT can go with it.
	onlyReads bool
	// entryBytes is the size of the entries among the arguments, which take time to send.
	entryBytes int
}

// beginWorkSQL overrides the pool's defaults as pg.Run does. It also checks the ticket and that the schema allows this
// program, makes the commit synchronous, and has Postgres end the transaction if this process freezes.
const beginWorkSQL = `
	SELECT tailpost.begin_work(program => $1, patience_ms => 2000),
	       tailpost.check_ticket($2),
	       tailpost.commit_durably(),
	       set_config('statement_timeout', '0', true),
	       set_config('row_security', 'off', true),
	       set_config('lock_timeout', '500ms', true)`

// runDurably is commitStatement for a statement that answers with verdicts.
func (p *Postgres) runDurably(ctx context.Context, s statement) ([]Verdict, error) {
	letters, err := p.commitStatement(ctx, s)
	if err != nil {
		return nil, err
	}
	return parseVerdicts(letters), nil
}

// commitStatement runs a statement in a transaction of its own, and fails unless the commit is proven durable.
//
// Entries are acknowledged on the strength of a checkpoint. So it cannot use pg.Run, which believes a COMMIT that
// was cancelled while it waited for a synchronous standby.
func (p *Postgres) commitStatement(ctx context.Context, s statement) (answer string, err error) {
	// Some of pgx's query modes send bytes in hexadecimal, at twice the size.
	ctx, cancel := context.WithTimeout(ctx, p.Statement+pause.Transfer(2*s.entryBytes))
	defer cancel()

	var batch pgx.Batch
	batch.Queue(pg.Begin)
	batch.Queue(beginWorkSQL, schema.Latest, p.Subscription.Ticket.Text)
	batch.Queue(s.sql, s.args...).QueryRow(func(row pgx.Row) error { return row.Scan(&answer) })
	if s.onlyReads {
		batch.Queue(`COMMIT`)
	}

	err = pg.WithConn(ctx, p.db, func(conn *pgxpool.Conn) error {
		defer handler.RollBack(ctx, conn.Conn())
		if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		mustRollBack := s.isTrial && slices.Contains(parseVerdicts(answer), New)
		if s.onlyReads || mustRollBack {
			return nil
		}
		return handler.Commit(ctx, conn.Conn())
	})
	if err != nil {
		return "", p.explain(pg.NamePolicies(ctx, p.db, err))
	}
	return answer, nil
}

// explain makes an error name the server, and the pool if that may be why time ran out.
// Every error of the store passes through here, so this is also where a ticket is found to have lapsed.
func (p *Postgres) explain(err error) error {
	if err == nil {
		return nil
	}
	p.Subscription.Ticket.noticeLapse(err)
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, pause.ErrSilent) {
		return fmt.Errorf("in Postgres: %w%s", err, p.exhaustedRemark())
	}
	return fmt.Errorf("in Postgres: %w", err)
}

// exhaustedRemark is text to add to an error if the pool has no connection to spare. Otherwise it is empty.
func (p *Postgres) exhaustedRemark() string {
	stat := p.db.Stat()
	if stat.AcquiredConns() < stat.MaxConns() {
		return ""
	}
	return fmt.Sprintf(" (the pool is exhausted, with all %d connections in use: "+
		"raise pool_max_conns, or release them sooner)", stat.MaxConns())
}

// Control implements Store.
func (p *Postgres) Control(ctx context.Context, seen wire.Control) (wire.Control, error) {
	const (
		saveSQL = `
			UPDATE tailpost.subscriptions SET revision = $2, paused = $3, start_at = $4
			WHERE id = $1 AND revision < $2`
		readSQL = `SELECT revision, paused, start_at FROM tailpost.subscriptions WHERE id = $1 AND revision > 0`
	)
	ctx, cancel := context.WithTimeout(ctx, p.Statement)
	defer cancel()
	var stored []wire.Control
	err := pg.Run(ctx, p.db, func(batch *pgx.Batch) {
		// An idle consumer runs no other statement that presents the ticket.
		batch.Queue(checkTicketSQL, p.Subscription.Ticket.Text)
		batch.Queue(onIndexes)
		if seen.Revision > 0 {
			batch.Queue(saveSQL, p.Subscription.ID, seen.Revision, seen.Paused, seen.Start)
		}
		pg.Collect(batch.Queue(readSQL, p.Subscription.ID), pgx.RowToStructByPos[wire.Control], &stored)
	})
	if len(stored) == 0 {
		return seen, p.explain(err)
	}
	return stored[0], p.explain(err)
}
