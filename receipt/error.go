package receipt

import (
	"errors"

	"github.com/tailpost/tailpost/internal/fate/await"
)

// These errors say why a wait ended early, because waiting longer could not help. Test for them with [errors.Is].
var (
	// ErrDead means that the event is a dead letter. The group will not try it again until an operator retries it.
	ErrDead = await.ErrDead
	// ErrHeld means that the event is waiting behind a dead letter with the same key.
	ErrHeld = await.ErrHeld
	// ErrPaused means that an operator has paused the group.
	ErrPaused = await.ErrPaused
	// ErrStopped means that the group's database went back in time, and the group cannot recover safely. It has
	// stopped until an operator runs `tailpost group recover`.
	ErrStopped = await.ErrStopped
	// ErrDiscarded means that an operator has discarded the event.
	ErrDiscarded = await.ErrDiscarded
	// ErrSkipped means that the group will not be given the event. Either the group started after the event, or
	// the event is meant for another group or only for Pub/Sub.
	ErrSkipped = await.ErrSkipped
	// ErrNoEvent means that the database has no event with this id. The event's transaction may have rolled back,
	// or may still be open. The event may also have been cancelled, erased, or deleted after the relay's
	// retention.
	ErrNoEvent = await.ErrNoEvent
	// ErrUnknowable means that Tailpost can no longer tell what happened to the event. For example, a stream with
	// on-full=trim may have trimmed it.
	ErrUnknowable = await.ErrUnknowable
)

// ErrNoGroup means that the stream still had no such group when the context ended. The error also wraps the
// context's error. The wait does not end sooner, because a misspelt group looks the same as one that is about to
// start.
var ErrNoGroup = await.ErrNoGroup

// An Error says why a wait has ended without success.
type Error struct {
	// EventID, Stream and Group say what the error is about. A field is empty if it does not apply.
	EventID, Stream, Group string
	// Reason is the cause, for use with [errors.Is]. It is or wraps one of this package's errors, the context's
	// error, or an error from a server.
	Reason error
	// Detail explains the error to a person. After a timeout, it says how far the event had got.
	Detail string
}

func (e *Error) Error() string { return "receipt: " + (*await.Failure)(e).Error() }

// Unwrap returns the Reason.
func (e *Error) Unwrap() error { return e.Reason }

func publicError(err error) error {
	failure, isFailure := errors.AsType[*await.Failure](err)
	if isFailure {
		return (*Error)(failure)
	}
	return err
}
