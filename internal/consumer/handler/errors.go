// Package handler calls the user's code, and says what came of it. Whatever that code does, the
// call returns in bounded time with a plain value.
//
// It also lends that code its transaction, on terms that the code cannot break: it cannot end the
// transaction, use it after the call, or leave a setting to anyone else. Every trick on the internals
// of pgx and database/sql is in this package, and contract_test.go checks what each one relies on.
package handler

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// MaxError is how much of an error's text is kept.
const MaxError = 16 << 10

type (
	permanent   struct{ error }
	unavailable struct{ error }
	delayed     struct {
		error
		delay time.Duration
	}
)

func (e permanent) Unwrap() error   { return e.error }
func (e unavailable) Unwrap() error { return e.error }
func (e delayed) Unwrap() error     { return e.error }

// Permanent marks an error that no retry can cure.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

// Unavailable marks an error as that of a service which is down.
func Unavailable(err error) error {
	if err == nil {
		return nil
	}
	return unavailable{err}
}

// RetryAfter sets the wait before the next try.
func RetryAfter(delay time.Duration, err error) error {
	return delayed{cmp.Or(err, errors.New("the handler asked for a later attempt")), delay}
}

// Judge says what an error means for its event. No SQLSTATE means an outage, since it may have
// come from any server.
func Judge(err error) schedule.Outcome {
	if err == nil {
		return schedule.Outcome{Kind: schedule.Done}
	}
	if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() {
		err = fmt.Errorf("the handler returned a nil %T as its error: return a plain nil", err)
	}
	o := schedule.Outcome{Kind: schedule.Failed, Error: wire.MakeStorable(err.Error(), MaxError)}
	if d, ok := errors.AsType[delayed](err); ok {
		// A century is as good as longer, and can be added to any time.
		o.Asked, o.Delay = true, min(max(d.delay, 0), 100*365*24*time.Hour)
	}
	if _, ok := errors.AsType[permanent](err); ok {
		o.Kind = schedule.Permanent
	} else if _, ok := errors.AsType[unavailable](err); ok {
		o.Kind = schedule.Unavailable
	} else if pg.IsConflict(err) {
		o.Kind = schedule.Conflict
	}
	return o
}
