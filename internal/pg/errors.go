package pg

import (
	"errors"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

// SQLState returns the code that Postgres gave the error, or "" if it gave none. Package pgerrcode names the codes.
func SQLState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// IsConflict reports whether the error is a serialization failure or a deadlock.
func IsConflict(err error) bool {
	state := SQLState(err)
	return state == pgerrcode.SerializationFailure || state == pgerrcode.DeadlockDetected
}
