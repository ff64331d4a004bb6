package replica

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

const (
	reportPeriod = time.Second
	starting     = "it is starting"
)

// health is whether the replica can work, and its telling of that.
type health struct {
	// aside says why it leaves the shards to replicas that may fare better, if it does.
	aside      string
	asideSince time.Time
	// failingSince is zero unless its last job found one of the kit's servers out.
	failingSince time.Time

	publishing bool
	publishAt  time.Time

	applying, reporting *pause.Outage
}

func (h *health) failed(now time.Time, err error) {
	h.applying.Failed(err)
	h.failingSince = cmp.Or(h.failingSince, now)
}

func (h *health) succeeded() {
	h.applying.Over()
	h.failingSince = time.Time{}
}

// observe tells an outage of a try, and returns how long to wait before the next.
func (l *loop) observe(outage *pause.Outage, err error) time.Duration {
	switch {
	case err == nil:
		outage.Over()
		return 0
	case l.running.Err() != nil:
		return heartbeat
	}
	return outage.Failed(err)
}

func (l *loop) checkHealth() {
	if !l.stopping {
		l.standAside()
		for _, st := range l.streams {
			l.checkStore(st)
			l.logCondition(st)
		}
	}
	trouble := l.findTrouble()
	if last := l.trouble.Load(); last == nil || *last != trouble {
		l.trouble.Store(new(trouble))
	}
	if h := &l.health; !l.stopping && !h.publishing && trouble != starting && l.due(h.publishAt) {
		l.publish(trouble)
	}
}

// standAside lasts until the store has answered for each stream. So does the start, since the store
// may know of a pause that Redis has lost.
func (l *loop) standAside() {
	h, reason := &l.health, ""
	if n := l.guard.Abandoned(); n >= l.MaxAbandoned {
		reason = fmt.Sprintf("%d abandoned handlers are still running: restart it, and have its handler return when its context ends", n)
	} else if h.aside == "" && !h.failingSince.IsZero() && l.due(h.failingSince.Add(l.StandAsideAfter)) {
		reason = h.applying.String()
	}
	switch {
	case reason != "" && h.aside == "":
		l.Log.Warn("this replica cannot work, so its shards are given up", "reason", reason)
		h.aside, h.asideSince = reason, l.now
	case reason == "" && h.aside != "" && !slices.ContainsFunc(l.streams, func(st *stream) bool { return !st.check.answered.After(h.asideSince) }):
		h.aside, h.failingSince = "", time.Time{}
	}
}

func (l *loop) findTrouble() string {
	if l.stopping {
		return "it is stopping"
	}
	for _, st := range l.streams {
		if trouble := cmp.Or(st.checking.String(), st.taking.String()); trouble != "" {
			return trouble
		}
	}
	if h := &l.health; h.aside == "" && !h.failingSince.IsZero() {
		return h.applying.String()
	}
	trouble := cmp.Or(l.health.aside, l.sharing.outage.String())
	switch {
	case trouble == "" && l.streams[0].roster.Shards == 0:
		return starting
	case trouble == "" && len(l.tenures) > 0:
		return l.reading.outage.String()
	}
	return trouble
}

func (l *loop) logCondition(st *stream) {
	was, is, log := st.condition, l.scheduler.Condition(st.index), st.Telemetry.Log
	st.condition = is
	switch {
	case was.Unavailable.IsZero() && !is.Unavailable.IsZero():
		log.Warn("a service that the handler needs is unavailable; probing with one event at a time", "error", is.Error)
	case !was.Unavailable.IsZero() && is.Unavailable.IsZero():
		log.Info("the service is available again", "after", l.now.Sub(was.Unavailable).Round(time.Millisecond))
	}
	if is.ParkingFull && !was.ParkingFull {
		log.Error("the group has parked all that it may, and reads no more: see `tailpost parked list`", "events", l.ParkedEvents, "bytes", l.ParkedBytes)
	}
}

func (l *loop) publish(trouble string) {
	l.health.publishing = true
	reports := make([]group.Report, len(l.streams))
	for i, st := range l.streams {
		reports[i] = group.Report{
			Name: l.Name, Version: schema.Latest, Database: st.check.census.Database, Trouble: wire.MakeStorable(trouble, 500),
			Unavailable: st.condition.Unavailable, Error: wire.MakeStorable(st.condition.Error, 500), ParkingFull: st.condition.ParkingFull,
		}
	}
	l.start(func() result { return published{l.member.Publish(l.talking, reports)} })
}

type published struct{ err error }

func (r published) arrive(l *loop) {
	l.health.publishing, l.health.publishAt = false, l.now.Add(reportPeriod)
	if !l.sharing.outage.Ongoing() { // which says it all
		l.observe(l.health.reporting, r.err)
	}
}
