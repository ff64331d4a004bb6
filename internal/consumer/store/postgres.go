package store

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// Postgres records each id in the handler's own transaction, so the two commit together or not at all.
type Postgres struct {
	Scope
	db   *pgxpool.Pool
	pool *handler.Pool
	// alone is how many more events must have a transaction each, although EventsPerTx lets them share.
	alone  atomic.Int64
	cursor cursor
	pruned pruned
}

// NewPostgres returns a store whose handlers get an *sql.Tx if given a view from handler.OpenSQL, else a pgx.Tx.
func NewPostgres(scope Scope, db *pgxpool.Pool, view *sql.DB) *Postgres {
	return &Postgres{Scope: scope, db: db, pool: handler.NewPool(db, view)}
}

// A statement's parameters are of the types that work in each of pgx's query modes.
type statement struct {
	sql  string
	args []any
	// trial gives back whatever it claims.
	trial bool
	// carries are the items whose entries it sends.
	carries []Item
}

// scoped returns a statement whose first parameters are the group and the stream.
func (p *Postgres) scoped(sql string, args ...any) statement {
	return statement{sql: sql, args: append([]any{p.Group, p.Stream}, args...)}
}

func (s statement) carrying(items ...Item) statement {
	s.carries = items
	return s
}

// keyID identifies the row of a key that waits. An event without a key waits alone.
func (p *Postgres) keyID(item *Item) []byte {
	if item.Place == schedule.Parked {
		return []byte(item.Row.KeyID)
	}
	name := "key:" + item.Key
	if item.Key == "" {
		name = "event:" + item.Decoded.ID
	}
	sum := sha256.Sum256([]byte(p.Group + "\x00" + p.Stream + "\x00" + name))
	return sum[:16]
}

// eventID is the id under which the item is recorded.
func eventID(item *Item) string {
	if item.Place == schedule.Parked {
		return item.Row.ID
	}
	return item.Decoded.ID
}

func (p *Postgres) claim(items []Item) statement {
	// If this process freezes, Postgres ends its transaction, and a successor can go on.
	patience := (p.Timeout + 2*time.Second).Milliseconds()
	switch first := &items[0]; {
	case first.Place == schedule.Parked:
		return p.scoped(`SELECT tailpost.claim_parked($1, $2, $3::text[], $4::bytea[], $5::bigint[], $6, $7)`,
			column(items, eventID), column(items, p.keyID), column(items, rowNumber), schema.Latest, patience)
	case first.Place == schedule.Dead:
		return p.scoped(`SELECT tailpost.claim_letter($1, $2, $3, $4, $5, $6)`,
			first.Row.ID, first.Decoded.ID, schema.Latest, patience)
	case len(items) == 1:
		return p.scoped(`SELECT tailpost.claim_entry($1, $2, $3, $4::bytea, $5, $6)`,
			first.Decoded.ID, p.keyID(first), schema.Latest, patience)
	default:
		return p.scoped(`SELECT tailpost.claim_entries($1, $2, $3::text[], $4::bytea[], $5, $6)`,
			column(items, eventID), column(items, p.keyID), schema.Latest, patience)
	}
}

// kinds reads the letters with which the functions answer.
func kinds(verdicts string, ifNew schedule.Kind) []schedule.Kind {
	meanings := [...]schedule.Kind{'n': ifNew, 'k': schedule.Duplicate, 'w': schedule.Waits, 'f': schedule.Free, 'b': schedule.Busy}
	found := make([]schedule.Kind, len(verdicts))
	for i := range found {
		found[i] = meanings[verdicts[i]]
	}
	return found
}

// Look implements Store.
func (p *Postgres) Look(ctx context.Context, items []Item) ([]schedule.Kind, error) {
	s := p.claim(items)
	if s.trial = items[0].Place != schedule.InStream; !s.trial {
		s = p.scoped(`SELECT tailpost.look_up($1, $2, $3::text[], $4::bytea[])`, column(items, eventID), column(items, p.keyID))
	}
	verdicts, err := p.transact(ctx, s)
	return kinds(verdicts, schedule.NotRun), err
}

// transact runs one of the kit's own statements, and commits it durably.
func (p *Postgres) transact(ctx context.Context, s statement) (verdicts string, err error) {
	limit := p.Statement
	for _, item := range s.carries {
		limit += pause.Transfer(2 * item.Fields.Size()) // some of pgx's query modes send bytes as hex
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	conn, err := pg.Acquire(ctx, p.db)
	if err != nil {
		return "", p.explain(err)
	}
	defer conn.Release()
	var begin pgx.Batch
	begin.Queue(pg.Begin)
	begin.Queue(`
		SELECT tailpost.begin_work($1, 2000), set_config('statement_timeout', '0', true), set_config('lock_timeout', '500ms', true)`,
		schema.Latest)
	begin.Queue(s.sql, s.args...).QueryRow(func(row pgx.Row) error { return row.Scan(&verdicts) })
	if err = conn.SendBatch(ctx, &begin).Close(); err == nil && (!s.trial || !strings.Contains(verdicts, "n")) {
		err = handler.Commit(ctx, conn.Conn())
	}
	handler.RollBack(ctx, conn.Conn())
	if err != nil {
		return "", p.explain(err)
	}
	return verdicts, nil
}

// explain names the server, and the pool if that is why time ran out.
func (p *Postgres) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, pause.ErrSilent):
		return fmt.Errorf("in Postgres: %w%s", err, p.exhausted())
	}
	return fmt.Errorf("in Postgres: %w", err)
}

// exhausted is a remark on a pool that has no connection to spare, and else empty.
func (p *Postgres) exhausted() string {
	if stat := p.db.Stat(); stat.AcquiredConns() >= stat.MaxConns() {
		return fmt.Sprintf(" (the pool is exhausted, with all %d connections in use: raise pool_max_conns, or release them sooner)", stat.MaxConns())
	}
	return ""
}

// Control implements Store.
func (p *Postgres) Control(ctx context.Context, seen wire.Control) (wire.Control, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Statement)
	defer cancel()
	var stored []wire.Control
	err := pg.Run(ctx, p.db, func(b *pgx.Batch) {
		if seen.Revision > 0 {
			b.Queue(`
				INSERT INTO tailpost.seen_controls AS c VALUES ($1, $2, $3, $4, $5)
				ON CONFLICT (stream, group_name) DO UPDATE SET revision = $3, paused = $4, start_at = $5 WHERE c.revision < $3`,
				p.Stream, p.Group, seen.Revision, seen.Paused, seen.Start)
		}
		pg.Collect(b.Queue(`SELECT revision, paused, start_at FROM tailpost.seen_controls WHERE stream = $1 AND group_name = $2`,
			p.Stream, p.Group), pgx.RowToStructByPos[wire.Control], &stored)
	})
	if len(stored) == 0 {
		return seen, p.explain(err)
	}
	return stored[0], p.explain(err)
}
