package replica

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
)

// A job is one that is in a handler.
type job struct {
	sessions []*group.Session
	cancel   context.CancelFunc
}

func (l *loop) carryOut(plan schedule.Plan) {
	for _, ack := range plan.Acks {
		l.acknowledge(l.bySource[ack.Ownership], ack.Entry)
	}
	for _, source := range plan.Drained {
		l.bySource[source].state = drained
	}
	for _, next := range plan.Jobs {
		l.startJob(next)
	}
	for _, load := range plan.Loads {
		st := l.streams[load.Stream]
		share := l.shareOf(st)
		l.start(func() result {
			events, err := st.Load(l.running, load, share)
			return loaded{st, events, err}
		})
	}
	if plan.Permits > 0 {
		l.start(func() result {
			stretch := time.Duration(float64(plan.Permits) / l.Rate * float64(time.Second))
			wait, err := group.Reserve(l.running, l.Redis, l.Streams[0].Name, l.Group, stretch)
			return reserved{plan.Permits, wait, err}
		})
	}
	l.due(plan.Wake)
}

func (l *loop) startJob(next schedule.Job) {
	st, sessions := l.streams[next.Stream], make([]*group.Session, len(next.Events))
	for i, e := range next.Events {
		sessions[i] = l.bySource[e.Ownership].session
	}
	ctx := l.talking
	if next.Action == schedule.Handle {
		j := &job{sessions: sessions}
		ctx, j.cancel = context.WithCancel(ctx)
		l.jobs[next.ID] = j
	}
	l.start(func() result { return ended{st, next.ID, st.Run(ctx, execute.Job{Job: next, Sessions: sessions})} })
}

type ended struct {
	stream *stream
	job    int
	execute.Result
}

func (r ended) arrive(l *loop) {
	if j := l.jobs[r.job]; j != nil {
		j.cancel()
		delete(l.jobs, r.job)
	}
	if r.Lost != nil {
		l.lose(l.tenures[slices.IndexFunc(l.tenures, func(t *tenure) bool { return t.session == r.Lost })])
	}
	if i := slices.IndexFunc(r.Outcomes, func(o schedule.Outcome) bool { return o.Kind == schedule.Outage }); i >= 0 {
		l.health.failed(l.now, errors.New(r.Outcomes[i].Error))
	} else if slices.ContainsFunc(r.Outcomes, func(o schedule.Outcome) bool { return o.Kind.Finishes() || o.Kind == schedule.Unavailable }) {
		l.health.succeeded()
	}
	r.stream.look = r.stream.look || slices.ContainsFunc(r.Outcomes, func(o schedule.Outcome) bool { return worthLooking(o.Kind) })
	l.tell(schedule.Ended{Job: r.job, Outcomes: r.Outcomes})
}

func worthLooking(k schedule.Kind) bool { return k == schedule.Duplicate || k == schedule.Waits }

// shareOf is this replica's part of the parked keys and the letters: that of its shards or, where
// all replicas read all shards, that of its rank.
func (l *loop) shareOf(st *stream) store.Share {
	share := store.Share{Parts: st.roster.Shards, Owned: map[int]store.Owner{}}
	for _, t := range l.tenures {
		if t.stream != st || t.state != open {
			continue
		}
		owner := store.Owner{Ownership: t.source, Since: t.since}
		if st.Unordered {
			return store.Share{Parts: st.roster.Members, Owned: map[int]store.Owner{st.roster.Rank: owner}}
		}
		share.Owned[t.session.Index] = owner
	}
	return share
}

type loaded struct {
	stream *stream
	events []schedule.Event
	err    error
}

func (r loaded) arrive(l *loop) {
	l.observe(r.stream.loading, r.err)
	l.tell(schedule.Loaded{Stream: r.stream.index, Events: r.events})
}

type reserved struct {
	events int
	wait   time.Duration
	err    error
}

func (r reserved) arrive(l *loop) {
	if retry := l.observe(l.pacing, r.err); r.err != nil {
		r.events, r.wait = 0, retry
	}
	l.tell(schedule.Permitted{Events: r.events, From: l.now.Add(r.wait)})
}
