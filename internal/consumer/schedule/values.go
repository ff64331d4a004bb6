// Package schedule decides what a consumer does next: which events run, which wait and where, and
// how much is read. It has no I/O, clock or goroutine. Its caller tells it what has happened, with
// Step, and asks what to do, with Plan.
//
// It keeps these invariants, which its tests check after every step:
//   - a key is in at most one job, and its events finish in the order in which they arrived;
//   - only a key's oldest unfinished event fails, is buried or starts its parking;
//   - an entry is acknowledged only when it is finished;
//   - what it holds is bounded;
//   - whatever it holds is in a job, can start one, or has a time at which it will.
package schedule

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A Policy is a consumer's configuration.
type Policy struct {
	wire.Timings
	// Streams is how many there are. They are known by their index.
	Streams int
	// Workers is how many jobs may be in a handler, and Batch how many events each may have.
	Workers, Batch int
	// Shared means that a job is one call of the handler for each event, not one for all.
	Shared      bool
	MaxAttempts int
	Backoff     func(attempt int) time.Duration
	// CanPark is false for a consumer that has no database.
	CanPark bool
	// Competing means that what is read is withheld from other replicas.
	Competing bool
	// Rate, unless zero, is the most events that the group starts in a second.
	Rate float64
	// Events and Bytes bound what is held, over all streams. Beyond the bytes, only ids are.
	Events, Bytes int
}

// A Ownership is one tenure of one shard. No number is used twice.
type Ownership int

// Place is where an event is kept until it is finished.
type Place uint8

// The places.
const (
	InStream Place = iota
	Parked
	// Dead is the place of a dead letter whose retry has been asked for.
	Dead
)

// A Row identifies an event that is not InStream.
type Row struct {
	ID, EntryName string
	// KeyID and N are a parked event's waiting key, and its number there.
	KeyID string
	N     int64
}

// An Event is one that has yet to be finished.
type Event struct {
	Ownership Ownership
	Place     Place
	// Key is the unit of order. An event without one waits for no other.
	Key   string
	Entry wire.EntryID
	Row   Row
	// Fields is nil if they were let go to save memory.
	Fields wire.Fields
	Tries  wire.Tries
	// Suspect means that it was unfinished when a process stopped, and may be why it did.
	Suspect bool
	// Found is what a look at an arrival has shown already: Waits, or a kind that finishes it.
	Found Kind
}

// Action is what a job does with its events.
type Action uint8

// The actions.
const (
	// Handle calls the handler. Events whose Tries say Running are marked so meanwhile.
	Handle Action = iota
	// SaveTries records one event's Tries. An attempt counts only once this has succeeded.
	SaveTries
	// Park moves events to Postgres. An event with a due time starts its key's wait.
	Park
	// Bury makes one event a dead letter.
	Bury
)

// A Job has events of one stream and one place. Those of one key are in order.
type Job struct {
	ID     int
	Action Action
	Stream int
	Events []Event
	// Last means that the attempt which is noted is not followed by another.
	Last bool
}

// Kind says what became of an event in a job.
type Kind uint8

// The kinds of outcome.
const (
	// NotRun is nobody's fault: its transaction was rolled back for another, or the job was stopped.
	NotRun Kind = iota
	// Done means that the job's action has been carried out, durably.
	Done
	// Duplicate means that the event had been dealt with before.
	Duplicate
	// Skipped means that the event is not for this group, or has been trimmed.
	Skipped
	Failed
	// Permanent is a failure that no retry can cure.
	Permanent
	// Conflict is a deadlock or a serialization failure, and Disconnected a lost connection to a
	// database that is up. Either may be the event's doing, so each is excused only so often.
	Conflict
	Disconnected
	// Busy means that another transaction has the event or its key.
	Busy
	// Unavailable is the handler's word that something it needs is down.
	Unavailable
	// Waits means that the event's key waits in Postgres, and Free that it no longer does.
	Waits
	Free
	// Outage means that the kit's own database or Redis is out.
	Outage
)

// An Outcome is one event's.
type Outcome struct {
	Kind  Kind
	Error string
	// Asked means that the handler has asked for the next try to come after Delay.
	Asked bool
	Delay time.Duration
}

// An Input is something that has happened.
type Input interface{ apply(*Scheduler) }

// Opened says that a shard has been taken.
type Opened struct {
	Ownership Ownership
	Stream    int
}

// Closing says that a shard is being given up or, if Lost, has been taken away.
type Closing struct {
	Ownership Ownership
	Lost      bool
}

// Arrived has entries that were read, in the order of their streams.
type Arrived []Event

// Loaded answers a Load.
type Loaded struct {
	Stream int
	Events []Event
}

// Ended has an outcome for each event of a job.
type Ended struct {
	Job      int
	Outcomes []Outcome
}

// Paused says whether an operator has paused a stream's group.
type Paused struct {
	Stream int
	Paused bool
}

// Counted says what a stream's group has parked, over all its replicas.
type Counted struct {
	Stream        int
	Events, Bytes int64
}

// Permitted answers a Plan's Permits: so many events may start from then on.
type Permitted struct {
	Events int
	From   time.Time
}

// A Plan is what is to be done now.
type Plan struct {
	Jobs  []Job
	Loads []Load
	// Acks are entries that are finished.
	Acks []Ack
	// Drained are closing sources that have nothing left in a job. No more is heard of them.
	Drained []Ownership
	// Permits is how many starts to reserve of the group's rate.
	Permits int
	// Wake, unless zero, is when to ask again if nothing happens.
	Wake time.Time
}

// An Ack is an entry to acknowledge.
type Ack struct {
	Ownership Ownership
	Entry     wire.EntryID
}

// A Load asks for parked events that are due, and for dead letters that are to be retried.
type Load struct {
	Stream int
	// Keys, Events and Bytes are about the most to return.
	Keys, Events, Bytes int
	// SkipKeys and SkipLetters are the ids of those that are held already.
	SkipKeys, SkipLetters []string
	// Thorough asks for keys however long ago they fell due.
	Thorough bool
}

// A Condition is what keeps a stream from flowing, if anything does.
type Condition struct {
	// Unavailable, unless zero, is when the handlers' outage began. Error is the last that they gave.
	Unavailable time.Time
	Error       string
	// WaitUntil is the end of the last wait that a service asked of this replica.
	WaitUntil time.Time
	// ParkingFull means that the group has parked all that it may, and reads no more.
	ParkingFull bool
}
