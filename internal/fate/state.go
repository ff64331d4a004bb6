// Package fate says what became of an event in each group. It needs the producer's database and Redis, and nothing of
// a consumer's.
//
// Of is the one rule, and does no I/O. An Observer gathers the facts for it: source.go reads Postgres, shard.go reads
// Redis, and observer.go puts the two together. Package await asks again and again.
package fate

import (
	"fmt"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/wire"
)

// A State is what one group has made of an event.
type State string

// The states.
const (
	// Waiting means that the event is in Postgres, and not in the stream.
	Waiting State = "waiting"
	Unread  State = "unread"
	// Running means that a consumer has read it, and has not finished.
	Running State = "running"
	// Retrying means that it has failed, or was a dead letter, and is to be tried again.
	Retrying  State = "retrying"
	Parked    State = "parked"
	Dead      State = "dead"
	Discarded State = "discarded"
	// Skipped means that the group is not given the event.
	Skipped State = "skipped"
	Applied State = "applied"
	// Acknowledged is all that a plain Redis client says.
	Acknowledged State = "acknowledged"
	Unknown      State = "unknown"
)

// IsOnItsWay reports whether the group has yet to finish with the event.
func (s State) IsOnItsWay() bool {
	return s == Waiting || s == Unread || s == Running || s == Retrying || s == Parked
}

// A Verdict is an event's state for a group, with what else is known.
type Verdict struct {
	Group string
	State State
	// Reason is a clause for people. It says why the state is Waiting, Skipped or Unknown, and may explain another.
	Reason string
	// IsLasting means that a state of Unknown will not pass.
	IsLasting bool
	// HeldBy is the dead letter for which a parked event waits, if any.
	HeldBy string
	// IsPaused is set only while the event is on its way.
	IsPaused bool
	// IsStopped means that the state will not change until an operator lets the stopped group go on.
	IsStopped bool
	// IsForAnother means that it is skipped because it was written for one other group.
	IsForAnother bool
	// IsReused means that the state is that of one of several events with this id.
	IsReused bool
	// IsPlain means that the group's consumers are not the kit's.
	IsPlain bool
	// Consumer and Tries are set while its entry is pending.
	Consumer string
	Tries    wire.Tries
}

// Of returns an event's state for a group. It says Applied only if the facts prove that.
func Of(f Facts) Verdict {
	verdict := judge(f)
	if verdict.IsLasting && f.Entry.IsSought {
		verdict = unknownForNow("its entry has not been found yet")
	}
	verdict.Group = f.Group
	verdict.IsPlain = f.isPlain()
	verdict.IsPaused = verdict.State.IsOnItsWay() && f.control().Paused && !verdict.IsPlain
	verdict.IsStopped = f.Reader.IsStopped && (verdict.State.IsOnItsWay() || verdict.State == Unknown)
	return verdict
}

func judge(f Facts) Verdict {
	event := f.Event
	switch {
	case event.Place == Missing:
		return unknownForGood("the outbox does not have it")
	case event.OnlyGroup != "" && event.OnlyGroup != f.Group && !f.isPlain():
		return Verdict{State: Skipped, Reason: fmt.Sprintf("it is only for group %q", event.OnlyGroup), IsForAnother: true}
	case event.Place == Delayed:
		return waiting("it is delayed until " + event.DeliverAt.Format(timeFormat))
	case f.Stream.PublishesOnly(event):
		return skipped("it goes to Pub/Sub only, which no group reads")
	case event.Place == Written:
		return f.waitingForRelay("it has yet to be sequenced")
	case f.RedisErr != nil:
		return unknownForNow("Redis does not answer: " + f.RedisErr.Error())
	case f.Entry.Mention != group.NoMention || f.Entry.ReusedMention != group.NoMention:
		return judgeMentioned(f.Entry)
	case f.Entry.Standing == Pending:
		return judgePending(f.Entry)
	}

	beginning, hasBegun := f.Stream.Beginnings[f.Group]
	switch {
	case hasBegun && !beginning.Assumed && beginning.excludes(event):
		return skipped("the group began after it")
	case event.WrittenAt.Before(f.control().Start) && !f.isPlain():
		return skipped("it was written before the group's start, " + f.control().Start.Format(timeFormat))
	case !f.IsAppended() && !f.Lane.Floor.Before(event.Position):
		return unknownForNow("Redis has lost the stream, and no relay has restored it yet")
	case !f.IsAppended():
		return f.waitingForRelay("it has yet to be sent to Redis")
	case f.Entry.Standing == NotDelivered && !f.Reader.Exists:
		return Verdict{State: Unread, Reason: "the group has not started"}
	case f.Entry.Standing == NotDelivered:
		return Verdict{State: Unread}
	default:
		return judgePassed(f)
	}
}

const timeFormat = "2006-01-02T15:04:05.999Z07:00"

func waiting(reason string) Verdict       { return Verdict{State: Waiting, Reason: reason} }
func skipped(reason string) Verdict       { return Verdict{State: Skipped, Reason: reason} }
func unknownForNow(reason string) Verdict { return Verdict{State: Unknown, Reason: reason} }

func unknownForGood(reason string) Verdict {
	return Verdict{State: Unknown, Reason: reason, IsLasting: true}
}

func (f Facts) waitingForRelay(usualReason string) Verdict {
	switch {
	case f.Lane.Hold.Cause != "":
		return waiting("the stream is held: " + f.Lane.Hold.Cause)
	case !f.RelayWorks:
		return waiting("no relay is working")
	default:
		return waiting(usualReason)
	}
}

// RevivedReason is that of a dead letter which is Retrying.
const RevivedReason = "it is a dead letter whose retry has been asked for"

// judgeMentioned goes by the group's record, which has the last word on the events that it mentions.
func judgeMentioned(entry Entry) Verdict {
	var verdict Verdict
	mention := entry.Mention
	if mention == group.NoMention {
		mention = entry.ReusedMention
		verdict.IsReused = true
		verdict.Reason = "the group has had different events with this id, and this is the state of a later one"
	}
	switch mention.Kind() {
	case group.Parked:
		verdict.State = Parked
		verdict.HeldBy = entry.HeldBy
	case group.Dead:
		verdict.State = Dead
	case group.Revived:
		verdict.State = Retrying
		verdict.Reason = RevivedReason
	case group.Discarded:
		verdict.State = Discarded
	default:
		return unknownForNow("its consumer has yet to look up what became of it")
	}
	return verdict
}

func judgePending(entry Entry) Verdict {
	verdict := Verdict{State: Running, Consumer: entry.Consumer, Tries: entry.Tries}
	if entry.Tries.Failures > 0 || entry.Tries.Strikes > 0 {
		verdict.State = Retrying
	}
	return verdict
}

// NoRecordReason is that of a state which is Unknown because the group's record is missing.
const NoRecordReason = "Redis has no record of what the group set aside, until one of its consumers restores that"

// StoppedReason is that of a state which is Unknown because the group is stopped.
const StoppedReason = "the group's database has gone back, and the group waits for an operator"

// judgePassed is for an event that no record mentions, and whose entry is behind the group or gone. It was applied if
// the group did read it, and if the record would otherwise have mentioned it.
func judgePassed(f Facts) Verdict {
	record := f.Reader.Record
	isPlain := f.isPlain()
	if f.Reader.IsStopped {
		return unknownForNow(StoppedReason)
	}
	if !isPlain && !record.IsWhole {
		return unknownForNow(NoRecordReason)
	}

	// A group can be moved past an entry. But it has read all those that it has passed since its record was opened.
	wasRead := f.Entry.Standing == Delivered && f.Entry.ID.Compare(record.From) >= 0
	beginning, hasBegun := f.Stream.Beginnings[f.Group]
	mayBeSkipped := f.Entry.IsRepeat && (!hasBegun || beginning.excludes(f.Event))
	isWitnessed := !isPlain && wasRead && !mayBeSkipped
	if !isWitnessed {
		doubt, isDoubtful := doubtOfReading(f)
		if isDoubtful {
			return doubt
		}
	}

	// A record knows only the starts that the group has had since it was opened.
	latestStart := record.LatestStart
	formerStart := f.Stream.FormerStarts[f.Group]
	if !isWitnessed && formerStart.After(latestStart) {
		latestStart = formerStart
	}

	switch {
	case isPlain:
		return Verdict{State: Acknowledged}
	case f.Event.WrittenAt.Before(latestStart):
		return unknownForGood("the group's start was once later than the event, so it may have been skipped")
	case !isWitnessed && f.Event.WrittenAt.Before(record.Since):
		return unknownForGood("the group's record in Redis does not go back so far")
	default:
		return Verdict{State: Applied}
	}
}

// doubtOfReading says why the group may never have read the event, if it may not have.
func doubtOfReading(f Facts) (_ Verdict, isDoubtful bool) {
	beginning, hasBegun := f.Stream.Beginnings[f.Group]
	isGone := f.Entry.Standing == Gone
	switch {
	case !hasBegun:
		return unknownForNow("no relay has recorded where the group began"), true
	case f.isPlain() && !isGone:
		return Verdict{}, false
	case beginning.excludes(f.Event):
		return unknownForGood("it was trimmed before Tailpost recorded where groups began"), true
	case !beginning.Doubt.Before(f.Event.Position):
		return unknownForGood("the group began at about that time, and it is not known whether before or after it"), true
	case !f.Stream.Cleaned.Before(f.Event.Position):
		// Clean-up is about to delete it. A group that has accepted a gap has not been sent such an event again.
		return unknownForGood("it is past the retention"), true
	case isGone && f.Stream.MayHaveDropped(f.Event):
		return unknownForGood("it has been trimmed, and with on-full=trim that happens whether or not it was read"), true
	case isGone && f.Shard.AnotherMayDrop:
		return unknownForNow("it has been trimmed, and another source may have dropped it unread"), true
	case !f.Shard.HasPassed(f.Reader, f.Event.Position, isGone):
		return unknownForNow("no relay has confirmed that the group read it"), true
	default:
		return Verdict{}, false
	}
}
