package inbox

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// ApplySQL is Apply for a handler that takes a database/sql transaction. db must draw on p.DB.
func (p Postgres) ApplySQL(ctx context.Context, db *sql.DB, c Claim, handle Handle[*sql.Tx]) error {
	// database/sql ties a transaction to the context that began it, so that one cannot have a
	// deadline. The kit's own statements end it by a timer instead.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	overdue := time.AfterFunc(serverTimeout, end)
	defer overdue.Stop()

	tx, err := db.BeginTx(life, nil)
	if err != nil {
		return notBegun(err)
	}
	defer tx.Rollback() //nolint:errcheck // it has usually ended by then
	fresh, err := p.claimSQL(life, tx, c)
	if err != nil {
		return notBegun(err)
	}
	overdue.Stop()

	var lost bool
	return run(ctx, p, transaction[*sql.Tx]{
		tx: tx, fresh: fresh,
		commit: func(context.Context) error {
			overdue.Reset(serverTimeout)
			if _, err := tx.ExecContext(life, unguardSQL); errors.Is(err, sql.ErrTxDone) {
				return errEnded
			} else if err != nil {
				return err
			}
			err := tx.Commit()
			lost = err != nil && sqlState(err) == ""
			return err
		},
		rollBack: func(context.Context) bool {
			overdue.Reset(serverTimeout)
			err := tx.Rollback()
			return !lost && life.Err() == nil && (err == nil || errors.Is(err, sql.ErrTxDone))
		},
	}, handle)
}

func (p Postgres) claimSQL(ctx context.Context, tx *sql.Tx, c Claim) (fresh []string, err error) {
	query, args := p.statement(c)
	rows, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id string
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		fresh = append(fresh, id)
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	_, err = tx.ExecContext(ctx, guardSQL)
	return fresh, err
}
