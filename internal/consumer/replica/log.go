package replica

import (
	"log/slog"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// An activity is something that may fail many times in a row, for one stream or for schedule.AllStreams.
type activity struct {
	stream int
	what   string
}

func (l *loop) logNotice(notice schedule.ReplicaNotice) {
	log := l.logFor(notice.Stream)
	switch notice.Kind {
	case schedule.NoticeFailed:
		l.retrierFor(notice).Failed(notice.Err)
	case schedule.NoticeRecovered:
		l.retrierFor(notice).Over()
	case schedule.NoticeStoodAside:
		log.Warn("this replica cannot work, so its shards are given up", "reason", notice.Detail)
	case schedule.NoticePaused:
		log.Info("the group is paused: `tailpost group resume` lets it go on")
	case schedule.NoticeResumed:
		log.Info("the group is resumed")
	case schedule.NoticeWentBack:
		log.Warn("reading again what was pending: someone dropped it, as XGROUP DELCONSUMER does", "key", notice.Detail)
	case schedule.NoticeUnavailable:
		log.Warn("events are failing in an outage; they wait, and use no attempt: see `tailpost status`",
			"error", notice.Detail)
	case schedule.NoticeAvailable:
		log.Info("the outage is over", "after", notice.Lasted.Round(time.Millisecond))
	case schedule.NoticeStopped:
		log.Error("the group is stopped: `tailpost status` says what `tailpost group recover` can do",
			"reason", notice.Detail)
	case schedule.NoticeParkingFull:
		log.Error("the group has parked all that it may, and reads no more: see `tailpost parked list`",
			"events", l.config.ParkedEvents, "bytes", l.config.ParkedBytes)
	}
}

func (l *loop) logFor(stream int) *slog.Logger {
	if stream == schedule.AllStreams {
		return l.config.Log
	}
	return l.config.Streams[stream].Telemetry.Log
}

// retrierFor returns the Outage that keeps the failures of the notice's activity from flooding the log.
func (l *loop) retrierFor(notice schedule.ReplicaNotice) *pause.Retrier {
	key := activity{stream: notice.Stream, what: notice.Activity}
	if l.retriers[key] == nil {
		l.retriers[key] = &pause.Retrier{Log: l.logFor(notice.Stream), What: notice.Activity}
	}
	return l.retriers[key]
}
