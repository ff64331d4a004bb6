package integration

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// This file lets one handler, that of a child, run as each of the kit's kinds.

type handlerKind string

const (
	pgxHandler     handlerKind = "pgx"
	sqlHandler     handlerKind = "sql"
	batchHandler   handlerKind = "batch"
	twoStepHandler handlerKind = "two-step"
	pushHandler    handlerKind = "push"
)

// isPlain reports whether the handler takes one event and a transaction, and so can have EventsPerTx.
func (k handlerKind) isPlain() bool { return k == pgxHandler || k == sqlHandler }

func (c child) newConsumer(cfg consumerkit.Config) (*consumerkit.Consumer, error) {
	switch c.Kind {
	case sqlHandler:
		return consumerkit.NewSQL(cfg, func(ctx context.Context, tx *sql.Tx, m consumerkit.Message) error {
			return c.handle(ctx, sqlHandlerTx{tx}, m)
		})
	case batchHandler:
		return consumerkit.NewBatch(cfg, c.handleBatch)
	case twoStepHandler:
		return consumerkit.NewTwoStep(cfg, func(ctx context.Context, m consumerkit.Message) (recordingStep, error) {
			record := func(ctx context.Context, tx pgx.Tx) error { return c.handle(ctx, pgxHandlerTx{tx}, m) }
			return record, callService(ctx, cfg.DB)
		})
	default:
		return consumerkit.New(cfg, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			return c.handle(ctx, pgxHandlerTx{tx}, m)
		})
	}
}

type recordingStep = func(context.Context, pgx.Tx) error

func (c child) handleBatch(ctx context.Context, tx pgx.Tx, batch []consumerkit.Message) error {
	for _, m := range batch {
		if err := c.handle(ctx, pgxHandlerTx{tx}, m); err != nil {
			return err
		}
	}
	return nil
}

type rowQuerier interface {
	QueryRow(ctx context.Context, query string, args ...any) pgx.Row
}

// A handlerTx is a handler's transaction, of either driver.
type handlerTx interface {
	rowQuerier
	Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
	write(ctx context.Context, event outbox.Event) error
}

type pgxHandlerTx struct{ pgx.Tx }

func (t pgxHandlerTx) write(ctx context.Context, event outbox.Event) error {
	return outbox.Write(ctx, t.Tx, event)
}

type sqlHandlerTx struct{ tx *sql.Tx }

func (t sqlHandlerTx) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	return t.tx.QueryRowContext(ctx, query, args...)
}

func (t sqlHandlerTx) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	_, err := t.tx.ExecContext(ctx, query, args...)
	return pgconn.CommandTag{}, err
}

func (t sqlHandlerTx) write(ctx context.Context, event outbox.Event) error {
	return outbox.WriteSQL(ctx, t.tx, event)
}
