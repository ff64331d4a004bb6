// Package handler calls the user's code, and says what came of it. Whatever that code does, the
// call returns in bounded time with a plain value.
//
// It also lends that code its transaction, on terms that the code cannot break: it cannot end the
// transaction, use it after the call, or leave a setting to anyone else. Every trick on the internals
// of pgx and database/sql is in this package, and contract_test.go checks what each one relies on.
package handler

import (
	"errors"
	"time"
)

// A handler wraps its error in one of these to say what should happen next. Judge reads them.
type (
	permanentError   struct{ error }
	unavailableError struct{ error }
	delayedError     struct {
		error
		delay time.Duration
	}
)

func (e permanentError) Unwrap() error   { return e.error }
func (e unavailableError) Unwrap() error { return e.error }
func (e delayedError) Unwrap() error     { return e.error }

// Permanent marks an error that no retry can cure.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{error: err}
}

// Unavailable marks an error as that of a service which is down.
func Unavailable(err error) error {
	if err == nil {
		return nil
	}
	return unavailableError{error: err}
}

// RetryAfter sets the wait before the next try.
func RetryAfter(delay time.Duration, err error) error {
	if err == nil {
		err = errors.New("the handler asked for a later attempt")
	}
	return delayedError{error: err, delay: delay}
}
