package schedule

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A Policy is a consumer's configuration.
type Policy struct {
	wire.Timings
	// Streams is how many streams the consumer reads. Each is known by its index.
	Streams int
	// Workers is how many jobs may be in a handler at once.
	Workers int
	// Batch is the most events that one such job may have.
	Batch int
	// Shared means that a job calls the handler once for each of its events, in one shared transaction.
	// Otherwise it calls the handler once for them all.
	Shared bool
	// MaxAttempts is how many failures make an event a dead letter.
	MaxAttempts int
	// Backoff returns the wait after a failed attempt, counting from 1.
	Backoff func(attempt int) time.Duration
	// CanPark is false for a consumer that has no database.
	CanPark bool
	// Competing means that replicas read the same shards, so that what one reads is withheld from the others.
	Competing bool
	// Rate is the most events that the group starts in a second. Zero means no limit.
	Rate float64
	// Events bounds the number of events in memory, over all streams.
	Events int
	// Bytes bounds the size of their fields. Beyond it, an entry that waits behind another keeps only its id.
	Bytes int
}

// An Ownership identifies one period in which this replica owns one shard. No number is used twice.
type Ownership int

// Place is where an event is kept durably until it is finished.
type Place uint8

const (
	// InStream is the place of an entry of a Redis stream.
	InStream Place = iota
	// Parked is the place of an event that waits in the consumer's database.
	Parked
	// Dead is the place of a dead letter whose retry an operator has asked for.
	Dead
)

// A Row identifies a parked event or a dead letter.
type Row struct {
	// ID is the event's id.
	ID string
	// EntryName names the entry that the event came from.
	EntryName string
	// KeyID identifies the key under which a parked event waits.
	KeyID string
	// N is a parked event's number among the events of that key.
	N int64
}

// An Event is an event that has yet to be finished.
type Event struct {
	Ownership Ownership
	Place     Place
	// Key is the unit of order. An event without a key waits for no other event.
	Key string
	// Type is the unit of outages.
	Type string
	// Entry identifies an event that is InStream, and Row any other.
	Entry wire.EntryID
	Row   Row
	// Fields is nil in a job if the scheduler let them go to save memory. The job must then read them again.
	Fields wire.Fields
	Tries  wire.Tries
	// Suspect means that the event was unfinished when a process stopped, and may be why it stopped.
	Suspect bool
	// Found is the outcome that a job would have, if the reader of an entry knows it already: Duplicate, Skipped or
	// Waits. It spares the entry that job. The zero value means that nothing is known.
	Found Kind

	// LoadedAs says why a parked event was loaded, and WaitingSince when its key's wait was last set.
	LoadedAs     LoadReason
	WaitingSince time.Time
}

// A LoadReason says why a load has returned a parked event.
type LoadReason uint8

const (
	// Due means that its time has come, or that the outage for which it waited is not among the load's Outages.
	Due LoadReason = iota
	// Probe means that it waits for an outage, and that the load or an operator has asked for it to be tried.
	Probe
	// Recalled means that it has refundable failures, and that its type is among the load's Outages.
	Recalled
)

// Action is what a job does with its events.
type Action uint8

const (
	// Handle calls the handler. If an event's Tries.Running is set, that mark is saved for the time of the call.
	Handle Action = iota
	// SaveTries saves one event's Tries. A failure counts as an attempt only once this has succeeded.
	SaveTries
	// Park moves entries to Postgres. An entry with a due time starts its key's wait; the others join a wait.
	Park
	// Bury makes one event a dead letter.
	Bury
)

// A Job has events of one stream and one place. The events of one key are next to each other, oldest first.
// The caller answers each job with Ended.
type Job struct {
	ID     int
	Action Action
	Stream int
	Events []Event
	// Last means that no attempt follows the one that is being saved.
	Last bool
	// Cause says what led to a SaveTries job.
	Cause SaveCause
	// MayHandOver means that other events wait for a worker, so that it pays for this job to say when it is Committing.
	MayHandOver bool
	// Predecessor, unless zero, is the job whose worker this one takes over.
	Predecessor int
}

// A SaveCause says why an event's tries are saved.
type SaveCause uint8

const (
	// UsedAttempt is a failure that uses an attempt.
	UsedAttempt SaveCause = iota
	// FreeTry is a failure that uses none.
	FreeTry
	// NoTry means that the event was not tried, and is to wait for the end of an outage.
	NoTry
)

// Kind says what became of an event in a job.
type Kind uint8

const (
	// NotRun means that nothing happened to the event, through no fault of its own: its transaction was rolled back
	// for another event, or the job was stopped.
	NotRun Kind = iota
	// Done means that the job's action has been carried out, durably.
	Done
	// Duplicate means that the event had been dealt with before.
	Duplicate
	// Skipped means that the event is not for this group, or has been trimmed.
	Skipped
	// Failed means that the action failed. For a handler, that may use an attempt.
	Failed
	// Permanent is a failure that no retry can fix.
	Permanent
	// Conflict is a deadlock or a serialization failure. It may be the event's doing, so it is excused only so often.
	Conflict
	// Disconnected is a lost connection to a database that is up. It too is excused only so often.
	Disconnected
	// Busy means that another transaction has locked the event or its key.
	Busy
	// Unavailable means that the handler says that a service it needs is down.
	Unavailable
	// Waits means that the event did not run, because its key waits in Postgres.
	Waits
	// Free means that the event was not parked, because its key no longer waits in Postgres.
	Free
	// Outage means that the consumer's own Postgres or Redis is out of reach.
	Outage
)

// Finishes reports whether nothing is left to do for the event.
func (k Kind) Finishes() bool {
	return k == Done || k == Duplicate || k == Skipped
}

// mayBeEventsFault reports whether the outcome may have been caused by one of the job's events.
func (k Kind) mayBeEventsFault() bool {
	switch k {
	case Failed, Permanent, Conflict, Disconnected, Busy, Unavailable:
		return true
	default:
		return false
	}
}

// An Outcome says what became of one event in a job.
type Outcome struct {
	Kind  Kind
	Error string
	// Asked means that the handler has asked for the next try to come after Delay.
	Asked bool
	Delay time.Duration
	// Abandoned means that the handler never returned.
	Abandoned bool
}

// An Input is something that has happened. The caller passes it to Step.
type Input interface{ apply(*Scheduler) }

// Opened says that this replica has become the owner of a shard.
type Opened struct {
	Ownership Ownership
	Stream    int
}

// Closing says that a shard is being given up. A later Plan lists it as Drained.
type Closing struct {
	Ownership Ownership
	// Lost means that the shard has been taken away already, so nothing more can be saved or acknowledged.
	Lost bool
}

// Arrived has entries that were read. Those of one shard are in the shard's order.
type Arrived []Event

// Loaded answers a Load, even if that failed or found nothing.
type Loaded struct {
	Stream int
	Events []Event
}

// FoundFailing answers a Load's WantsFailing, before Loaded does the rest. A Replica takes it too.
type FoundFailing struct {
	Stream int
	Keys   []FailingKey
}

// A FailingKey is a parked key, of any replica, whose last try failed with no sign that other keys succeed.
// A load returns the few of each type that failed last.
type FailingKey struct {
	// Key is empty for an event without one.
	Key       string
	EntryName string
	Type      string
	Error     string
	FailedAt  time.Time
	// CanBeRecalled means that it is this replica's, and waits for a time of its own.
	CanBeRecalled bool
}

// Ended answers a Job, with an outcome for each of its events, in the same order.
type Ended struct {
	Job      int
	Outcomes []Outcome
}

// Paused says whether an operator has paused a stream's group.
type Paused struct {
	Stream int
	Paused bool
}

// Counted says how much a stream's group has parked, over all its replicas.
type Counted struct {
	Stream int
	Events int64
	Bytes  int64
}

// Permitted answers a Plan's Permits: this many events may start, from the given time on.
type Permitted struct {
	Events int
	From   time.Time
}

// Told says that the stream's service has asked another replica not to call it until the given time.
type Told struct {
	Stream int
	Until  time.Time
}

// A Plan is what the caller is to do now.
type Plan struct {
	Jobs  []Job
	Loads []Load
	// Acks are the entries that have been finished since the last plan.
	Acks []Ack
	// Drained are the closing shards that have no event left in memory. The scheduler has forgotten them.
	Drained []Ownership
	// Permits is how many starts to reserve from the group's rate.
	Permits int
	// Wake is when to ask for a plan again, if nothing happens before. Zero means that there is no such time.
	Wake time.Time
}

// An Ack is an entry to acknowledge.
type Ack struct {
	Ownership Ownership
	Entry     wire.EntryID
}

// A Load asks for the parked events that are due, and for the dead letters that are to be retried.
type Load struct {
	Stream int
	// Keys, Events and Bytes are roughly the most to return.
	Keys, Events, Bytes int
	// SkipKeys has the Row.KeyID of each parked key that is in memory already.
	SkipKeys []string
	// SkipLetters has the Row.ID of each dead letter that is in memory already.
	SkipLetters []string
	// Thorough asks for all due keys, however long ago they fell due.
	Thorough bool

	// Outages has the types that are in an outage. Their keys that have refundable failures are to be recalled.
	Outages []TypeOutage
	// Release asks also for the keys that wait for an outage which is over: the newest of them, and those oldest first.
	// A new owner knows of no outage, so a fixed deploy tries them at once.
	Release bool
	// Probe, unless nil, asks also for the oldest event of one key that waits for an outage.
	Probe *ProbeLoad
	// WantsFailing asks for the group's failing keys.
	WantsFailing bool
}

// A TypeOutage names a type that is in an outage.
type TypeOutage struct {
	Type string
	// StopsUntried means that even those of its keys wait that have not been tried.
	StopsUntried bool
}

// A ProbeLoad asks for a key that waits for the type's outage, and that has not been tried if there is one.
type ProbeLoad struct {
	Type string
	// Newest asks for the key that began to wait last, in place of a random one. It does not apply to keys that were tried.
	Newest bool
}

// A Condition says what keeps a stream from flowing, if anything does.
type Condition struct {
	// Unavailable is when the stream's oldest outage began, or else the wait that its service has asked for.
	// It is zero if there is neither.
	Unavailable time.Time
	// Type is the type of the events that fail, and Error the handler's last error for them.
	Type  string
	Error string
	// MoreTypes counts the other types that are in an outage.
	MoreTypes int
	// WaitUntil is the end of the last wait that the service asked of this replica.
	WaitUntil time.Time
	// ParkingFull means that the group has parked all that it may, and so reads no more.
	ParkingFull bool
}
