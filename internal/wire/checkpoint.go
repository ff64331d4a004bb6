package wire

import (
	"fmt"
	"time"
)

// A Checkpoint is one durable record of a group's progress on one shard. The consumer's database has the latest.
// Redis has the one on whose strength entries were last acknowledged. So if Redis has a checkpoint that the database
// lacks, the database has gone back in time.
type Checkpoint struct {
	// History is the id of the History to which it belongs. It is empty in the zero value, which stands for none.
	History string
	// Shard and Shards say that it is of shard so-and-so of so many.
	Shard, Shards int
	// Number rises with each checkpoint of the shard.
	Number int64
	// Outside is the total of this checkpoint and all before it.
	Outside OutsideEffects
}

// OutsideEffects counts what handlers have done that does not go back with their database. A rerun would do it twice.
type OutsideEffects struct {
	// Calls counts first steps and push requests. CallMillis is about how long the group has spent on them.
	Calls, CallMillis int64
	// Underived counts the events whose handlers wrote an event that a rerun would give another id.
	Underived int64
}

// Plus adds two counts.
func (e OutsideEffects) Plus(other OutsideEffects) OutsideEffects {
	return OutsideEffects{
		Calls:      e.Calls + other.Calls,
		CallMillis: e.CallMillis + other.CallMillis,
		Underived:  e.Underived + other.Underived,
	}
}

// Beyond returns how much more e counts than other. None of its figures is negative.
func (e OutsideEffects) Beyond(other OutsideEffects) OutsideEffects {
	return OutsideEffects{
		Calls:      max(e.Calls-other.Calls, 0),
		CallMillis: max(e.CallMillis-other.CallMillis, 0),
		Underived:  max(e.Underived-other.Underived, 0),
	}
}

const checkpointFormat = "%s %d %d/%d %d %d %d"

// Encode returns "HISTORY NUMBER SHARD/SHARDS CALLS CALL-MILLISECONDS UNDERIVED", or "" for the zero value.
func (c Checkpoint) Encode() string {
	if c.History == "" {
		return ""
	}
	outside := c.Outside
	return fmt.Sprintf(checkpointFormat,
		c.History, c.Number, c.Shard, c.Shards, outside.Calls, outside.CallMillis, outside.Underived)
}

// ParseCheckpoint reads what Encode wrote. For any other text it returns the zero Checkpoint.
func ParseCheckpoint(text string) Checkpoint {
	var c Checkpoint
	outside := &c.Outside
	_, err := fmt.Sscanf(text, checkpointFormat,
		&c.History, &c.Number, &c.Shard, &c.Shards, &outside.Calls, &outside.CallMillis, &outside.Underived)
	if err != nil || c.Shard < 0 || c.Shard >= c.Shards {
		return Checkpoint{}
	}
	return c
}

// A History is a stretch of a group's life in which its database has kept one ticket, and its stream one shard count.
// Two copies of a database never continue the same history, so their checkpoints cannot be taken for each other's.
type History struct {
	// ID is random. It is empty if the group has no history yet.
	ID     string
	Ticket string
	// Earlier has the histories that this one continues, oldest first. The database has all that they did.
	Earlier []string
	// Abandoned has those from before the database last went back. What they acknowledged cannot be trusted.
	Abandoned []string
}

// IsFirst reports whether the group has had no other history in its database.
func (h History) IsFirst() bool { return len(h.Earlier) == 0 && len(h.Abandoned) == 0 }

// A StopReason says why a group whose database has gone back does not go on by itself.
type StopReason string

// The reasons for a Stop.
const (
	// StopCalls means that many outside calls would be made again.
	StopCalls StopReason = "calls"
	// StopUnderived means that handlers would write events again, under other ids.
	StopUnderived StopReason = "underived"
	// StopClone means that two copies of the database take turns.
	StopClone StopReason = "clone"
)

// A Stop keeps a group from working until an operator lifts it.
type Stop struct {
	// ID tells it from the stop for any other loss, so that an operator's word counts only for what was shown.
	ID     string     `json:"id"`
	Reason StopReason `json:"reason"`
	// Detail is a sentence that says what has happened. It names no cure.
	Detail string    `json:"detail"`
	Since  time.Time `json:"since"`
}
