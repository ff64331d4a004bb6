package schedule

import (
	"fmt"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A group whose database has gone back handles the lost events again. Where that could do harm outside the database,
// it first waits for an operator's word.

const (
	// repeatAlone is how much calling of outside services a group repeats without that word.
	repeatAlone = 5 * time.Second
	// returnsWithin is how close two returns have to be to show a clone.
	returnsWithin = 24 * time.Hour
)

// What a Stop tells the operator.
const (
	cloneDetail = "Two databases take turns as the group's, as a database and its clone would. " +
		"Each lacks the effects that the other has."
	underivedFormat = "The group's database has gone back. Handling about %d event(s) again would write their " +
		"own events again under new ids, which other groups would take for new events."
	uncountedDetail = "The group's database has been replaced, as in a failover, and may lack the group's last " +
		"commits. Handling those events again would write their own events again under new ids, which other groups " +
		"would take for new events."
	callsFormat = "The group's database has gone back. About %d outside call(s) would be made again."
)

// findStop returns nil if the group may go on.
func (a Accounts) findStop(lost loss) *wire.Stop {
	if a.Stop != nil && a.Stop.Reason == wire.StopClone {
		return a.Stop // one of the two copies finds nothing wrong, and must stop all the same
	}
	reason, detail := a.reasonToStop(lost)
	id := a.stopID(lost)
	if reason == "" || id == a.Lifted {
		return nil
	}
	return &wire.Stop{ID: id, Reason: reason, Detail: detail, Since: a.Now}
}

// reasonToStop returns an empty reason if there is none.
func (a Accounts) reasonToStop(lost loss) (reason wire.StopReason, detail string) {
	repeated := a.effectsToRepeat(lost)
	switch {
	case lost.isReturn && a.Now.Sub(a.ReturnedAt) < returnsWithin:
		return wire.StopClone, cloneDetail
	case repeated.Underived > 0:
		return wire.StopUnderived, fmt.Sprintf(underivedFormat, repeated.Underived)
	case repeated.CallMillis > repeatAlone.Milliseconds():
		return wire.StopCalls, fmt.Sprintf(callsFormat, repeated.Calls) + a.uncountedRemark()
	case a.mayRepeatUncountedWrites():
		return wire.StopUnderived, uncountedDetail
	default:
		return "", ""
	}
}

// mayRepeatUncountedWrites reports whether events with underivable ids may have been lost before a checkpoint could
// count them. A relay can send a handler's events as soon as it has committed, which is before the next checkpoint.
//
// A crash cannot lose such a commit, because the relay makes it durable first. A standby can lack it. Nothing then
// tells an event whose commit was lost from one that never began, so any unfinished event is reason enough.
func (a Accounts) mayRepeatUncountedWrites() bool {
	writesUnderived := sumEffects(a.Saved).Underived > 0
	// A Redis that has lost the group's checkpoints has also lost what was pending.
	mayHaveBeenBusy := a.HasPending || a.HasRetries || len(a.Acknowledged) == 0
	return a.IsReplaced && writesUnderived && mayHaveBeenBusy
}

// uncountedRemark is for a stop that has another reason, since to lift that allows these writes too.
func (a Accounts) uncountedRemark() string {
	if !a.mayRepeatUncountedWrites() {
		return ""
	}
	return " The handler may also write some events again under new ids."
}

// effectsToRepeat returns what the lost checkpoints count beyond the database's.
func (a Accounts) effectsToRepeat(lost loss) wire.OutsideEffects {
	if lost.isReturn {
		// Both databases have counted since they parted, so the difference says nothing. All of it may be missing.
		return sumEffects(lost.checkpoints)
	}
	hasOtherShardCount := func(c wire.Checkpoint) bool { return c.Shards != len(a.Saved) }
	if slices.ContainsFunc(lost.checkpoints, hasOtherShardCount) {
		// A new shard count takes over the sums of the old, so only the sums can be compared.
		return sumEffects(lost.checkpoints).Beyond(sumEffects(a.Saved))
	}

	var total wire.OutsideEffects
	for _, c := range lost.checkpoints {
		total = total.Plus(c.Outside.Beyond(a.Saved[c.Shard].Outside))
	}
	return total
}

func sumEffects(checkpoints []wire.Checkpoint) wire.OutsideEffects {
	var total wire.OutsideEffects
	for _, c := range checkpoints {
		total = total.Plus(c.Outside)
	}
	return total
}

// stopID is the same for every replica that finds this loss, and differs for any other loss. It is made of where the
// database stands, and of the history in which Redis is ahead of it, if there is one.
func (a Accounts) stopID(lost loss) string {
	var checkpointsTaken int64
	for _, c := range a.Saved {
		checkpointsTaken += c.Number
	}
	id := fmt.Sprintf("%s-%d", a.History.ID, checkpointsTaken)
	if len(lost.checkpoints) > 0 {
		id += "-" + lost.checkpoints[0].History
	}
	return id
}
