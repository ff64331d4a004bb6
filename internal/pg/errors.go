package pg

import (
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// SQLState is the code that a server gave the error, if one did.
func SQLState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// IsConflict reports whether the error is a serialization failure or a deadlock.
func IsConflict(err error) bool {
	state := SQLState(err)
	return state == "40001" || state == "40P01"
}
