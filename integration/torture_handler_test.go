package integration

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// handlerSchema has the tables that steer the handlers. No trigger may change a setting: the consumer would then
// share no transaction, and make every commit durable.
const handlerSchema = `
	CREATE TABLE outage (is_named boolean NOT NULL);
	CREATE TABLE invoicing ();
	CREATE TABLE slow_commits ();
	CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.3); RETURN NULL; END $$;
	CREATE CONSTRAINT TRIGGER delay AFTER INSERT ON slow_commits INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION delay()`

// readOutage says whether the handlers' service is down, and whether they are to call that Unavailable.
func readOutage(ctx context.Context, db rowQuerier) (isDown, isNamed bool, err error) {
	const sql = `SELECT count(*) > 0, count(*) FILTER (WHERE is_named) > 0 FROM outage`
	err = db.QueryRow(ctx, sql).Scan(&isDown, &isNamed)
	return isDown, isNamed, err
}

func callService(ctx context.Context, db rowQuerier) error {
	isDown, isNamed, err := readOutage(ctx, db)
	switch {
	case isNamed:
		return consumerkit.Unavailable(errDown)
	case isDown:
		return errDown
	default:
		return err
	}
}

// misbehave does what the event's type says, on its first attempt. A row in the table outage takes its service down,
// and one in the table invoicing has it write an event for a second service.
func misbehave(ctx context.Context, tx handlerTx, m consumerkit.Message) error {
	if err := callService(ctx, tx); err != nil {
		return err
	}
	if err := writeInvoice(ctx, tx, m); err != nil {
		return err
	}
	if m.Attempt > 1 {
		return nil
	}
	switch m.Type {
	case "mendable":
		return consumerkit.Permanent(errors.New("until it is retried"))
	case "panic":
		panic("boom")
	case "later":
		return consumerkit.RetryAfter(4*time.Second, errors.New("long enough to be parked"))
	case "hang":
		time.Sleep(6 * time.Second)
	case "slow commit":
		_, err := tx.Exec(ctx, `INSERT INTO slow_commits DEFAULT VALUES`)
		return err
	case "setting":
		_, err := tx.Exec(ctx, `SET LOCAL lock_timeout = '1min'`)
		return err
	}
	return nil
}

// An invoice is the payload of an event that billing writes for each order.
type invoice struct {
	Order     string
	OrderedAt time.Time
	// WrittenAt makes the payload of a rerun differ.
	WrittenAt time.Time
}

// writeInvoice gives its event no id, so only a derived one can keep a rerun from doubling it.
func writeInvoice(ctx context.Context, tx handlerTx, order consumerkit.Message) error {
	var isWanted bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM invoicing)`).Scan(&isWanted)
	if err != nil || !isWanted {
		return err
	}
	payload, err := json.Marshal(invoice{Order: order.ID, OrderedAt: order.CreatedAt, WrittenAt: time.Now()})
	if err != nil {
		return err
	}
	return tx.write(ctx, outbox.Event{Stream: "invoices", Key: order.Key, Payload: payload})
}
