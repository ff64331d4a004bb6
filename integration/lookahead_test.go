package integration

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
)

// A two-step consumer looks up a whole page at once. These tests change the answer between that and an event's call.

// runFirstSteps starts a two-step consumer that has no second step. It returns a function that lists the calls so far.
func (e *env) runFirstSteps(cfg consumerkit.Config, call func(consumerkit.Message)) (calledIDs func() []string) {
	var mu sync.Mutex
	var ids []string
	firstStep := func(_ context.Context, m consumerkit.Message) (func(context.Context, pgx.Tx) error, error) {
		mu.Lock()
		defer mu.Unlock()
		ids = append(ids, m.ID)
		call(m)
		return nil, nil //nolint:nilnil // there is no second step
	}
	e.run(consumerkit.NewTwoStep(e.config(cfg), firstStep))
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(ids)
	}
}

func TestEventThatIsTwiceInOnePageHasOneOutsideCall(t *testing.T) {
	e := newEnv(t)
	e.inject("a", "k")
	e.inject("b", "k")
	e.inject("a", "k")
	e.inject("keyless", "")
	e.inject("keyless", "")
	calledIDs := e.runFirstSteps(consumerkit.Config{Concurrency: 1}, func(consumerkit.Message) {})
	e.untilAcknowledged("billing", "orders")
	e.ElementsMatch([]string{"a", "b", "keyless"}, calledIDs())
}

func TestNoOutsideCallOvertakesALetterThatWasBuriedAfterItsPageWasRead(t *testing.T) {
	e := newEnv(t)
	e.inject("first", "k")
	e.inject("second", "k")
	calledIDs := e.runFirstSteps(consumerkit.Config{}, func(m consumerkit.Message) {
		if m.ID == "first" {
			e.buryAsFormerOwner("first", "k")
		}
	})
	e.untilParked(1)
	e.Equal([]string{"first"}, calledIDs())
}
