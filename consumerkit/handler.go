package consumerkit

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/handler"
)

// A Handler applies one event, inside a transaction that the consumer has opened. Its writes to tx happen exactly
// once for each event and group. Anything else that it does, such as an HTTP call, happens at least once.
//
// If the handler returns nil, the consumer commits the transaction. If it returns an error or panics, the consumer
// rolls the transaction back. The handler must return when ctx ends.
//
// The handler must not end tx itself. The attempt fails, and nothing is written, if the handler does any of these:
//   - calls Commit;
//   - sends COMMIT or ROLLBACK as SQL;
//   - calls Rollback and then sends another statement.
//
// The usual `defer tx.Rollback(ctx)` is harmless. Any role or setting that the handler sets lasts only until the
// transaction ends. The handler cannot use tx after it has returned.
type Handler func(ctx context.Context, tx pgx.Tx, m Message) error

// A BatchHandler applies several events in one transaction. Within the batch, the events of each key are in order.
// If the handler fails, the consumer tries smaller and smaller batches until it finds the event that causes the
// failure.
type BatchHandler func(ctx context.Context, tx pgx.Tx, batch []Message) error

// An SQLHandler is like a [Handler], but takes a database/sql transaction. Use it with sqlx or GORM.
//
// The usual `defer tx.Rollback()` is harmless. If the handler sends a statement after calling Rollback, the
// statement fails with [sql.ErrTxDone], and the handler must return that error.
type SQLHandler func(ctx context.Context, tx *sql.Tx, m Message) error

// A RedisOnlyHandler handles one event without Postgres. See [NewRedisOnly].
type RedisOnlyHandler func(ctx context.Context, m Message) error

// A TwoStepHandler handles an event that needs a call to an outside service, such as a bank.
//
// The handler itself is the first step. It makes the call while no transaction is open, and it runs at least once.
// It may return a function, record, which is the second step. That function runs in the transaction that records
// the event's id, so its writes happen exactly once.
//
// Each step gets the full Config.HandlerTimeout. If the second step fails, the next attempt starts again with the
// first step.
type TwoStepHandler[Tx any] func(ctx context.Context, m Message) (record func(context.Context, Tx) error, err error)

// New returns a consumer that calls handle for each event. Each event gets its own transaction, unless
// Config.EventsPerTx is set. New does not contact any server. Call [Consumer.Run] to start the consumer.
func New(cfg Config, handle Handler) (*Consumer, error) {
	return newConsumer(cfg, shape{Handler: oneStep(handle, pgxTx), given: handle != nil})
}

// NewSQL is like [New], for a handler that uses database/sql. The transactions still come from the pool in cfg.DB.
func NewSQL(cfg Config, handle SQLHandler) (*Consumer, error) {
	return newConsumer(cfg, shape{Handler: oneStep(handle, sqlTx), given: handle != nil, sql: true})
}

// NewBatch returns a consumer that passes up to Config.BatchSize events to each call of handle, in one
// transaction. It never waits for more events to fill a batch.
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

// NewTwoStep returns a consumer for a handler that calls an outside service. The first step holds no database
// connection, so Config.Concurrency may be much larger than the pool. If an event has already been applied, the
// consumer skips it without calling the handler.
func NewTwoStep(cfg Config, handle TwoStepHandler[pgx.Tx]) (*Consumer, error) {
	return newConsumer(cfg, shape{Handler: twoSteps(handle, pgxTx), given: handle != nil})
}

// NewTwoStepSQL is like [NewTwoStep], for a handler that uses database/sql.
func NewTwoStepSQL(cfg Config, handle TwoStepHandler[*sql.Tx]) (*Consumer, error) {
	return newConsumer(cfg, shape{Handler: twoSteps(handle, sqlTx), given: handle != nil, sql: true})
}

// NewRedisOnly returns a consumer for a service that has no Postgres database, such as one that sends mail.
//
// This consumer handles each event at least once, not exactly once. After the handler succeeds, the consumer
// records the event's id in Redis, and keeps it for Config.Remember. The handler runs again if the process crashes
// before the id is recorded, or if Redis loses the id.
//
// Dead letters are also kept in Redis, and an event that is waiting for a retry stays in its stream. There is
// nowhere for a key's later events to wait behind a dead letter, so cfg must set SkipDeadLetters or Unordered.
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
