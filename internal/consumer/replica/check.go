package replica

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/wire"
)

// A check is the periodic visit to a stream's store: it keeps the control there, and takes the census.
type check struct {
	running bool
	next    time.Time
	// answered is when the last check began that reached the store.
	answered time.Time
	// revision is that of the control in the store.
	revision int64
	census   group.Census
	// sharedWait is the end of the last wait of which it has told the other replicas.
	sharedWait time.Time
}

// obey keeps the latest control that it has seen, so that one's absence never means resume.
func (l *loop) obey(st *stream, control wire.Control) {
	if control.Revision <= st.control.Revision {
		return
	}
	if control.Paused && !st.control.Paused {
		st.Telemetry.Log.Info("the group is paused: `tailpost group resume` lets it go on")
	} else if !control.Paused && st.control.Paused {
		st.Telemetry.Log.Info("the group is resumed")
	}
	st.control = control
	l.tell(schedule.Paused{Stream: st.index, Paused: control.Paused})
}

func (l *loop) checkStore(st *stream) {
	unsaved := st.control.Revision > st.check.revision && !st.checking.Ongoing()
	ownWait := l.scheduler.Condition(st.index).WaitUntil
	unshared := ownWait.After(st.check.sharedWait)
	if st.check.running || !unsaved && !unshared && !l.due(st.check.next) {
		return
	}
	st.check.running = true
	st.check.sharedWait = ownWait
	r := checked{stream: st, began: l.now, control: st.control}
	l.start(func() result {
		r.wait = l.shareWait(st, ownWait)
		if r.control, r.err = st.Store.Control(l.running, r.control); r.err != nil {
			return r
		}
		r.answered = true
		counting := time.Now()
		r.census, r.err = st.Store.Census(l.running)
		r.cost = time.Since(counting)
		return r
	})
}

// shareWait returns the end of the longest wait that any replica has been asked for, or zero if Redis does not say.
func (l *loop) shareWait(st *stream, own time.Time) time.Time {
	ctx, cancel := context.WithTimeout(l.running, time.Second)
	defer cancel()
	left, err := group.ShareWait(ctx, l.Redis, group.Name{Stream: st.Stream, Group: l.Group}, time.Until(own))
	if err != nil || left == 0 {
		return time.Time{} // after an error, the member's report fails too, and says so
	}
	return time.Now().Add(left)
}

type checked struct {
	stream   *stream
	began    time.Time
	answered bool
	control  wire.Control
	census   group.Census
	cost     time.Duration
	wait     time.Time
	err      error
}

func (r checked) arrive(l *loop) {
	st, c := r.stream, &r.stream.check
	l.observe(st.checking, r.err)
	// The group as a whole spends at most a twentieth of a connection on counting.
	c.running, c.next = false, l.now.Add(min(max(20*r.cost*time.Duration(st.roster.Members), reportPeriod), time.Minute))
	if !r.wait.IsZero() {
		l.tell(schedule.Told{Stream: st.index, Until: r.wait})
	}
	if r.answered {
		c.answered, c.revision = r.began, r.control.Revision
		l.obey(st, r.control)
	}
	if r.err != nil {
		return
	}
	c.census = r.census
	l.tell(schedule.Counted{Stream: st.index, Events: r.census.Parked, Bytes: r.census.ParkedBytes})
	l.start(func() result {
		_ = group.PublishCensus(l.running, l.Redis, st.Stream, l.Group, r.census) // the member's report fails too, and says so
		return nothing{}
	})
}

type nothing struct{}

func (nothing) arrive(*loop) {}
