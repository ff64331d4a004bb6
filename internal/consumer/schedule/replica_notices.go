package schedule

import "time"

// AllStreams stands in for a stream's index in a notice that is about the whole replica.
const AllStreams = -1

// A NoticeKind says what a ReplicaNotice is about.
type NoticeKind uint8

// The kinds of notice.
const (
	// NoticeFailed means that a try of Activity has failed with Err.
	NoticeFailed NoticeKind = iota + 1
	// NoticeRecovered means that Activity has succeeded after one or more failures.
	NoticeRecovered
	// NoticeStoodAside means that the replica gives up its shards. Detail is the reason.
	NoticeStoodAside
	// NoticePaused means that an operator has paused the group.
	NoticePaused
	// NoticeResumed means that an operator has resumed the group.
	NoticeResumed
	// NoticeWentBack means that pending entries were dropped, and are read again. Detail is the shard's key.
	NoticeWentBack
	// NoticeUnavailable means that a service which the handler needs is down. Detail is the handler's error.
	NoticeUnavailable
	// NoticeAvailable means that the service is back. Lasted is how long it was down.
	NoticeAvailable
	// NoticeParkingFull means that the group has parked all that it may.
	NoticeParkingFull
	// NoticeStopped means that the database has gone back, and that the group waits for an operator. Detail says why.
	NoticeStopped
)

// A ReplicaNotice is something that belongs in the log. Its Kind says which of the later fields are set.
type ReplicaNotice struct {
	Kind NoticeKind
	// Stream is a stream's index, or AllStreams.
	Stream int

	// Activity completes the sentence "cannot …".
	Activity string
	Err      error
	Detail   string
	Lasted   time.Duration
}

func (r *Replica) notify(notice ReplicaNotice) {
	r.next.Notices = append(r.next.Notices, notice)
}

// A failureStreak counts the failures in a row of one activity, such as reading from Redis.
type failureStreak struct {
	stream   int
	activity string

	count int
	// trouble describes the last failure. It is empty if the last try succeeded.
	trouble string
}

func newFailureStreak(stream int, activity string) failureStreak {
	return failureStreak{stream: stream, activity: activity}
}

func (f *failureStreak) ongoing() bool { return f.count > 0 }

// recordTry records how a try has ended, and returns how long to wait before the next.
func (r *Replica) recordTry(streak *failureStreak, err error) time.Duration {
	if err == nil {
		r.recordSuccess(streak)
		return 0
	}
	if r.stopping {
		// The stop itself cancels calls, so this failure says nothing about the server.
		return heartbeatPeriod
	}
	r.recordFailure(streak, err)
	return r.policy.ServerRetry(streak.count)
}

func (r *Replica) recordFailure(streak *failureStreak, err error) {
	streak.count++
	streak.trouble = "cannot " + streak.activity + ": " + err.Error()
	r.notify(ReplicaNotice{Kind: NoticeFailed, Stream: streak.stream, Activity: streak.activity, Err: err})
}

func (r *Replica) recordSuccess(streak *failureStreak) {
	if !streak.ongoing() {
		return
	}
	streak.count = 0
	streak.trouble = ""
	r.notify(ReplicaNotice{Kind: NoticeRecovered, Stream: streak.stream, Activity: streak.activity})
}
