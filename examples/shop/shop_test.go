package shop

import (
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/tailposttest"
)

// open runs the shop's three services, and has a customer place an order.
func open(t *testing.T, bank *FakeBank, cents int32) *tailposttest.Stack {
	t.Parallel()
	server := httptest.NewServer(bank)
	t.Cleanup(server.Close)
	stack := tailposttest.Start(t)
	_, err := stack.DB.Exec(t.Context(), Schema)
	require.NoError(t, err)
	consumers, err := Consumers(consumerkit.Config{DB: stack.DB, Redis: stack.Redis}, Bank(server.URL))
	require.NoError(t, err)
	for _, consumer := range consumers {
		stack.Run(consumer)
	}
	require.NoError(t, pgx.BeginFunc(t.Context(), stack.DB, func(tx pgx.Tx) error {
		_, err := Place(t.Context(), tx, "ada", cents)
		return err
	}))
	return stack
}

func books(t *testing.T, stack *tailposttest.Stack) (summary string) {
	const query = `SELECT format('%s, owing %s', status, (SELECT sum(cents) FROM ledger)) FROM orders`
	require.NoError(t, stack.DB.QueryRow(t.Context(), query).Scan(&summary))
	return summary
}

func TestOrderIsPaidOnceTheBankIsBack(t *testing.T) {
	var bank FakeBank
	bank.Down.Store(true)
	stack := open(t, &bank, 1200)
	stack.SettleUntilRetry()
	require.Equal(t, "placed, owing 1200", books(t, stack))

	bank.Down.Store(false)
	stack.Settle()
	require.Equal(t, "paid, owing 0", books(t, stack))
}

func TestDeclinedOrderIsNotOwed(t *testing.T) {
	stack := open(t, &FakeBank{}, 950_00)
	stack.Settle()
	require.Equal(t, "declined, owing 0", books(t, stack))
}

func TestLedgerSkipsNothingThatItCannotBook(t *testing.T) {
	letters := open(t, &FakeBank{}, -5).SettleWithDeadLetters()
	require.Contains(t, letters[0].Error, "is for -5 cents")
}
