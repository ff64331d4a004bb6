package schedule

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// The consumer's database is the authority on what its group has done, and Redis's acknowledgements are a cache of it.
// Compare finds out whether the cache claims more than the database has, and says what follows. The reasons to stop
// are in replica_stops.go, and what is done to each shard is in replica_repairs.go.
//
// A recovery takes two rounds. In the first, the database begins a new history, and abandons all before it. In the
// second, each shard whose checkpoint in Redis is of an abandoned history is set back. So a replica that dies halfway
// leaves the rest to whoever compares next, and several replicas may do the same at once.

// historiesKept bounds a History's lists. To forget one costs a needless recovery if Redis ever goes back so far.
const historiesKept = 64

// Accounts are what Redis and the database each say of one stream's group. Redis must be read first, or a group that
// is at work would seem to be ahead of its database.
type Accounts struct {
	Now time.Time

	// These are from Redis.

	// Shards is how many the stream has.
	Shards int
	// HasSource means that some relay has written to the stream's first shard.
	HasSource bool
	// Acknowledged has the checkpoints, in no order. It includes those from before the shard count changed.
	Acknowledged []wire.Checkpoint
	// HasPending means that the group has read some entry, and has not acknowledged it.
	HasPending bool
	// Stop is the one that is in force, if any, and Lifted is the id of the last that an operator has lifted.
	Stop   *wire.Stop
	Lifted string
	// ReturnedAt is when the group last came back to a database after working on another.
	ReturnedAt time.Time

	// These are from the database.

	// Ticket is its present one.
	Ticket string
	// IsSource means that it also feeds the stream.
	IsSource bool
	// History is its latest, which may have begun under an earlier ticket.
	History wire.History
	// IsReplaced means that a standby, a backup or a copy has taken the place of the database in which History began.
	// A restart, even after a crash, is no replacement.
	IsReplaced bool
	// Saved has a checkpoint for each shard that the stream had in History, by the shard's number.
	Saved []wire.Checkpoint
	// Confirmed has the numbers of the shards on which the group has worked since the database could last have gone back.
	Confirmed []int
	// HasPositions means that it knows where some shard stands in some source's log.
	HasPositions bool
	// HasRetries means that some parked event or dead letter is to be tried again.
	HasRetries bool
}

// A Verdict follows from Accounts. Exactly one of its fields is set.
type Verdict struct {
	// Stop means that the group must wait for an operator.
	Stop *wire.Stop
	// AwaitShards means that Redis seems to have lost the stream's shard count, which a relay will restore.
	AwaitShards bool
	// Next is a history that the database is to begin. The accounts are then to be compared again.
	Next *NextHistory
	// Repairs has one for each shard. After them, the group may work.
	Repairs []Repair
}

// A NextHistory is one that the database is to begin, and why.
type NextHistory struct {
	// History has yet to be given its ID.
	History wire.History
	// WentBack means that the database lacks what the group has acknowledged.
	WentBack bool
	// IsReturn means that it lacks that only because the group has been working on another database.
	IsReturn bool
}

// A loss is what Redis has acknowledged and the database lacks.
type loss struct {
	// checkpoints are Redis's. There are none if nothing acknowledged is lost.
	checkpoints []wire.Checkpoint
	// isReturn is as in NextHistory.
	isReturn bool
}

// Compare says what a group has to do before it takes a shard.
func Compare(a Accounts) Verdict {
	lost := a.findLoss()
	stop := a.findStop(lost)
	switch {
	case stop != nil:
		return Verdict{Stop: stop}
	case len(lost.checkpoints) > 0:
		return Verdict{Next: &NextHistory{History: a.abandonHistories(), WentBack: true, IsReturn: lost.isReturn}}
	case a.hasLostShardCount():
		return Verdict{AwaitShards: true}
	case a.History.Ticket != a.Ticket || len(a.Saved) != a.Shards:
		return Verdict{Next: &NextHistory{History: a.continueHistory()}}
	default:
		return Verdict{Repairs: a.repairs()}
	}
}

// findLoss leaves out the checkpoints of abandoned histories, since their recovery has begun already.
func (a Accounts) findLoss() loss {
	var lost loss
	for _, c := range a.Acknowledged {
		if a.isAbandoned(c) {
			continue
		}
		isAhead := a.isComparable(c) && c.Number > a.Saved[c.Shard].Number
		isUnknown := !a.isContinued(c)
		if isAhead || isUnknown {
			lost.checkpoints = append(lost.checkpoints, c)
		}
		// A database that has kept its ticket cannot have forgotten a history. So another database has made this one.
		if isUnknown && a.History.Ticket == a.Ticket {
			lost.isReturn = true
		}
	}
	return lost
}

// isComparable reports whether the checkpoint's number is of the same series as the database's. The numbers start
// afresh with each shard count, so that is sure only of the latest history and of the one before it.
func (a Accounts) isComparable(c wire.Checkpoint) bool {
	earlier := a.History.Earlier
	isRecent := c.History == a.History.ID || (len(earlier) > 0 && c.History == earlier[len(earlier)-1])
	return isRecent && c.Shards == len(a.Saved)
}

// isContinued reports whether the checkpoint is of the database's latest history, or of one that led up to it.
func (a Accounts) isContinued(c wire.Checkpoint) bool {
	return c.History == a.History.ID || slices.Contains(a.History.Earlier, c.History)
}

// isAbandoned reports whether the checkpoint is from before the database last went back.
func (a Accounts) isAbandoned(c wire.Checkpoint) bool {
	return slices.Contains(a.History.Abandoned, c.History)
}

// hasLostShardCount tells a sharded stream that Redis has lost from one that now has a single shard. Both read as
// having one, but no relay has written to the lost stream. To believe it would throw away the shards' places, just
// when they are needed.
func (a Accounts) hasLostShardCount() bool {
	wasSharded := len(a.Saved) > 1 && a.HasPositions
	return wasSharded && a.Shards == 1 && !a.HasSource
}

// continueHistory returns the history that follows a new ticket or shard count, when nothing is lost.
func (a Accounts) continueHistory() wire.History {
	return wire.History{
		Ticket:    a.Ticket,
		Earlier:   latestHistories(a.History.Earlier, []string{a.History.ID}),
		Abandoned: a.History.Abandoned,
	}
}

// abandonHistories returns the history that follows a loss. It abandons every history that either side knows.
func (a Accounts) abandonHistories() wire.History {
	var inRedis []string
	for _, c := range a.Acknowledged {
		inRedis = append(inRedis, c.History)
	}
	return wire.History{
		Ticket:    a.Ticket,
		Abandoned: latestHistories(a.History.Abandoned, a.History.Earlier, []string{a.History.ID}, inRedis),
	}
}

// latestHistories joins lists of ids, and keeps the last historiesKept. An id that repeats keeps its last place.
func latestHistories(lists ...[]string) []string {
	var joined []string
	for _, id := range slices.Concat(lists...) {
		if id != "" {
			joined = slices.DeleteFunc(joined, func(earlier string) bool { return earlier == id })
			joined = append(joined, id)
		}
	}
	return joined[max(len(joined)-historiesKept, 0):]
}
