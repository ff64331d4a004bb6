package consumerkit

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/tailpost/tailpost/internal/inbox"
)

// A Handler applies one event. What it writes to tx happens once for each event and group; what
// it does elsewhere happens at least once. The kit commits if it returns nil, and rolls back if
// it returns an error or panics. It must return when ctx ends.
type Handler func(ctx context.Context, tx pgx.Tx, m Message) error

// A BatchHandler applies several events in one transaction. Those of one key are in order. If it
// fails, the kit tries smaller batches until it has the event at fault alone.
type BatchHandler func(ctx context.Context, tx pgx.Tx, batch []Message) error

// An SQLHandler is a Handler for database/sql, and so for sqlx and GORM.
type SQLHandler func(ctx context.Context, tx *sql.Tx, m Message) error

// A RedisOnlyHandler applies one event without Postgres. See NewRedisOnly.
type RedisOnlyHandler func(ctx context.Context, m Message) error

// JSON makes a Handler of one that takes a decoded payload. A payload that does not decode is a
// dead letter at once.
func JSON[T any](handle func(ctx context.Context, tx pgx.Tx, m Message, payload T) error) Handler {
	return func(ctx context.Context, tx pgx.Tx, m Message) error {
		var payload T
		if err := json.Unmarshal(m.Payload, &payload); err != nil {
			return Permanent(fmt.Errorf("decode the payload as %T: %w", payload, err))
		}
		return handle(ctx, tx, m, payload)
	}
}

// New returns a consumer that applies each event in a transaction of its own. It contacts no server.
func New(cfg Config, handle Handler) (*Consumer, error) {
	c, store, err := withPostgres(cfg, handle != nil)
	if err == nil {
		bind(c, store.Apply, oneByOne(handle))
	}
	return c, err
}

// NewBatch returns a consumer that applies up to BatchSize events in a transaction. It never
// waits for a batch to fill.
func NewBatch(cfg Config, handle BatchHandler) (*Consumer, error) {
	c, store, err := withPostgres(cfg, handle != nil)
	if err == nil {
		c.batchSize = c.cfg.BatchSize
		bind(c, store.Apply, handle)
	}
	return c, err
}

// NewSQL is New for a handler that uses database/sql. Its transactions come from cfg.DB.
func NewSQL(cfg Config, handle SQLHandler) (*Consumer, error) {
	c, store, err := withPostgres(cfg, handle != nil)
	if err == nil {
		db := stdlib.OpenDBFromPool(cfg.DB) // it keeps no connection of its own
		bind(c, func(ctx context.Context, claim inbox.Claim, handle inbox.Handle[*sql.Tx]) error {
			return store.ApplySQL(ctx, db, claim, handle)
		}, oneByOne(handle))
	}
	return c, err
}

// NewRedisOnly returns a consumer for a service that has no Postgres, such as one that sends mail.
//
// Its promise is weaker: at least once. An id is recorded in Redis, for the time of Remember,
// after its handler has succeeded. So a crash between the two, or a loss in Redis, runs the
// handler again. Dead letters are kept in Redis too.
func NewRedisOnly(cfg Config, handle RedisOnlyHandler) (*Consumer, error) {
	if cfg.DB != nil {
		return nil, errors.New("consumerkit: NewRedisOnly uses no database: leave Config.DB nil, or use New")
	}
	c, err := newConsumer(cfg, handle != nil)
	if err == nil {
		store := inbox.Redis{Scope: c.scope(), Redis: c.redis}
		c.inbox = store
		bind(c, store.Apply, func(ctx context.Context, _ struct{}, batch []Message) error { return handle(ctx, batch[0]) })
	}
	return c, err
}

func withPostgres(cfg Config, hasHandler bool) (*Consumer, inbox.Postgres, error) {
	if cfg.DB == nil {
		return nil, inbox.Postgres{}, errors.New("consumerkit: Config.DB is nil: pass the consumer's pool, or use NewRedisOnly")
	}
	c, err := newConsumer(cfg, hasHandler)
	if err != nil {
		return nil, inbox.Postgres{}, err
	}
	store := inbox.Postgres{Scope: c.scope(), DB: cfg.DB}
	c.inbox = store
	return c, store, nil
}

func oneByOne[Tx any](handle func(context.Context, Tx, Message) error) func(context.Context, Tx, []Message) error {
	return func(ctx context.Context, tx Tx, batch []Message) error { return handle(ctx, tx, batch[0]) }
}

// bind hides the type of the transaction from the rest of the kit.
func bind[Tx any](c *Consumer, apply func(context.Context, inbox.Claim, inbox.Handle[Tx]) error, handle func(context.Context, Tx, []Message) error) {
	c.apply = func(ctx context.Context, batch []Message, letter string) (applied int, err error) {
		claim := inbox.Claim{IDs: make([]string, len(batch)), Letter: letter}
		for i, m := range batch {
			claim.IDs[i] = m.ID
		}
		err = apply(ctx, claim, func(ctx context.Context, tx Tx, fresh []string) error {
			batch = onlyFresh(batch, fresh)
			applied = len(batch)
			return c.telemetry.observe(ctx, batch, func(ctx context.Context) error {
				return guard(func() error { return handle(ctx, tx, batch) })
			})
		})
		return applied, err
	}
}

// onlyFresh keeps the first message with each of the ids.
func onlyFresh(batch []Message, ids []string) []Message {
	if len(ids) == len(batch) {
		return batch
	}
	fresh := set(ids)
	kept := make([]Message, 0, len(ids))
	for _, m := range batch {
		if fresh[m.ID] {
			kept, fresh[m.ID] = append(kept, m), false
		}
	}
	return kept
}

func set(ids []string) map[string]bool {
	members := make(map[string]bool, len(ids))
	for _, id := range ids {
		members[id] = true
	}
	return members
}

// guard turns a panic in the user's code into an error.
func guard(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return call()
}
