// Package subscriptions has the manual's examples of a timer that repeats, of tenants, and of an event whose
// schema has changed.
package subscriptions

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

// Tables makes the service's tables.
const Tables = `
	CREATE TABLE subscriptions (account text PRIMARY KEY, renews_at timestamptz);
	CREATE TABLE invoices (tenant text DEFAULT current_setting('app.tenant', true), account text);
	CREATE TABLE plans (account text PRIMARY KEY, plan text, seats int, cents bigint)`

// A Renewal is the payload of "renewal.due".
type Renewal struct {
	Account string    `json:"account"`
	At      time.Time `json:"at"`
}

// Schedule sets or moves an account's next renewal.
func Schedule(ctx context.Context, tx pgx.Tx, r Renewal) error {
	const upsert = `INSERT INTO subscriptions VALUES ($1, $2) ON CONFLICT (account) DO UPDATE SET renews_at = $2`
	if _, err := tx.Exec(ctx, upsert, r.Account, r.At); err != nil {
		return err
	}
	event, err := outbox.JSON("renewals", r.Account, "renewal.due", r)
	if err != nil {
		return err
	}
	event.DeliverAt = r.At
	event.Timer = "renewal:" + r.Account
	return outbox.Write(ctx, tx, event)
}

// Cancel ends a subscription.
func Cancel(ctx context.Context, tx pgx.Tx, account string) error {
	if _, err := tx.Exec(ctx, `DELETE FROM subscriptions WHERE account = $1`, account); err != nil {
		return err
	}
	_, err := outbox.CancelTimer(ctx, tx, "renewals", "renewal:"+account)
	return err
}

// Renew handles "renewal.due", and sets the next one.
func Renew(ctx context.Context, tx pgx.Tx, _ consumerkit.Message, r Renewal) error {
	const stillDue = `SELECT FROM subscriptions WHERE account = $1 AND renews_at = $2 FOR UPDATE`
	found, err := tx.Exec(ctx, stillDue, r.Account, r.At)
	if err != nil {
		return err
	}
	if found.RowsAffected() == 0 {
		return nil // it was moved or cancelled just after the timer had fired
	}
	if _, err := tx.Exec(ctx, `INSERT INTO invoices (account) VALUES ($1)`, r.Account); err != nil {
		return err
	}
	return Schedule(ctx, tx, Renewal{Account: r.Account, At: r.At.AddDate(0, 0, 30)})
}
