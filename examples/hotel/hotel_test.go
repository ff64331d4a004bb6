package main

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/tailposttest"
)

func TestBookingIsBilled(t *testing.T) {
	ctx := t.Context()
	stack := tailposttest.Start(t)
	_, err := stack.DB.Exec(ctx, tables+`; INSERT INTO prices VALUES ('cellar', 4500)`)
	require.NoError(t, err)

	config := consumerkit.Config{DB: stack.DB, Redis: stack.Redis, Stream: "bookings", Group: "billing"}
	consumer, err := consumerkit.New(config, consumerkit.JSON(bill))
	require.NoError(t, err)
	stack.Run(consumer)

	err = pgx.BeginFunc(ctx, stack.DB, func(tx pgx.Tx) error { return book(ctx, tx, "cellar") })
	require.NoError(t, err)
	stack.Settle()

	var cents int
	require.NoError(t, stack.DB.QueryRow(ctx, `SELECT sum(cents) FROM bills`).Scan(&cents))
	require.Equal(t, 4500, cents)
}
