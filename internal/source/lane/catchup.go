package lane

import (
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/wire"
)

// Lanes leave the main path for many reasons: a takeover, a loss in Redis, a failover of Postgres, a
// backlog, a full stream, a bad key or a dead node. All come back the same way.

// Due returns when some lane that is behind can next go on, if one can. With reading, those that wait
// only for a read do not count.
func (t *Table) Due(reading bool) (at time.Time, ok bool) {
	for l := range t.lagging {
		waits := l.state == CatchingUp && (reading || l.stream.draining && !l.cursor.Before(t.goal(l)))
		if !waits && (!ok || l.retryAt.Before(at)) {
			at, ok = l.retryAt, true
		}
	}
	return at, ok
}

// In returns some of the lanes that are in the state, and whose time has come.
func (t *Table) In(state State, most int) (lanes []*Lane) {
	for l := range t.lagging {
		if l.state == state && !l.retryAt.After(t.Now) {
			if lanes = append(lanes, l); len(lanes) == most {
				break
			}
		}
	}
	return lanes
}

// A Read fetches events for lanes that are CatchingUp. Other things may happen while it is under way.
type Read struct {
	After, Through wire.Position
	// Streams is nil for all.
	Streams []string
	// Room is the most events that are worth reading.
	Room int64
	// Failures is the most that one of the lanes has had in a row.
	Failures int

	lanes map[*Lane]bool
	// goals are where the loads were cut. One lane's append can raise those of a draining stream's others.
	goals map[*Lane]wire.Position
}

// Width is how many lanes it is for.
func (r *Read) Width() int { return len(r.lanes) }

// takes reports whether the read has all that the lane lacks, as far as it goes.
func (r *Read) takes(l *Lane) bool {
	return r.lanes[l] && l.state == CatchingUp && !l.cursor.Before(r.After)
}

// Past this many streams, it is quicker to read everything and ignore the rest.
const maxNamed = 64

// NextRead returns nil if no lane needs one. If last is not nil, it goes by the hope that the lanes
// will take all that it has read, up to end, so that reading and appending overlap.
//
// One read serves every lane that it reaches. Starting from the oldest gathers them all as it goes;
// starting from the newest, every other turn, keeps a long refill from holding up a lane that has only
// just fallen behind.
func (t *Table) NextRead(last *Read, end wire.Position) *Read {
	cursors := map[*Lane]wire.Position{}
	for l := range t.lagging {
		at := l.cursor
		if last != nil && last.takes(l) {
			at = wire.Later(at, end)
		}
		if t.rejoin(l); l.state == CatchingUp && at.Before(t.goal(l)) {
			cursors[l] = at
		}
	}
	if len(cursors) == 0 {
		return nil
	}
	all := slices.Collect(maps.Values(cursors))
	r := &Read{After: slices.MaxFunc(all, wire.Position.Compare), Through: t.cursor, Room: 64, lanes: map[*Lane]bool{}}
	if t.oldestNext = !t.oldestNext; t.oldestNext {
		r.After = slices.MinFunc(all, wire.Position.Compare)
	}
	names := map[string]bool{}
	for l, at := range cursors {
		if !at.Before(r.After) {
			const plenty = 1 << 30
			r.lanes[l], names[l.Stream], r.Failures = true, true, max(r.Failures, l.failures)
			if r.Room += min(l.room, plenty) * int64(l.Shards); t.limit(l).Drop {
				r.Room += plenty
			}
		}
	}
	if len(names) <= maxNamed {
		r.Streams = slices.Sorted(maps.Keys(names))
	}
	return r
}

// ReadLoads shares out what a read has fetched. Follow it with Appended for each load, and then Took.
func (t *Table) ReadLoads(r *Read, chunk batchlog.Chunk) []Load {
	r.goals = make(map[*Lane]wire.Position, len(r.lanes))
	for l := range r.lanes {
		r.goals[l] = t.goal(l)
	}
	return t.loads(chunk, r.takes)
}

// Took moves the lanes on that have taken all that the chunk had for them, and so are still CatchingUp.
func (t *Table) Took(r *Read, chunk batchlog.Chunk) {
	for l := range r.lanes {
		if r.takes(l) {
			l.failures = 0
			l.reach(wire.Earlier(chunk.To, r.goals[l]))
			t.rejoin(l)
		}
	}
}

// ReadFailed holds only the lanes that the read was for.
func (t *Table) ReadFailed(r *Read, err error) {
	for l := range r.lanes {
		if r.takes(l) {
			t.Unreadable(l, err)
		}
	}
}
