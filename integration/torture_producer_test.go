package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/outbox"
)

// The ledger is the truth: a row for each committed event, numbered within its key. A backfill's snapshot has the
// version of the event that it must follow.
const ledgerSchema = `
	CREATE TABLE accounts (stream text, key text, version int NOT NULL, PRIMARY KEY (stream, key));
	CREATE TABLE ledger (
	    event_id text PRIMARY KEY, stream text, key text, version int, type text,
	    outbox_id bigint, due timestamptz, entered_at timestamptz DEFAULT clock_timestamp()
	);
	CREATE INDEX ON ledger (entered_at);
	CREATE INDEX ON ledger (key, version) WHERE stream = 'orders';
	ALTER TABLE effects ADD applied_at timestamptz DEFAULT clock_timestamp(), ADD PRIMARY KEY (n);
	CREATE INDEX ON effects (event_id);
	CREATE TABLE unflushed (n int);
	CREATE FUNCTION follow_id() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	    UPDATE public.ledger SET outbox_id = NEW.id WHERE event_id = NEW.event_id AND outbox_id IS NOT NULL;
	    RETURN NULL;
	END $$;
	CREATE TRIGGER follow_id AFTER UPDATE OF id ON tailpost.outbox FOR EACH ROW EXECUTE FUNCTION follow_id();
	CREATE FUNCTION enter_snapshot() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	    INSERT INTO public.ledger VALUES (NEW.event_id, NEW.stream, NEW.key, encode(NEW.payload, 'escape')::int, NEW.type);
	    RETURN NULL;
	END $$;
	CREATE TRIGGER enter_snapshot AFTER INSERT ON tailpost.outbox
	FOR EACH ROW WHEN (NEW.type = 'snapshot') EXECUTE FUNCTION enter_snapshot()`

// sharedStream has careless neighbours, and changes its mode. Its group must get every event that was
// written for it, but may get them twice and out of order.
const sharedStream = "shared"

// revise changes the event's business row, and enters the event in the ledger under the row's new version.
func revise(ctx context.Context, tx pgx.Tx, event outbox.Event) (version int, err error) {
	const sql = `
		WITH account AS (
		    INSERT INTO accounts AS a VALUES ($2, $3, 1)
		    ON CONFLICT (stream, key) DO UPDATE SET version = a.version + 1 RETURNING version
		) INSERT INTO ledger SELECT $1, $2, $3, version, $4 FROM account RETURNING version`
	err = tx.QueryRow(ctx, sql, event.ID, event.Stream, event.Key, event.Type).Scan(&version)
	return version, err
}

func writeVersion(ctx context.Context, tx pgx.Tx, event outbox.Event, version int) error {
	event.Payload = fmt.Appendf(nil, "%q %d", event.Stream, version)
	return outbox.Write(ctx, tx, event)
}

// enterOvertaken writes its event first, and changes the row only after another transaction has. The payload has to
// name the version beforehand, so it rolls back if a third has come in between.
func enterOvertaken(ctx context.Context, db *pgxpool.Pool, tx pgx.Tx, stream, key string) error {
	const sql = `SELECT coalesce(max(version), 0) + 2 FROM accounts WHERE stream = $1 AND key = $2`
	var expected int
	if err := tx.QueryRow(ctx, sql, stream, key).Scan(&expected); err != nil {
		return err
	}
	event := outbox.Event{ID: uuid.NewString(), Stream: stream, Key: key}
	if err := writeVersion(ctx, tx, event, expected); err != nil {
		return err
	}
	err := pgx.BeginFunc(ctx, db, func(other pgx.Tx) error { return enter(ctx, other, stream, key, "") })
	if err != nil {
		return err
	}
	version, err := revise(ctx, tx, event)
	if err == nil && version != expected {
		return errors.New("roll back")
	}
	return err
}

// enter changes a business row, and then writes its event.
func enter(ctx context.Context, tx pgx.Tx, stream, key, eventType string) error {
	id := uuid.NewString()
	event := outbox.Event{ID: id, Stream: stream, Key: key, Type: eventType}
	version, err := revise(ctx, tx, event)
	if err != nil {
		return err
	}
	err = writeVersion(ctx, tx, event, version)
	if err == nil && stream == sharedStream {
		_, err = tx.Exec(ctx, `UPDATE ledger SET outbox_id = currval('tailpost.outbox_id_seq') WHERE event_id = $1`, id)
	}
	return err
}

// traffic is what one producer writes.
type traffic struct {
	Seed uint64
	// Rest is the longest time between a connection's transactions.
	Rest      time.Duration
	HasTimers bool
	// IsSecondSource has it write only orders, under keys that the first source does not use.
	IsSecondSource bool
}

// produce writes from three connections, which contend for the same keys. It ignores errors,
// because the ledger says what committed.
func (t traffic) produce(ctx context.Context, db *pgxpool.Pool) {
	for writer := range uint64(3) {
		random := rand.New(rand.NewPCG(t.Seed, writer))
		go func() {
			for pause.For(ctx, time.Duration(random.Int64N(int64(t.Rest)))) {
				_ = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return t.transact(ctx, db, tx, random) })
			}
		}()
	}
	<-ctx.Done()
}

func (t traffic) transact(ctx context.Context, db *pgxpool.Pool, tx pgx.Tx, random *rand.Rand) error {
	stream := pick(random, "orders", "orders", "orders", "audit", "audit", "fragile", sharedStream)
	keyPrefix := ""
	if t.IsSecondSource {
		stream = "orders"
		keyPrefix = "second-"
	}
	if t.HasTimers && random.IntN(10) == 0 {
		return resetTimer(ctx, tx, random, keyPrefix+"timer-"+strconv.Itoa(random.IntN(3)))
	}
	key := keyPrefix + strconv.Itoa(random.IntN(30))
	if stream != sharedStream && random.IntN(6) == 0 {
		return enterOvertaken(ctx, db, tx, stream, key)
	}
	for range 1 + random.IntN(3) {
		eventType := ""
		if random.IntN(15) == 0 {
			rare := pick(random, "setting", "hang")
			eventType = pick(random, "bad", "mendable", "mendable", "panic", "panic", "later", "later", "slow commit", rare)
		}
		if err := enter(ctx, tx, stream, key, eventType); err != nil {
			return err
		}
	}
	switch random.IntN(20) {
	case 0, 1:
		return errors.New("roll back")
	case 2:
		linger(random, 300*time.Millisecond) // and commit after later transactions
	}
	return nil
}
