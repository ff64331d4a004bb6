package schedule

import (
	"fmt"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// The consumer's database is the authority on what its group has done, and Redis's acknowledgements are a cache of it.
// Compare finds out whether the cache claims more than the database has, and says what follows.
//
// A recovery takes two rounds. In the first, the database begins a new history, and abandons all before it. In the
// second, each shard whose checkpoint in Redis is of an abandoned history is set back. So a replica that dies halfway
// leaves the rest to whoever compares next, and several replicas may do the same at once.

const (
	// historiesKept bounds a History's lists. To forget one costs a needless recovery if Redis ever goes back so far.
	historiesKept = 64
	// repeatAlone is how much calling of outside services a group repeats without an operator's word.
	repeatAlone = 5 * time.Second
	// returnsWithin is how close two returns have to be to show a clone.
	returnsWithin = 24 * time.Hour
)

// Accounts are what the database and Redis each say of one stream's group.
type Accounts struct {
	Now time.Time
	// Shards is how many the stream has. HasSource means that a relay has written to the first.
	Shards    int
	HasSource bool

	// Ticket is the database's, and IsSource means that the database also feeds the stream.
	Ticket   string
	IsSource bool
	// History is the database's latest, and Saved has its checkpoint for each shard that the stream had in it.
	History wire.History
	Saved   []wire.Checkpoint
	// HasPositions means that it knows where some shard stands in some source's log.
	HasPositions bool

	// Acknowledged has Redis's checkpoints, in no order, also those from before the shard count changed. They must be
	// read before Saved, or a group that is at work would seem to be ahead of its database.
	Acknowledged []wire.Checkpoint
	// Stop, Lifted and ReturnedAt are from the group's record of its recoveries.
	Stop       *wire.Stop
	Lifted     string
	ReturnedAt time.Time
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

// A NextHistory lacks only its ID.
type NextHistory struct {
	History wire.History
	// WentBack means that the database lacks what the group has acknowledged. With IsReturn, the reason is not that
	// this database has changed, but that the group has been working on another.
	WentBack, IsReturn bool
}

// A Repair brings one shard in Redis in line with the database. All but NoRepair end with the database's checkpoint
// replacing Redis's, which ends the shard's sessions of other histories.
type Repair uint8

// The kinds of Repair.
const (
	// NoRepair is for a shard that is in the database's history already.
	NoRepair Repair = iota
	// Relabel is for one on which the two agree.
	Relabel
	// Verify is for one of which Redis has lost the latest checkpoint, so that it cannot vouch for the database. The
	// stream has to go on from where the database stands.
	Verify
	// SetBack has the group read again from the oldest entry that the database lacks. If the stream no longer has that
	// entry, it becomes a Resend.
	SetBack
	// Resend skips what is in the stream, and has the relays send all that the database lacks.
	Resend
)

// Compare says what a group has to do before it takes a shard.
func Compare(a Accounts) Verdict {
	if a.Stop != nil && a.Stop.Reason == wire.StopClone {
		return Verdict{Stop: a.Stop} // one of the two copies finds nothing wrong, and must stop all the same
	}
	if lost := a.lostCheckpoints(); len(lost) > 0 {
		return a.judgeLoss(lost)
	}

	// A missing shard count reads as 1. To believe it would throw away the shards' places, just when they are needed.
	if a.Shards == 1 && len(a.Saved) > 1 && a.HasPositions && !a.HasSource {
		return Verdict{AwaitShards: true}
	}
	if a.History.Ticket != a.Ticket || len(a.Saved) != a.Shards {
		next := wire.History{
			Ticket:    a.Ticket,
			Earlier:   latestHistories(a.History.Earlier, []string{a.History.ID}),
			Abandoned: a.History.Abandoned,
		}
		return Verdict{Next: &NextHistory{History: next}}
	}

	repairs := make([]Repair, a.Shards)
	for shard := range repairs {
		repairs[shard] = a.repairOf(shard)
	}
	return Verdict{Repairs: repairs}
}

func (a Accounts) isAbandoned(c wire.Checkpoint) bool {
	return slices.Contains(a.History.Abandoned, c.History)
}

// isForeign reports whether the database has never heard of the checkpoint's history.
func (a Accounts) isForeign(c wire.Checkpoint) bool {
	isContinued := c.History == a.History.ID || slices.Contains(a.History.Earlier, c.History)
	return !isContinued && !a.isAbandoned(c)
}

// lostCheckpoints returns those of Redis's that the database lacks, and has yet to take account of.
func (a Accounts) lostCheckpoints() []wire.Checkpoint {
	var lost []wire.Checkpoint
	for _, c := range a.Acknowledged {
		isAhead := c.Shards == len(a.Saved) && c.Number > a.Saved[c.Shard].Number
		if a.isForeign(c) || (isAhead && !a.isAbandoned(c)) {
			lost = append(lost, c)
		}
	}
	return lost
}

// judgeLoss either stops the group, or begins its recovery.
func (a Accounts) judgeLoss(lost []wire.Checkpoint) Verdict {
	// With the ticket that it had, the database cannot have forgotten a history. Another database has made that one.
	isReturn := a.History.Ticket == a.Ticket && slices.ContainsFunc(lost, a.isForeign)

	reason, detail := a.reasonToStop(lost, isReturn)
	id := a.stopID(lost)
	if reason != "" && id != a.Lifted {
		return Verdict{Stop: &wire.Stop{ID: id, Reason: reason, Detail: detail, Since: a.Now}}
	}

	abandoned := []string{a.History.ID}
	for _, c := range a.Acknowledged {
		abandoned = append(abandoned, c.History)
	}
	next := wire.History{Ticket: a.Ticket, Abandoned: latestHistories(a.History.Abandoned, a.History.Earlier, abandoned)}
	return Verdict{Next: &NextHistory{History: next, WentBack: true, IsReturn: isReturn}}
}

// reasonToStop returns an empty reason if the group may repeat what was lost without asking.
func (a Accounts) reasonToStop(lost []wire.Checkpoint, isReturn bool) (reason wire.StopReason, detail string) {
	if isReturn && a.Now.Sub(a.ReturnedAt) < returnsWithin {
		return wire.StopClone, "Two databases take turns as the group's, as a database and its clone would. " +
			"Each lacks the effects that the other has."
	}
	repeated := a.effectsOf(lost, isReturn)
	if repeated.Underived > 0 {
		const format = "The group's database has gone back. Handling about %d event(s) again would write their " +
			"own events again under new ids, which other groups would take for new events."
		return wire.StopUnderived, fmt.Sprintf(format, repeated.Underived)
	}
	if repeated.CallMillis > repeatAlone.Milliseconds() {
		const format = "The group's database has gone back. About %d outside call(s) would be made again."
		return wire.StopCalls, fmt.Sprintf(format, repeated.Calls)
	}
	return "", ""
}

// effectsOf returns what the lost checkpoints count beyond the database's.
func (a Accounts) effectsOf(lost []wire.Checkpoint, isReturn bool) wire.OutsideEffects {
	var total wire.OutsideEffects
	if isReturn {
		// Both databases have counted since they parted, so the difference says nothing. All of it may be missing.
		for _, c := range lost {
			total = total.Plus(c.Outside)
		}
		return total
	}

	isResharded := slices.ContainsFunc(lost, func(c wire.Checkpoint) bool { return c.Shards != len(a.Saved) })
	if !isResharded {
		for _, c := range lost {
			total = total.Plus(c.Outside.Beyond(a.Saved[c.Shard].Outside))
		}
		return total
	}

	// A new shard count takes over the sums of the old, so only the sums can be compared.
	var saved wire.OutsideEffects
	for _, c := range a.Saved {
		saved = saved.Plus(c.Outside)
	}
	for _, c := range lost {
		total = total.Plus(c.Outside)
	}
	return total.Beyond(saved)
}

// stopID names a loss by where the database stands, and by the history in which Redis is ahead of it.
func (a Accounts) stopID(lost []wire.Checkpoint) string {
	var checkpoints int64
	for _, c := range a.Saved {
		checkpoints += c.Number
	}
	return fmt.Sprintf("%s-%d-%s", a.History.ID, checkpoints, lost[0].History)
}

// repairOf is for a database that is in its present history, and has taken account of any loss.
func (a Accounts) repairOf(shard int) Repair {
	saved := a.Saved[shard]
	place := slices.IndexFunc(a.Acknowledged, func(c wire.Checkpoint) bool {
		return c.Shard == shard && c.Shards == a.Shards
	})
	if place < 0 {
		switch {
		case slices.ContainsFunc(a.Acknowledged, a.isAbandoned):
			return Resend // the shard count has changed too, and the entries that were lost are in other keys
		case saved.Number == 0:
			return Relabel // the group is new to this shard, or older than checkpoints
		default:
			return Verify
		}
	}

	acknowledged := a.Acknowledged[place]
	switch {
	case acknowledged.History == a.History.ID:
		return NoRepair
	case a.isAbandoned(acknowledged) && a.IsSource:
		return Resend // the stream may have events whose transactions were lost with the rest
	case a.isAbandoned(acknowledged):
		return SetBack
	case acknowledged.Number < saved.Number:
		return Verify
	default:
		return Relabel
	}
}

// latestHistories joins lists of ids, each id once, and keeps the last historiesKept.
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
