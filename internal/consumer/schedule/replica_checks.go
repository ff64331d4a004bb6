package schedule

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A check is the periodic visit to a stream's store. It saves the operator's latest control there, or learns of a
// later one, and takes the census: a count of what the group has parked and buried. It also exchanges, with the other
// replicas, any wait that a service has asked for.

const (
	shortestCheckPeriod = time.Second
	longestCheckPeriod  = time.Minute
	// censusRestFactor spaces the checks so that the group as a whole spends at most a twentieth of one
	// connection on counting.
	censusRestFactor = 20
)

type replicaCheck struct {
	inFlight bool
	// began is when the latest check began, and next is when the next one is due.
	began, next time.Time
	// lastAnswered is when the latest check began that reached the store.
	lastAnswered time.Time
	// savedRevision is that of the control in the store.
	savedRevision int64
	// sharedWait is the end of the last wait that the other replicas have been told of.
	sharedWait time.Time
	failures   failureStreak
}

// A StoreCheck asks for one check.
type StoreCheck struct {
	Stream int
	// Control is to be saved, unless the store has a later one.
	Control wire.Control
	// OwnWaitUntil is the end of the last wait that a service has asked of this replica.
	OwnWaitUntil time.Time
}

// CheckEnded answers a StoreCheck.
type CheckEnded struct {
	Stream int
	// GroupWaitUntil is the end of the longest wait that any replica was asked for. It is zero if none is known.
	GroupWaitUntil time.Time

	// Answered means that the store has returned Control. The census may still have failed.
	Answered bool
	Control  wire.Control

	// ParkedEvents and ParkedBytes are from the census, unless there is an error.
	ParkedEvents, ParkedBytes int64
	CensusTook                time.Duration
	Err                       error
}

// obeyControl follows a control unless a later one is known. Redis may lose a control or go back to an older one,
// and that must not resume a paused group.
func (r *Replica) obeyControl(st *replicaStream, control wire.Control) {
	if control.Revision <= st.control.Revision {
		return
	}
	if control.Paused && !st.control.Paused {
		r.notify(ReplicaNotice{Kind: NoticePaused, Stream: st.index})
	}
	if !control.Paused && st.control.Paused {
		r.notify(ReplicaNotice{Kind: NoticeResumed, Stream: st.index})
	}
	st.control = control
	r.passOnPause(st)
}

// planCheck starts a check when it is due, or sooner if there is a new control to save or a new wait to share.
func (r *Replica) planCheck(st *replicaStream) {
	check := &st.check
	if check.inFlight {
		return
	}
	// While the store fails, an unsaved control waits for the regular check. Otherwise checks would never pause.
	hasNewControl := st.control.Revision > check.savedRevision && !check.failures.ongoing()
	ownWait := st.condition.WaitUntil
	hasNewWait := ownWait.After(check.sharedWait)
	if !hasNewControl && !hasNewWait && !r.hasCome(check.next) {
		return
	}

	check.inFlight = true
	check.began = r.now
	check.sharedWait = ownWait
	r.next.Checks = append(r.next.Checks, StoreCheck{Stream: st.index, Control: st.control, OwnWaitUntil: ownWait})
}

func (in CheckEnded) applyToReplica(r *Replica) {
	st := r.streams[in.Stream]
	check := &st.check
	check.inFlight = false
	isFirstFailure := in.Err != nil && !check.failures.ongoing()
	r.recordTry(&check.failures, in.Err)

	rest := censusRestFactor * in.CensusTook * time.Duration(st.roster.Members)
	if isFirstFailure {
		// Its time was more likely spent waiting for a silent server than counting. A replica that has stood
		// aside meanwhile takes no shard until the next check has been answered.
		rest = 0
	}
	rest = min(max(rest, shortestCheckPeriod), longestCheckPeriod)
	check.next = r.now.Add(rest)

	if !in.GroupWaitUntil.IsZero() {
		r.tellScheduler(Told{Stream: st.index, Until: in.GroupWaitUntil})
	}
	if in.Answered {
		check.lastAnswered = check.began
		check.savedRevision = in.Control.Revision
		r.obeyControl(st, in.Control)
	}
	if in.Err == nil {
		r.tellScheduler(Counted{Stream: st.index, Events: in.ParkedEvents, Bytes: in.ParkedBytes})
		r.next.Censuses = append(r.next.Censuses, st.index)
	}
}
