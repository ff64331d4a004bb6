package lane

import (
	"fmt"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A lane is held when its events wait in Postgres for a reason that an operator should know. Each cause says what is
// wrong, and what frees the stream.

// restingCheck is how often a lane is checked while it rests after removals.
const restingCheck = time.Second

// hold records why a lane's events wait. It does not change the lane's state.
func (t *Table) hold(l *lane, reason wire.Hold) {
	if l.Hold.Kind != reason.Kind {
		t.tell(News{Kind: Held, Key: l.key, Hold: reason})
	}
	l.Hold = reason
}

// release records that the lane's events no longer wait.
func (t *Table) release(l *lane) {
	if l.Hold.Kind != "" {
		t.tell(News{Kind: Flowing, Key: l.key})
	}
	l.Hold = wire.Hold{}
}

// isOutOfMemory looks through the whole text, because Redis 6.2 buries a script's error in other words.
func isOutOfMemory(err error) bool {
	return strings.Contains(err.Error(), "OOM command not allowed")
}

// holdForRedisError holds a lane for which Redis has returned an error, and has it try again later.
func (t *Table) holdForRedisError(l *lane, err error) {
	// A lane without a key needs no timer, since every tick tries to give its stream keys.
	if l.hasKey() {
		t.postpone(l)
	}

	switch {
	case isOutOfMemory(err):
		t.outOfMemoryAt = t.now
		cause := "Redis is at maxmemory. Memory is freed as groups acknowledge entries. " +
			"To make room now, raise maxmemory, or drop a group that is no longer read" + whoIsSlowest(l)
		t.hold(l, wire.Hold{Kind: wire.HoldNoMemory, Cause: cause})
	case strings.Contains(err.Error(), "WRONGTYPE"):
		cause := fmt.Sprintf("the Redis key %q holds something other than a stream. Rename or delete that key", l.key)
		t.hold(l, wire.Hold{Kind: wire.HoldBadKey, Cause: cause})
	default:
		cause := fmt.Sprintf("Redis did not take the events (%q). The relay keeps trying", err)
		t.hold(l, wire.Hold{Kind: wire.HoldRefused, Cause: cause})
	}
}

// holdForPostgresError holds a lane whose read has failed, and has it try again later.
func (t *Table) holdForPostgresError(l *lane, err error) {
	t.postpone(l)
	cause := fmt.Sprintf("Postgres did not return its events (%q). The relay keeps trying", err)
	t.hold(l, wire.Hold{Kind: wire.HoldUnread, Cause: cause})
}

// holdForLargeEvent gives a more exact cause when Redis has no memory for a single event, however much is trimmed.
func (t *Table) holdForLargeEvent(l *lane, bytes int) {
	const mebibyte = 1 << 20
	neededMiB := 4*bytes/mebibyte + 1
	cause := fmt.Sprintf("Redis has no memory for the next event, of %d bytes, although the stream is empty. "+
		"Raise maxmemory to at least %d MiB above what Redis uses", bytes, neededMiB)
	t.hold(l, wire.Hold{Kind: wire.HoldNoMemory, Cause: cause})
}

// holdAsFull holds a lane that has no room, and has it try again later.
func (t *Table) holdAsFull(l *lane, maxLen int64) {
	t.postpone(l)
	if l.losses.hasCeiling(t.now) {
		cause := fmt.Sprintf("Redis keeps evicting the stream, so it gets %d entries at a time. "+
			"Set maxmemory-policy noeviction, or raise maxmemory%s", maxLen, whoIsSlowest(l))
		t.hold(l, wire.Hold{Kind: wire.HoldNoMemory, Cause: cause})
		return
	}
	cause := fmt.Sprintf("the stream is at its max-len of %d, and %s", maxLen, whoMustRead(l.slowestGroup))
	t.hold(l, wire.Hold{Kind: wire.HoldFull, Cause: cause})
}

// holdForRemovals has a lane rest before its next refill. It is still checked meanwhile, so that it is trimmed and a
// change of its settings is seen.
func (t *Table) holdForRemovals(l *lane) {
	t.enter(l, unchecked)
	l.retryAt = t.now.Add(min(restingCheck, t.timings.RemovalRest.First))
	cause := fmt.Sprintf("another program keeps removing entries that a group has yet to acknowledge, "+
		"so the next refill waits until %s. "+
		"Stop its XTRIM, XDEL or XADD MAXLEN on %q, and have any XACKDEL or XDELEX say ACKED. "+
		"If the entries may be lost, you can instead run `%s`",
		l.losses.restUntil.UTC().Format(time.RFC3339), l.key, t.shellLine("tailpost stream set --on-full trim", l.Stream))
	t.hold(l, wire.Hold{Kind: wire.HoldRemoved, Cause: cause})
}

// holdForTakenKey holds a stream that wants the key of another stream's lane.
func (t *Table) holdForTakenKey(place, owner *lane) {
	cause := fmt.Sprintf("the Redis key %q belongs to the stream %q. Give one of the two streams another shard count",
		owner.key, owner.Stream)
	t.hold(place, wire.Hold{Kind: wire.HoldBadKey, Cause: cause})
}

// haltAsCloned stops a lane that two databases would otherwise refill in turns for ever.
func (t *Table) haltAsCloned(l *lane) {
	t.enter(l, halted)
	cause := "another database with the same source id writes this stream, so one is a copy of the other. " +
		"Run `tailpost source renew` against the copy; if this is the original, then restart its relay"
	t.hold(l, wire.Hold{Kind: wire.HoldCloned, Cause: cause})
}

// mustDrain is the reason of a stream that waits for a group before it changes its keys. An empty group means that
// the stream has none.
func mustDrain(group string, keysWanted int) wire.Hold {
	target := fmt.Sprintf("%d shard(s)", keysWanted)
	if keysWanted == 0 {
		target = "Pub/Sub alone"
	}
	cause := fmt.Sprintf("the stream must drain before it changes to %s, and %s", target, whoMustRead(group))
	return wire.Hold{Kind: wire.HoldResharding, Cause: cause}
}

// sourcesDisagree is the reason of a stream whose old keys another database still writes.
func sourcesDisagree(otherSource string, theirShards, ourShards int) wire.Hold {
	cause := fmt.Sprintf("this database asks for %d shard(s), but the database with source id %s writes %d. "+
		"Set the same --shards on both. If that database is gone, run `tailpost source retire %s`",
		ourShards, otherSource, theirShards, otherSource)
	return wire.Hold{Kind: wire.HoldDisagreed, Cause: cause}
}

func whoIsSlowest(l *lane) string {
	if l.slowestGroup == "" {
		return ""
	}
	return fmt.Sprintf(" (group %q is furthest behind)", l.slowestGroup)
}

// whoMustRead says who has yet to acknowledge a stream's entries. What frees the stream depends on which groups are
// paused and which have consumers, and only status knows that.
func whoMustRead(group string) string {
	const seeStatus = "`tailpost status` says what to do"
	if group == "" {
		return "no group reads it. " + seeStatus
	}
	return fmt.Sprintf("group %q has entries to acknowledge. %s", group, seeStatus)
}
