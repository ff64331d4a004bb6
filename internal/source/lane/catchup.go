package lane

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// Lanes leave the main path for many reasons: a takeover, a loss in Redis, a failover of Postgres, a backlog, a full
// stream, a bad key or a dead node. All come back the same way. They are checked, cleared if need be, and then read the
// log by themselves until they are level.

const (
	// maxChecked and maxCleared bound the lanes of one turn, so that the main path gets its turn too.
	maxChecked = 1000
	maxCleared = 4

	// maxNamed is the most streams that a read names. With more, it is quicker to read everything and ignore the rest.
	maxNamed = 64
	// spareRoom is how many events a read may fetch beyond those for which its lanes have room.
	spareRoom = 64
	// plentyOfRoom is more events than any read returns.
	plentyOfRoom = 1 << 30
)

// nextCatchUp returns when some lane that is behind can next go on, and zero if none can.
func (t *Table) nextCatchUp() time.Time {
	var next time.Time
	for l := range t.lagging {
		if t.waitsForOthers(l) {
			continue
		}
		if !l.retryAt.After(t.now) {
			return t.now
		}
		if next.IsZero() || l.retryAt.Before(next) {
			next = l.retryAt
		}
	}
	return next
}

// waitsForOthers reports whether the lane waits for the read that is under way, or for its stream to drain.
func (t *Table) waitsForOthers(l *lane) bool {
	if l.state != catchingUp {
		return false
	}
	if t.reading != nil {
		return true
	}
	// A stream that is leaving its keys takes no new events, so its lane has nothing to read beyond its goal.
	return l.stream.draining && !l.cursor.Before(t.goal(l))
}

// catchUp takes one step for the lanes that are off the main path.
func (t *Table) catchUp() {
	checkSome := func() {
		t.check(t.dueLanes(unchecked, maxChecked))
	}
	clearSome := func() {
		for _, l := range t.dueLanes(clearing, maxCleared) {
			t.clearSomeEntries(l)
		}
	}
	readOn := func() {
		if t.reading == nil {
			t.startRead(nil, wire.Position{})
			// This may be the last read. If the main path moved meanwhile, no lane would ever be level with a busy
			// one. So it stands still until the read returns, but at most until the next upkeep.
			t.mainPathWaits = t.reading != nil
		}
	}
	t.agenda.add(checkSome, clearSome, readOn)
}

// laggingLanes returns the lanes off the main path that are wanted, with the one that has waited longest first.
func (t *Table) laggingLanes(wanted func(*lane) bool) []*lane {
	var lanes []*lane
	for l := range t.lagging {
		if wanted(l) {
			lanes = append(lanes, l)
		}
	}
	slices.SortFunc(lanes, func(a, b *lane) int { return cmp.Compare(a.turn, b.turn) })
	return lanes
}

// dueLanes returns at most so many of the lanes that are in the state and whose time has come.
func (t *Table) dueLanes(in state, most int) []*lane {
	lanes := t.laggingLanes(func(l *lane) bool { return l.state == in && !l.retryAt.After(t.now) })
	return lanes[:min(len(lanes), most)]
}

// A Read fetches events from the log for lanes that are catching up. It runs beside the calls, so that a slow one
// cannot hold the main path up for long.
type Read struct {
	After   wire.Position
	Through wire.Position
	// Streams is nil for all streams.
	Streams []string
	// Lanes is how many lanes it is for.
	Lanes int
	// Room is the most events that are worth reading.
	Room int64
	// Failures is the most that one of its lanes has had in a row.
	Failures int
}

// A read is a Read with the lanes that it is for.
type read struct {
	Read
	lanes []*lane
	isFor map[*lane]bool
}

// serves reports whether the read has all that the lane lacks, as far as it goes. That can change while the read is
// under way: the lane may fail, or go back to before the read's start.
func (r *read) serves(l *lane) bool {
	return r.isFor[l] && l.state == catchingUp && !l.cursor.Before(r.After)
}

// startRead puts a read in the plan, if any lane needs one. If there is a previous read, which has fetched up to
// previousEnd, the new one assumes that its lanes will take all of that. So reading and appending overlap.
//
// One read serves every lane that it reaches. Starting from the oldest cursor gathers all lanes as it goes. Starting
// from the newest, every other time, keeps a long refill from holding up a lane that has only just fallen behind.
func (t *Table) startRead(previous *read, previousEnd wire.Position) {
	var lanes []*lane
	var cursors []wire.Position
	isCatchingUp := func(l *lane) bool { return l.state == catchingUp }
	for _, l := range t.laggingLanes(isCatchingUp) {
		cursor := l.cursor
		if previous != nil && previous.serves(l) {
			cursor = wire.Later(cursor, previousEnd)
		}
		t.rejoinIfCaughtUp(l)
		if l.state == catchingUp && cursor.Before(t.goal(l)) {
			lanes = append(lanes, l)
			cursors = append(cursors, cursor)
		}
	}
	if len(lanes) == 0 {
		return
	}

	t.readFromOldest = !t.readFromOldest
	after := slices.MaxFunc(cursors, wire.Position.Compare)
	if t.readFromOldest {
		after = slices.MinFunc(cursors, wire.Position.Compare)
	}
	var reached []*lane
	for i, l := range lanes {
		if !cursors[i].Before(after) {
			reached = append(reached, l)
		}
	}
	t.reading = t.newRead(after, reached)
	t.plan.Read = &t.reading.Read
}

func (t *Table) newRead(after wire.Position, lanes []*lane) *read {
	r := &read{
		Read:  Read{After: after, Through: t.cursor, Lanes: len(lanes), Room: spareRoom},
		lanes: lanes,
		isFor: make(map[*lane]bool, len(lanes)),
	}
	streams := map[string]bool{}
	for _, l := range lanes {
		r.isFor[l] = true
		streams[l.Stream] = true
		r.Failures = max(r.Failures, l.failures)
		// A read returns the events of all of a stream's shards, of which this lane gets its share.
		r.Room += min(l.room, plentyOfRoom) * int64(l.Shards)
		if t.limit(l).Drop {
			r.Room += plentyOfRoom // It makes room by dropping its oldest entries.
		}
	}
	if len(streams) <= maxNamed {
		r.Streams = slices.Sorted(maps.Keys(streams))
	}
	return r
}

// deliverRead appends what a read has fetched. A read that has failed holds only the lanes that it was for.
func (t *Table) deliverRead(done ReadDone) {
	r := t.reading
	t.reading = nil
	t.mainPathWaits = false
	if done.Err != nil {
		for _, l := range r.lanes {
			if r.serves(l) {
				t.holdForPostgresError(l, done.Err)
			}
		}
		return
	}

	chunk := done.Chunk
	if chunk.To.Before(r.Through) {
		t.startRead(r, chunk.To)
	}

	// The loads are cut at these goals, so the lanes move on no further than them. The goals themselves may move
	// meanwhile, since one lane's append can raise those of a draining stream's other lanes.
	goals := make([]wire.Position, len(r.lanes))
	for i, l := range r.lanes {
		goals[i] = t.goal(l)
	}
	appendChunk := func() {
		t.appendLoads(t.shareOut(chunk, r.serves))
	}
	moveOn := func() {
		for i, l := range r.lanes {
			// A lane that has not taken all that the chunk had for it has gone to the state unchecked, and is not served.
			if r.serves(l) {
				l.failures = 0
				l.reach(wire.Earlier(chunk.To, goals[i]))
				t.rejoinIfCaughtUp(l)
			}
		}
	}
	t.agenda.add(appendChunk, moveOn)
}
