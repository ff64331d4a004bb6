package lane

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// trimHardFor is how long acknowledged entries are trimmed at once after Redis has run out of memory.
const trimHardFor = 10 * time.Second

// check has Redis check the lanes' markers, restore their groups and trim them. A lane whose marker is not the expected
// one is resumed, and then checked once more.
func (t *Table) check(lanes []*lane) {
	for some := range slices.Chunk(lanes, maxChecked) {
		t.agenda.add(func() { t.checkAndTrim(some, t.resume) })
	}
	// A new group is saved before more is appended. Otherwise a refill after a crash would go on without it.
	t.agenda.add(func() {
		if slices.ContainsFunc(lanes, hasUnsavedGroups) {
			t.save()
		}
	})
}

func hasUnsavedGroups(l *lane) bool { return !slices.Equal(l.Groups, l.saved.Groups) }

// A surprise is a marker in Redis that is not the one that its lane expected.
type surprise struct {
	lane *lane
	// marker is empty if the key has none.
	marker wire.Marker
	// requests are those of groups that need events again. Each such group has removed the marker.
	requests wire.Requests
}

// checkAndTrim checks the lanes in one round trip. If there are surprises, it passes them to surprised.
func (t *Table) checkAndTrim(lanes []*lane, surprised func([]surprise)) {
	if len(lanes) == 0 {
		return
	}
	checks := make([]wire.Check, len(lanes))
	for i, l := range lanes {
		checks[i] = t.checkOrder(l)
		// Redis hears of these once. If the call is lost, not to repeat them is the safe side.
		l.appendedSinceCheck = 0
		l.cleared = false
	}

	ask(t, CheckAndTrim{Checks: checks}, func(checked Checked) {
		var surprises []surprise
		for i, found := range checked.Outcomes {
			l := lanes[i]
			switch {
			case found.Err != nil:
				t.holdForRedisError(l, found.Err)
			case found.Marker != l.marker:
				t.enter(l, unchecked)
				surprises = append(surprises, surprise{lane: l, marker: found.Marker, requests: found.Requests})
			case !found.Again.Empty():
				t.startClearing(l, found.Again)
			default:
				t.noteChecked(l, found)
			}
		}
		if len(surprises) > 0 {
			surprised(surprises)
		}
	})
}

// checkOrder says how Redis is to check and trim a lane. It goes by the saved groups and floor, because Redis must not
// be told what a crash could take back.
func (t *Table) checkOrder(l *lane) wire.Check {
	order := wire.Check{
		Key:      l.key,
		Marker:   l.marker,
		Groups:   l.saved.Groups,
		Keep:     t.settings.Of(l.Stream).Keep,
		Limit:    t.limit(l),
		Since:    t.oldestResend(l),
		Controls: t.controls[l.Stream],
		Appended: l.appendedSinceCheck,
		Cleared:  l.cleared,

		Stream: l.Stream,
		Shard:  l.Shard,
		Shards: l.Shards,

		SparesNewGroups: !l.hasUnstorableGroup,
	}
	if l.Behind {
		order.Wanted = min(max(l.roomWanted, 1), order.Limit.MaxLen)
	}

	shortOfMemory := t.memory.NearlyFull || t.now.Sub(t.outOfMemoryAt) < trimHardFor
	if l.stream.draining || shortOfMemory {
		order.Keep = 0
	}
	if l.stream.draining && order.Limit.Drop && len(l.Groups) == 0 {
		// No group will acknowledge the entries, and they may be dropped, so the key drains by dropping them all.
		order.Wanted = order.Limit.MaxLen
	}
	return order
}

// oldestResend returns a time before which no event was sequenced that a refill or a replay could send to the lane
// again. Consumers may forget the ids of older events.
func (t *Table) oldestResend(l *lane) time.Time {
	oldest := l.saved.Floor.Time()
	isIdle := !l.saved.Behind && !l.saved.Floor.Before(l.saved.Head)
	if isIdle {
		// Its floor stands still, which must not keep its stream's consumers from ever forgetting an id.
		oldest = t.checkpoint.Time()
	}
	if t.retained.Before(oldest) {
		oldest = t.retained
	}
	return oldest.Truncate(time.Hour)
}

// noteChecked takes in a check that has confirmed the lane's marker.
func (t *Table) noteChecked(l *lane, found wire.Checked) {
	l.toClear = wire.Stretch{}
	l.length = found.Length
	l.room = max(t.limit(l).MaxLen-found.Length, 0)
	l.slowestGroup = found.Slowest

	// A group whose name Postgres cannot store is waited for like any other, but is not restored.
	l.Groups = slices.DeleteFunc(found.Groups, func(name string) bool { return !wire.Storable(name) })
	l.hasUnstorableGroup = len(l.Groups) < len(found.Groups)
	slices.Sort(l.Groups)

	if floor, ok := found.Floor.Position(l.Era()); ok {
		l.Floor = wire.Later(l.Floor, floor)
	}
	if found.WentBack != "" {
		t.tell(News{Kind: WentBack, Key: l.key, Group: found.WentBack})
	}
	if l.state != level {
		t.catchUpOrHold(l)
	}
}

// catchUpOrHold decides what a lane does that is behind, and whose marker has been confirmed.
func (t *Table) catchUpOrHold(l *lane) {
	l.retryAt = time.Time{}
	limit := t.limit(l)
	isResting := t.now.Before(l.losses.restUntil)
	needsRoom := l.cursor.Before(t.goal(l)) && l.room == 0
	switch {
	case isResting && !limit.Drop:
		t.holdForRemovals(l)
	case needsRoom && !limit.Drop:
		t.holdAsFull(l, limit.MaxLen)
	default:
		t.enter(l, catchingUp)
		t.rejoinIfCaughtUp(l)
	}
}
