package lane

import (
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// Check says how Redis is to check and trim a lane. It goes by the saved groups and floor: Redis must
// not be told what a crash could take back.
func (t *Table) Check(l *Lane) window.Tend {
	order := window.Tend{
		Key: l.key, Marker: l.marker, Groups: l.saved.Groups, Keep: t.Settings.Of(l.Stream).Keep, Limit: t.limit(l),
		Since: l.saved.Floor.Time(), Controls: t.controls[l.Stream], Appended: l.appended, Cleared: l.cleared,
	}
	l.appended, l.cleared = 0, false // if the reply is lost, these are the safe side
	if l.Behind {
		order.Wanted = min(max(l.wanted, 1), order.Limit.MaxLen)
	}
	if l.stream.draining || t.Memory.NearlyFull || t.Now.Sub(t.refusedAt) < 10*time.Second {
		order.Keep = 0
	}
	if l.stream.draining && order.Limit.Drop && len(l.Groups) == 0 {
		order.Wanted = order.Limit.MaxLen
	}
	// An idle lane must not keep its stream's consumers from ever forgetting an id.
	if !l.saved.Behind && !l.saved.Floor.Before(l.saved.Head) {
		order.Since = t.checkpoint.Time()
	}
	if t.Retained.Before(order.Since) {
		order.Since = t.Retained
	}
	order.Since = order.Since.Truncate(time.Hour)
	return order
}

// A Sighting is a marker in Redis that is not the one its lane expected.
type Sighting struct {
	Lane   *Lane
	Marker wire.Marker
}

// Batch is the one whose token would show the marker to be of this log, if there is such a batch.
func (s Sighting) Batch() (int64, bool) {
	p, ok := s.Marker.Position(s.Lane.Era())
	return p.Batch, ok
}

// Checked takes in what Redis has found. A surprise has to go to Resume.
func (t *Table) Checked(l *Lane, found window.Tended) (surprise bool) {
	if found.Err != nil {
		t.Failed(l, found.Err)
		return false
	}
	if found.Marker != l.marker {
		t.enter(l, Unchecked)
		return true
	}
	if !found.Again.Empty() {
		if found.Again.Through != l.again.Through {
			l.losses.removed(t.Now, t.RemovalRest)
			t.tell(News{Kind: Removed, Key: l.key})
		}
		l.again, l.retryAt = found.Again, time.Time{}
		t.enter(l, Clearing)
		return false
	}

	l.again = window.Stretch{}
	l.length = found.Length
	l.room = max(t.limit(l).MaxLen-found.Length, 0)
	l.slowest = found.Slowest
	// A group whose name Postgres cannot store is waited for like any other, but not restored.
	l.Groups = slices.DeleteFunc(found.Groups, func(name string) bool { return !wire.Storable(name) })
	slices.Sort(l.Groups)
	if floor, ok := found.Floor.Position(l.Era()); ok {
		l.Floor = wire.Later(l.Floor, floor)
	}
	if found.WentBack != "" {
		t.tell(News{Kind: WentBack, Key: l.key, Detail: found.WentBack})
	}
	if l.state != Level {
		t.goOn(l)
	}
	return false
}

// goOn decides what a lane does whose marker has been confirmed.
func (t *Table) goOn(l *Lane) {
	l.retryAt = time.Time{}
	switch limit := t.limit(l); {
	case t.Now.Before(l.losses.restUntil) && !limit.Drop:
		t.holdRemoved(l)
	case l.cursor.Before(t.goal(l)) && l.room == 0 && !limit.Drop:
		t.postpone(l)
		t.holdFull(l, limit.MaxLen)
	default:
		t.enter(l, CatchingUp)
		t.rejoin(l)
	}
}

// A Resumption is where a lane goes on from.
type Resumption uint8

// The resumptions.
const (
	// FromMarker has been done: the lane only needs checking again.
	FromMarker Resumption = iota
	// FromFloor needs the floor saved, then the marker set to it, then Restart.
	FromFloor
	NotNow
)

// Resume picks where a lane goes on from: its marker, if that is a position of this log at or above
// the floor, and otherwise the floor. token is the one that the log has for the marker's batch.
func (t *Table) Resume(s Sighting, token uuid.NullUUID) Resumption {
	l := s.Lane
	p, wellFormed := s.Marker.Position(l.Era())
	// The head and the floor stay valid after their batches have been pruned.
	ours := wellFormed && (p == l.Head || p == l.Floor || token.Valid && token.UUID == p.Token)
	// Older markers do not, but a copy of the database would have written a recent one.
	pruned := !token.Valid && p.Before(l.Floor) && !p.Time().After(l.Floor.Time())
	switch {
	case wellFormed && !ours && !pruned && l.losses.suspectClone(s.Marker, t.Now):
		t.halt(l)
		return NotNow
	case !ours || p.Before(l.Floor):
		return FromFloor
	case t.Known().Before(p):
		t.postpone(l) // another relay got further; believe it once the main path is there
		return NotNow
	}
	t.Restart(l, p)
	return FromMarker
}

// Restart notes that the marker is at the position.
func (t *Table) Restart(l *Lane, from wire.Position) {
	if from.Before(l.at) {
		t.tell(News{Kind: Refilling, Key: l.key})
		l.losses.lost(t.Now, t.Memory.Evicting, l.length)
	}
	l.losses.stranger = ""
	l.resumeAt(from)
}

// Unsettled notes that a lane's marker has moved yet again, while it was resumed.
func (t *Table) Unsettled(l *Lane) { t.postpone(l) }

// Again is what a Clearing lane has yet to look through.
func (l *Lane) Again() window.Stretch { return l.again }

// Cleared notes a step of Clearing.
func (t *Table) Cleared(l *Lane, rest window.Stretch) {
	if l.again, l.cleared = rest, rest.Empty(); l.cleared {
		t.enter(l, Unchecked)
	}
}
