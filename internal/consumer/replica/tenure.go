package replica

import (
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/wire"
)

// A tenure goes through these states in order, though it may skip some.
type state uint8

const (
	// fresh has yet to learn from its first step whether the group is paused.
	fresh state = iota
	open
	// closing starts no more events, and waits for those that have started.
	closing
	drained
	releasing
)

// A tenure is the holding of one shard.
type tenure struct {
	source  schedule.Ownership
	stream  *stream
	session *group.Session
	state   state
	// lost means that the shard may be another's, so nothing more is acknowledged.
	lost              bool
	since, leaseUntil time.Time
	// cancelAt is when the handlers of a closing tenure have had their time.
	cancelAt time.Time

	acks []wire.EntryID
	// held has a competing consumer's unacknowledged entries.
	held map[wire.EntryID]bool
	// exhausted is set, to where to wait from, while there is nothing to read.
	exhausted         string
	stepping, watched bool
	retryAt           time.Time
}

func (l *loop) hold(st *stream, session *group.Session, asked time.Time) {
	l.lastSource++
	t := &tenure{source: l.lastSource, stream: st, session: session, since: l.now, leaseUntil: asked.Add(l.ShardLease), held: map[wire.EntryID]bool{}}
	l.tenures, l.bySource[t.source] = append(l.tenures, t), t
	if session.WentBack {
		t.logWentBack()
	}
}

func (t *tenure) logWentBack() {
	t.stream.Telemetry.Log.Warn("reading again what was pending: someone dropped it, as XGROUP DELCONSUMER does", "key", t.session.Key())
}

func (l *loop) close(t *tenure) {
	switch t.state {
	case fresh:
		t.state = drained
	case open:
		t.state, t.cancelAt = closing, l.now.Add(l.ShutdownTimeout)
		l.tell(schedule.Closing{Ownership: t.source})
	case closing, drained, releasing:
	}
}

func (l *loop) lose(t *tenure) {
	l.close(t)
	t.lost, t.acks = true, nil
	l.tell(schedule.Closing{Ownership: t.source, Lost: true})
}

func (l *loop) watchTenures() {
	for _, t := range l.tenures {
		// An owner that may have been replaced would only get in its successor's way.
		if !t.lost && l.due(t.leaseUntil) {
			l.lose(t)
		}
		if t.state == closing && !t.cancelAt.IsZero() && l.due(t.cancelAt) {
			t.cancelAt = time.Time{}
			for _, j := range l.jobs {
				if slices.Contains(j.sessions, t.session) {
					j.cancel()
				}
			}
		}
	}
}

// release also lets go of a lease that was only thought to be lost, or the replica would wait for itself.
func (l *loop) release() {
	var ending released
	var partings []group.Parting
	for _, t := range l.tenures {
		if t.state != drained || t.stepping {
			continue
		}
		for _, id := range t.acks {
			delete(t.held, id)
		}
		ending, partings = append(ending, t), append(partings, group.Parting{Session: t.session, Ack: t.acks, Unhandled: t.heldIDs()})
		t.state, t.acks = releasing, nil
	}
	if len(ending) > 0 {
		l.start(func() result {
			_ = group.Release(l.talking, l.Redis, partings) // failing that, the leases expire
			return ending
		})
	}
}

func (t *tenure) heldIDs() []wire.EntryID {
	ids := make([]wire.EntryID, 0, len(t.held))
	for id := range t.held {
		ids = append(ids, id)
	}
	return ids
}

type released []*tenure

func (r released) arrive(l *loop) {
	for _, t := range r {
		delete(l.bySource, t.source)
	}
	l.tenures = slices.DeleteFunc(l.tenures, func(t *tenure) bool { return l.bySource[t.source] == nil })
	l.sharing.next = l.now // after a loss, to take the shards again at once
}
