package subscriptions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
)

// A PlanChanged is the payload of "plan.changed", as today's code wants it.
// It began as {"tier": "pro", "cents": "1200"}.
type PlanChanged struct {
	Plan  string `json:"plan"`
	Seats int    `json:"seats"`
	Cents int64  `json:"cents"`
}

// UnmarshalJSON reads every shape that the event has had.
func (p *PlanChanged) UnmarshalJSON(payload []byte) error {
	var stored struct {
		Seats *int        `json:"seats"` // added: a pointer tells a missing field from a zero
		Plan  string      `json:"plan"`
		Tier  string      `json:"tier"`  // renamed to plan
		Cents json.Number `json:"cents"` // retyped: this takes "1200" as well as 1200
	}
	if err := json.Unmarshal(payload, &stored); err != nil {
		return err
	}

	p.Seats = 1
	if stored.Seats != nil {
		p.Seats = *stored.Seats
	}
	p.Plan = cmp.Or(stored.Plan, stored.Tier)
	if p.Plan == "" {
		return errors.New("the event has neither plan nor tier")
	}
	cents, err := stored.Cents.Int64()
	p.Cents = cents
	return err
}

// StorePlan handles "plan.changed", and knows nothing of its earlier shapes.
func StorePlan(ctx context.Context, tx pgx.Tx, m consumerkit.Message, p PlanChanged) error {
	const upsert = `
		INSERT INTO plans VALUES ($1, $2, $3, $4) ON CONFLICT (account) DO UPDATE SET plan = $2, seats = $3, cents = $4`
	_, err := tx.Exec(ctx, upsert, m.Key, p.Plan, p.Seats, p.Cents)
	return err
}
