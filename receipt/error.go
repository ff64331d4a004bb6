package receipt

import (
	"errors"

	"github.com/tailpost/tailpost/internal/fate/await"
)

// The reasons for which waiting cannot help. Test for them with [errors.Is].
var (
	// ErrDead means that the group has stopped trying the event, until an operator retries it.
	ErrDead = await.ErrDead
	// ErrHeld means that the event waits behind a dead letter of its key.
	ErrHeld = await.ErrHeld
	// ErrPaused means that an operator has paused the group.
	ErrPaused = await.ErrPaused
	// ErrStopped means that the group's database has gone back, and that the group waits for an operator.
	ErrStopped = await.ErrStopped
	// ErrDiscarded means that an operator has given the event up.
	ErrDiscarded = await.ErrDiscarded
	// ErrSkipped means that the group is not given the event: it began later, or the event is for another group or for
	// Pub/Sub only.
	ErrSkipped = await.ErrSkipped
	// ErrNoEvent means that the database has no event with the id. Its transaction has rolled back or is still open, or
	// the event was cancelled or erased, or it is past the retention.
	ErrNoEvent = await.ErrNoEvent
	// ErrUnknowable means that the evidence has gone, as when a stream with on-full=trim has trimmed the event.
	ErrUnknowable = await.ErrUnknowable
)

// ErrNoGroup comes together with the context's error, if the stream had no such group by then. The wait does not end
// sooner, because a group that is misspelt looks just like one that is about to start.
var ErrNoGroup = await.ErrNoGroup

// An Error says why a wait has ended without success.
type Error struct {
	// Each of these is empty if the reason is not about one.
	EventID, Stream, Group string
	// Reason is or wraps one of this package's errors, the context's, or a server's refusal.
	Reason error
	// Detail is for people. At a timeout, it says where the event was.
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
