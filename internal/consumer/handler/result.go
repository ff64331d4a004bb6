package handler

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// MaxError is how much of an error's text is kept.
const MaxError = 16 << 10

// maxDelay is as good as any longer delay, and can be added to a time without overflow.
const maxDelay = 100 * 365 * 24 * time.Hour

// A Status says how a call ended. The zero Status is that of no call.
type Status uint8

const (
	// Succeeded means that the call returned nil.
	Succeeded Status = iota + 1
	// Failed is any failure that is none of those below, such as a plain error or a panic.
	Failed
	// FailedPermanently is an error that was marked with Permanent.
	FailedPermanently
	// ServiceUnavailable is an error that was marked with Unavailable.
	ServiceUnavailable
	// Conflicted is a deadlock or a serialization failure.
	Conflicted
)

// A Result is what came of one call. It holds none of the user's values, so it is safe to use anywhere.
type Result struct {
	Status Status
	// HasDelay means that the handler has asked, with RetryAfter, for the next try to come after Delay.
	HasDelay bool
	// TimedOut means that the call's context had ended when it returned.
	TimedOut bool
	// Abandoned means that it has not returned. It may still be using whatever it was given.
	Abandoned bool
	Delay     time.Duration
	// Error is the text of the failure, fit to be stored.
	Error string
}

// Judge turns a handler's error into a Result.
//
// No SQLSTATE is taken for an outage of the consumer's database, since the error may have come from any server.
func Judge(err error) Result {
	if err == nil {
		return Result{Status: Succeeded}
	}
	value := reflect.ValueOf(err)
	if value.Kind() == reflect.Pointer && value.IsNil() {
		err = fmt.Errorf("the handler returned a nil %T as its error: return a plain nil", err)
	}
	result := Result{Status: statusOf(err), Error: wire.MakeStorable(err.Error(), MaxError)}
	if delayed, ok := errors.AsType[delayedError](err); ok {
		result.HasDelay = true
		result.Delay = min(max(delayed.delay, 0), maxDelay)
	}
	return result
}

func statusOf(err error) Status {
	if _, ok := errors.AsType[permanentError](err); ok {
		return FailedPermanently
	}
	if _, ok := errors.AsType[unavailableError](err); ok {
		return ServiceUnavailable
	}
	if pg.IsConflict(err) {
		return Conflicted
	}
	return Failed
}
