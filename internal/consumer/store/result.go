package store

import (
	"slices"

	"github.com/jackc/pgerrcode"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/pg"
)

// A Verdict is the answer to a claim. To claim an event is to record its id in a transaction, so that
// no other transaction can handle, park or bury it. Each value is the letter that the SQL functions return.
type Verdict byte

const (
	// New means that the claim has succeeded, and the event is the caller's to deal with.
	New Verdict = 'n'
	// Known means that the event has been dealt with before.
	Known Verdict = 'k'
	// KeyParked means that earlier events of its key wait in Postgres, so it must be parked behind them.
	KeyParked Verdict = 'w'
	// KeyNotParked means that it was to be parked behind earlier events of its key, but none waits any longer.
	KeyNotParked Verdict = 'f'
	// KeyLocked means that another transaction has its key.
	KeyLocked Verdict = 'b'
	// Reused means that a different event has its id, so it must become a dead letter under an id of its own.
	Reused Verdict = 'r'
	// AfterReused means that an earlier item of its key is Reused, so it has to come again.
	AfterReused Verdict = 'a'
)

// parseVerdicts reads the answer of an SQL function, which has a letter for each event.
func parseVerdicts(letters string) []Verdict { return []Verdict(letters) }

// A Status says what Apply did with an item.
type Status uint8

const (
	// NotRun means that the item has to come again, and is not at fault: its turn did not come,
	// or its transaction was rolled back because of another item.
	NotRun Status = iota
	// Applied means that its work and its id have been committed.
	Applied
	// Refused means that its claim did not succeed. The Verdict says why.
	Refused
	// Failed means that its call failed, or the commit of its work did. The Failure says how.
	Failed
	// Disconnected is Failed with the connection lost, although Postgres is up. The event may not be the cause.
	Disconnected
	// Interrupted means that one of the store's own statements failed, with Err. No event is at fault.
	Interrupted
)

// A Result is what became of one item in Apply. Its Status says which of the other fields is set.
type Result struct {
	Status  Status
	Verdict Verdict
	Failure handler.Result
	Err     error
}

// Finishes reports whether nothing is left to do for the item.
func (r Result) Finishes() bool {
	return r.Status == Applied || (r.Status == Refused && r.Verdict == Known)
}

// errorText is the text of whatever went wrong.
func (r Result) errorText() string {
	if r.Status == Interrupted {
		return r.Err.Error()
	}
	return r.Failure.Error
}

func interruptedBy(err error) Result { return Result{Status: Interrupted, Err: err} }

// forAll gives every item the same result.
func forAll(items []Item, result Result) []Result { return slices.Repeat([]Result{result}, len(items)) }

// IsLocked reports whether a store's error means only that another transaction has the event or its key.
func IsLocked(err error) bool { return pg.SQLState(err) == pgerrcode.LockNotAvailable }
