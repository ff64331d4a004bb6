package action

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// CancelTimer withdraws the stream's pending event of that name from this database, and reports whether there was one.
func (a Admin) CancelTimer(ctx context.Context, stream, name string) (bool, error) {
	if err := wire.CheckStream(stream); err != nil {
		return false, err
	}
	if err := wire.CheckText("timer", name, wire.MaxName); err != nil {
		return false, err
	}
	return pg.One(ctx, a.DB, pgx.RowTo[bool], `SELECT tailpost.cancel_timer($1, $2)`, stream, name)
}
