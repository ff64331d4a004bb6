package inbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/deadletter"
	"github.com/tailpost/tailpost/internal/pgtx"
)

// Postgres records each id in the handler's own transaction, so the two commit together or not at all.
type Postgres struct {
	Scope
	DB *pgxpool.Pool
}

const (
	claimSQL = `SELECT unnest(tailpost.claim($1, $2, $3::text[], $4))`
	// A dead event's id is already recorded, so deleting its letter is the claim. An entry that
	// could not be decoded was buried under another id, and its own has yet to be claimed.
	reclaimSQL = `
		WITH letter AS (
		    DELETE FROM tailpost.dead_letters WHERE group_name = $1 AND stream = $2 AND event_id = $5
		    RETURNING event_id, tailpost.begin_handler($4)
		), redated AS (
		    UPDATE tailpost.inbox SET processed_at = now() WHERE group_name = $1 AND stream = $2 AND event_id = (SELECT event_id FROM letter)
		)
		SELECT unnest(CASE WHEN event_id = ANY ($3::text[]) THEN $3 ELSE tailpost.claim($1, $2, $3, $4) END) FROM letter`
	// See tailpost.refuse_commit.
	guardSQL   = `DECLARE tailpost_guard NO SCROLL CURSOR WITH HOLD FOR SELECT tailpost.refuse_commit()`
	unguardSQL = `CLOSE tailpost_guard`
)

func (p Postgres) statement(c Claim) (string, []any) {
	// If this process freezes, Postgres ends its transaction, and a successor can go on.
	args := []any{p.Group, p.Stream, c.IDs, (p.Timeout + 2*time.Second).Milliseconds()}
	if c.Letter != "" {
		return reclaimSQL, append(args, c.Letter)
	}
	return claimSQL, args
}

// A transaction is one that a driver has begun and made the claim in.
type transaction[Tx any] struct {
	tx     Tx
	fresh  []string
	commit func(context.Context) error
	// rollBack reports whether the connection was still there.
	rollBack func(context.Context) bool
}

var errEnded = errors.New("the handler ended its transaction: return nil to commit, or an error to roll back")

func run[Tx any](ctx context.Context, p Postgres, t transaction[Tx], handle Handle[Tx]) (err error) {
	limited, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	if len(t.fresh) > 0 {
		err = handle(limited, t.tx, t.fresh)
	}
	timedOut := limited.Err() != nil || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)

	// Work that is finished is committed even during a shutdown.
	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), serverTimeout)
	defer cancel()
	if err == nil {
		if err = t.commit(ending); err == nil {
			return nil
		}
		err = explainCommit(err)
	}
	// A handler that is too slow loses its connection too, so that alone is no sign of an outage.
	switch {
	case t.rollBack(ending):
		return excuse(err)
	case p.DB.Ping(ending) != nil:
		return Interruption{Err: err}
	case timedOut:
		return err
	default:
		return Interruption{Err: err, Wait: 100 * time.Millisecond, Excuses: 3}
	}
}

func explainCommit(err error) error {
	switch sqlState(err) {
	case "25P02":
		return errors.New("the handler returned nil after a statement had failed: return that error, or use a savepoint")
	case "34000": // the guard is gone
		return errEnded
	}
	return fmt.Errorf("commit: %w", err)
}

// excuse marks the errors that say more about Postgres than about the event.
func excuse(err error) error {
	switch sqlState(err) {
	case "40001", "40P01": // serialization failure, deadlock
		return Interruption{Err: err, Wait: 20 * time.Millisecond, Excuses: 50}
	case "25006", "53100", "53300", "57P01", "57P02", "57P03":
		return Interruption{Err: err} // read-only, out of disk or connections, stopping, starting
	}
	return err
}

// notBegun is the error of a claim that failed. No handler ran, so it is never an attempt.
func notBegun(err error) error {
	err = fmt.Errorf("record the event in Postgres: %w", err)
	if sqlState(err) == "55P03" { // another worker has the event
		return Interruption{Err: err, Wait: time.Second}
	}
	if i, ok := errors.AsType[Interruption](excuse(err)); ok {
		return Interruption{Err: err, Wait: i.Wait}
	}
	return Interruption{Err: err}
}

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// Known implements Inbox.
func (p Postgres) Known(ctx context.Context, ids []string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return pgtx.All(ctx, p.DB, pgx.RowTo[string], `
		SELECT id FROM unnest($3::text[]) id,
		LATERAL (SELECT FROM tailpost.inbox WHERE event_id = id AND group_name = $1 AND stream = $2 OFFSET 0) known`,
		p.Group, p.Stream, ids)
}

// Bury implements Inbox.
func (p Postgres) Bury(ctx context.Context, l deadletter.Letter) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	buried, err := deadletter.Postgres{DB: p.DB}.Bury(ctx, l)
	if err != nil {
		return false, notBegun(err)
	}
	return buried, nil
}

// Letters implements Inbox.
func (p Postgres) Letters() deadletter.Store { return deadletter.Postgres{DB: p.DB} }
