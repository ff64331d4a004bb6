package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// A replica that cannot work stands aside: it gives up its shards and leaves the group, so that replicas which may
// fare better take them. It comes back when the reason is gone and the store has answered for each stream.
//
// A new replica begins by standing aside. So it takes no shard before the store has answered, which matters because
// the store may know of a pause that Redis has lost.

// replicaReportPeriod is how often a replica tells the operator how it is doing.
const replicaReportPeriod = time.Second

const (
	troubleStarting = "it is starting"
	troubleStopping = "it is stopping"
)

type replicaHealth struct {
	// asideReason says why the replica stands aside, and is empty if it does not. asideSince is when that began.
	asideReason string
	asideSince  time.Time
	// failingSince, unless zero, is when jobs began to find the consumer's own database or Redis out.
	failingSince time.Time
	jobFailures  failureStreak
	// abandoned counts the handlers that ignored the end of their context, and are still running.
	abandoned int

	reportInFlight bool
	nextReport     time.Time
	reportFailures failureStreak
}

func (h *replicaHealth) standsAside() bool { return h.asideReason != "" }

// AbandonedCounted says how many abandoned handlers are still running.
type AbandonedCounted struct{ Handlers int }

func (in AbandonedCounted) applyToReplica(r *Replica) { r.health.abandoned = in.Handlers }

// A ReplicaReport is what a replica tells the operator.
type ReplicaReport struct {
	// Trouble says why it cannot work, if it cannot.
	Trouble string
	// Conditions has one for each stream.
	Conditions []Condition
}

// ReportEnded answers a plan's Report.
type ReportEnded struct{ Err error }

func (r *Replica) planHealth() {
	if r.stopping {
		r.next.Trouble = troubleStopping
		return
	}
	r.updateStandingAside()
	for _, st := range r.streams {
		r.updateCondition(st)
		r.planCheck(st)
	}
	r.next.Trouble = r.findTrouble()
	r.planReport(r.next.Trouble)
}

// judgeServers learns from a job whether the consumer's own database and Redis work. Some outcomes prove neither.
func (r *Replica) judgeServers(outcomes []Outcome) {
	h := &r.health
	serversWork := false
	for _, outcome := range outcomes {
		if outcome.Kind == Outage {
			r.recordFailure(&h.jobFailures, errors.New(outcome.Error))
			h.failingSince = cmp.Or(h.failingSince, r.now)
			return
		}
		// Unavailable is about the handler's own service. The job got as far as calling the handler.
		if outcome.Kind.Finishes() || outcome.Kind == Unavailable {
			serversWork = true
		}
	}
	if serversWork {
		r.recordSuccess(&h.jobFailures)
		h.failingSince = time.Time{}
	}
}

// standAsideAt returns when failing jobs or checkpoints will make the replica stand aside, or zero if they will not.
func (r *Replica) standAsideAt() time.Time {
	failingSince := cmp.Or(r.health.failingSince, r.checkpoints.failingSince)
	if r.health.standsAside() || failingSince.IsZero() {
		return time.Time{}
	}
	return failingSince.Add(r.policy.StandAsideAfter)
}

func (r *Replica) reasonToStandAside() string {
	if r.health.abandoned >= r.policy.MaxAbandoned {
		const advice = "restart it, and have its handler return when its context ends"
		return fmt.Sprintf("%d abandoned handlers are still running: %s", r.health.abandoned, advice)
	}
	deadline := r.standAsideAt()
	if !deadline.IsZero() && r.hasCome(deadline) {
		return cmp.Or(r.health.jobFailures.trouble, r.checkpoints.failures.trouble)
	}
	return ""
}

func (r *Replica) updateStandingAside() {
	h := &r.health
	reason := r.reasonToStandAside()
	switch {
	case !h.standsAside() && reason != "":
		h.asideReason = reason
		h.asideSince = r.now
		r.notify(ReplicaNotice{Kind: NoticeStoodAside, Stream: AllStreams, Detail: reason})
	case h.standsAside() && reason == "" && r.storeHasAnsweredSince(h.asideSince):
		h.asideReason = ""
		h.failingSince = time.Time{}
		r.checkpoints.failingSince = time.Time{}
	}
}

// storeHasAnsweredSince reports whether, for each stream, a check that began after the time has reached the store.
func (r *Replica) storeHasAnsweredSince(since time.Time) bool {
	for _, st := range r.streams {
		if !st.check.lastAnswered.After(since) {
			return false
		}
	}
	return true
}

// updateCondition asks the Scheduler what keeps the stream from flowing, and gives notice of any change.
func (r *Replica) updateCondition(st *replicaStream) {
	before := st.condition
	after := r.scheduler.Condition(st.index)
	st.condition = after

	wasUnavailable := !before.Unavailable.IsZero()
	isUnavailable := !after.Unavailable.IsZero()
	if isUnavailable && !wasUnavailable {
		r.notify(ReplicaNotice{Kind: NoticeUnavailable, Stream: st.index, Detail: after.Error})
	}
	if wasUnavailable && !isUnavailable {
		r.notify(ReplicaNotice{Kind: NoticeAvailable, Stream: st.index, Lasted: r.now.Sub(before.Unavailable)})
	}
	if after.ParkingFull && !before.ParkingFull {
		r.notify(ReplicaNotice{Kind: NoticeParkingFull, Stream: st.index})
	}
}

// findTrouble returns the first reason why the replica cannot work, or an empty string if it can.
func (r *Replica) findTrouble() string {
	for _, st := range r.streams {
		trouble := cmp.Or(st.check.failures.trouble, st.comparison.failures.trouble, st.claimFailures.trouble, r.findStop(st))
		if trouble != "" {
			return trouble
		}
	}
	switch {
	case r.health.standsAside():
		return r.health.asideReason
	case !r.health.failingSince.IsZero():
		return r.health.jobFailures.trouble
	case r.membership.failures.ongoing():
		return r.membership.failures.trouble
	case r.streams[0].roster.Shards == 0:
		return troubleStarting // no heartbeat has been answered yet
	case len(r.shards) > 0:
		// Without shards there are no rounds or checkpoints, so an old failure of either would never be cleared.
		return cmp.Or(r.rounds.failures.trouble, r.checkpoints.failures.trouble)
	}
	return ""
}

func (r *Replica) planReport(trouble string) {
	h := &r.health
	if h.reportInFlight || trouble == troubleStarting || !r.hasCome(h.nextReport) {
		return
	}
	report := &ReplicaReport{Trouble: trouble, Conditions: make([]Condition, len(r.streams))}
	for i, st := range r.streams {
		report.Conditions[i] = st.condition
	}
	h.reportInFlight = true
	r.next.Report = report
}

func (in ReportEnded) applyToReplica(r *Replica) {
	r.health.reportInFlight = false
	r.health.nextReport = r.now.Add(replicaReportPeriod)
	// While heartbeats fail, the log already says that Redis is out.
	if !r.membership.failures.ongoing() {
		r.recordTry(&r.health.reportFailures, in.Err)
	}
}
