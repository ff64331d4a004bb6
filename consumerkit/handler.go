package consumerkit

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/handler"
)

// A Handler applies one event. What it writes to tx happens once for each event and group; what
// it does elsewhere happens at least once. The kit commits if it returns nil, and rolls back if
// it returns an error or panics. It must return when ctx ends.
//
// It must not end tx itself. If it calls Commit, sends COMMIT or ROLLBACK, or sends any statement after
// calling Rollback, its attempt fails and nothing is written. `defer tx.Rollback(ctx)` is harmless.
// The role and settings that it sets end with the transaction, and tx is closed once it has returned.
type Handler func(ctx context.Context, tx pgx.Tx, m Message) error

// A BatchHandler applies several events in one transaction. Those of one key are in order. If it
// fails, the kit tries smaller batches until it has the event at fault alone.
type BatchHandler func(ctx context.Context, tx pgx.Tx, batch []Message) error

// An SQLHandler is a Handler for database/sql, and so for sqlx and GORM. `defer tx.Rollback()` is
// harmless here too. A statement after Rollback fails with sql.ErrTxDone, which the handler must return.
type SQLHandler func(ctx context.Context, tx *sql.Tx, m Message) error

// A RedisOnlyHandler applies one event without Postgres. See NewRedisOnly.
type RedisOnlyHandler func(ctx context.Context, m Message) error

// A TwoStepHandler calls an outside service with no transaction open, at least once. If it returns
// a function, that runs in the transaction which records the event's id, so its writes happen once.
// Each step has the HandlerTimeout. If the second fails, the next attempt begins with the first.
type TwoStepHandler[Tx any] func(ctx context.Context, m Message) (record func(context.Context, Tx) error, err error)

// New returns a consumer that applies each event in a transaction of its own. It contacts no server.
func New(cfg Config, handle Handler) (*Consumer, error) {
	return newConsumer(cfg, shape{Handler: oneStep(handle, pgxTx), given: handle != nil})
}

// NewSQL is New for a handler that uses database/sql. Its transactions come from cfg.DB.
func NewSQL(cfg Config, handle SQLHandler) (*Consumer, error) {
	return newConsumer(cfg, shape{Handler: oneStep(handle, sqlTx), given: handle != nil, sql: true})
}

// NewBatch returns a consumer that applies up to BatchSize events in a transaction. It never
// waits for a batch to fill.
func NewBatch(cfg Config, handle BatchHandler) (*Consumer, error) {
	all := func(ctx context.Context, tx handler.Tx, deliveries []execute.Delivery) error {
		batch := make([]Message, len(deliveries))
		for i, d := range deliveries {
			batch[i] = messageOf(d)
		}
		return handle(ctx, tx.Pgx, batch)
	}
	return newConsumer(cfg, shape{Handler: execute.Handler{Batch: all}, given: handle != nil})
}

// NewTwoStep returns a consumer whose slow calls hold no connection, so Concurrency may be far
// above the size of the pool. An event that is known is skipped before the call.
func NewTwoStep(cfg Config, handle TwoStepHandler[pgx.Tx]) (*Consumer, error) {
	return newConsumer(cfg, shape{Handler: twoSteps(handle, pgxTx), given: handle != nil})
}

// NewTwoStepSQL is NewTwoStep for a handler that uses database/sql.
func NewTwoStepSQL(cfg Config, handle TwoStepHandler[*sql.Tx]) (*Consumer, error) {
	return newConsumer(cfg, shape{Handler: twoSteps(handle, sqlTx), given: handle != nil, sql: true})
}

// NewRedisOnly returns a consumer for a service that has no Postgres, such as one that sends mail.
//
// Its promise is weaker: at least once. An id is recorded in Redis, for the time of Remember,
// after its handler has succeeded. So a crash between the two, or a loss in Redis, runs the
// handler again. Dead letters are kept in Redis too, and an event that waits does so in its stream.
// A key cannot wait for its dead letter there, so cfg must have SkipDeadLetters or Unordered.
func NewRedisOnly(cfg Config, handle RedisOnlyHandler) (*Consumer, error) {
	first := func(ctx context.Context, d execute.Delivery) (execute.Record, error) {
		return nil, handle(ctx, messageOf(d))
	}
	return newConsumer(cfg, shape{Handler: execute.Handler{First: first}, given: handle != nil, redisOnly: true})
}

func pgxTx(tx handler.Tx) pgx.Tx  { return tx.Pgx }
func sqlTx(tx handler.Tx) *sql.Tx { return tx.SQL }

func oneStep[Tx any](handle func(context.Context, Tx, Message) error, view func(handler.Tx) Tx) execute.Handler {
	return execute.Handler{One: func(ctx context.Context, tx handler.Tx, d execute.Delivery) error {
		return handle(ctx, view(tx), messageOf(d))
	}}
}

func twoSteps[Tx any](handle TwoStepHandler[Tx], view func(handler.Tx) Tx) execute.Handler {
	return execute.Handler{First: func(ctx context.Context, d execute.Delivery) (execute.Record, error) {
		record, err := handle(ctx, messageOf(d))
		if record == nil {
			return nil, err
		}
		return func(ctx context.Context, tx handler.Tx) error { return record(ctx, view(tx)) }, err
	}}
}
