package outbox

import (
	"context"
	"database/sql"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/wire"
)

var cancelTimerSQL = `SELECT tailpost.cancel_timer(` +
	textFromUTF8 + `, ` + strings.Replace(textFromUTF8, "$1", "$2", 1) + `)`

// CancelTimer withdraws a delayed event by the name that it was given in [Event.Timer]. Like a write, it takes
// effect only if the transaction commits.
//
// It returns false if there was nothing to cancel: the timer has already fired, was cancelled before, or was never
// set.
func CancelTimer(ctx context.Context, tx pgx.Tx, stream, name string) (inTime bool, err error) {
	if err := checkTimer(stream, name); err != nil {
		return false, explain(err)
	}
	err = tx.QueryRow(ctx, cancelTimerSQL, []byte(stream), []byte(name)).Scan(&inTime)
	return inTime, explain(err)
}

// CancelTimerSQL is like [CancelTimer], for a database/sql transaction.
func CancelTimerSQL(ctx context.Context, tx *sql.Tx, stream, name string) (inTime bool, err error) {
	if err := checkTimer(stream, name); err != nil {
		return false, explain(err)
	}
	err = tx.QueryRowContext(ctx, cancelTimerSQL, []byte(stream), []byte(name)).Scan(&inTime)
	return inTime, explain(err)
}

func checkTimer(stream, name string) error {
	if err := wire.CheckStream(stream); err != nil {
		return err
	}
	return wire.CheckText("timer", name, wire.MaxName)
}
