package relay

import (
	"time"

	"github.com/tailpost/tailpost/internal/catalog"
	"github.com/tailpost/tailpost/internal/pause"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A stream is a name that producers write to.
type stream struct {
	name string
	// lanes has one for each shard, or a single one without a key.
	lanes []*lane
	// draining means that the stream is leaving its keys, and takes no new events.
	draining bool
	// owed is how far it must get before it may only publish: earlier events were not published.
	owed wire.Position
}

// keys is how many Redis keys the stream is written to now.
func (s *stream) keys() int { return s.lanes[0].Shards }

// cut is the furthest that any lane has got, or has to. A draining stream's lanes all stop there.
func (s *stream) cut() wire.Position {
	p := s.owed
	for _, l := range s.lanes {
		p = wire.Later(p, l.cursor)
	}
	return p
}

// A lane is on the main path or, when Behind, reads the log from its own cursor.
type lane struct {
	catalog.Lane
	saved  catalog.Lane
	stream *stream
	key    string

	// at is where the marker is believed to be, and marker is its text.
	at     wire.Position
	marker wire.Marker
	// verified means that Redis has confirmed the marker, and has the groups, since the last
	// surprise. Invariant: nothing is appended to a lane that is not verified.
	verified bool
	// cursor is a position up to which Redis has all of the lane's events. On the main path the
	// term's cursor is one too.
	cursor wire.Position
	// The lane has no event after Head and up to quietUntil, so a refill can skip that stretch.
	quietUntil wire.Position

	room    int64 // for entries, when Redis last said
	wanted  int64 // events that did not fit
	slowest string

	failures  int
	retryAt   time.Time
	stranger  wire.Marker // one that is not of this log, until it has been replaced
	strangers []time.Time // when such markers were found

	lostAt time.Time
	// ceiling stands in for max-len for a while after Redis has kept evicting the key.
	ceiling int64
}

// addLane takes a lane into the term. One with a key starts off the main path, until it is verified.
func (t *term) addLane(row catalog.Lane) *lane {
	s := t.streams[row.Stream]
	if s == nil {
		s = &stream{name: row.Stream}
		t.streams[s.name] = s
	}
	l := &lane{Lane: row, stream: s, key: row.Key()}
	s.lanes = append(s.lanes, l)
	if l.Shards == 0 {
		return l
	}
	t.lanes[l.key] = l
	if !l.Behind {
		l.quietUntil = t.cursor
	}
	l.Behind, t.lagging[l] = true, true
	l.resumeAt(l.Head)
	return l
}

// resumeAt puts the marker and the cursor at p.
func (l *lane) resumeAt(p wire.Position) {
	l.cursor = wire.Position{}
	l.appended(p)
}

// appended notes that the marker has moved to p.
func (l *lane) appended(p wire.Position) {
	l.at, l.marker, l.Head = p, p.Marker(l.Era()), wire.Later(l.Head, p)
	l.reach(p)
}

// reach notes that Redis has all of the lane's events up to p.
func (l *lane) reach(p wire.Position) {
	if l.cursor = wire.Later(l.cursor, p); !l.cursor.Before(l.Head) {
		l.cursor = wire.Later(l.cursor, l.quietUntil)
	}
}

// leaveMainPath makes the lane keep its own place from here on.
func (t *term) leaveMainPath(l *lane) {
	if !l.Behind {
		l.reach(t.cursor)
		l.quietUntil = l.cursor
		l.Behind, t.lagging[l] = true, true
	}
}

// doubt is the answer to any surprise: the lane's marker is checked before it goes on.
func (t *term) doubt(l *lane) {
	t.leaveMainPath(l)
	l.verified = false
}

// rejoin puts the lane back on the main path if it is level with it.
func (t *term) rejoin(l *lane) {
	if l.Behind && l.verified && !l.stream.draining && !l.cursor.Before(t.cursor) {
		if !l.cursor.Before(l.Head) {
			l.Head = l.at // a replay across a change of shards may end before the position at which they began
		}
		l.Behind, l.wanted = false, 0
		delete(t.lagging, l)
		t.release(l)
	}
}

// goal is how far a lane that is behind may read. Never past the main path, whose anchor alone
// shows that Postgres has not gone back.
func (t *term) goal(l *lane) wire.Position {
	if l.stream.draining {
		return wire.Earlier(l.stream.cut(), t.cursor)
	}
	return t.cursor
}

// postpone has the lane checked again, later each time.
func (t *term) postpone(l *lane) {
	t.doubt(l)
	l.failures++
	l.retryAt = time.Now().Add(pause.Backoff(l.failures))
}

func (t *term) limit(l *lane) window.Limit {
	settings := t.settings.Of(l.Stream)
	if l.capped() {
		settings.MaxLen = min(settings.MaxLen, l.ceiling)
	}
	return window.Limit{MaxLen: settings.MaxLen, Drop: settings.Drops()}
}
