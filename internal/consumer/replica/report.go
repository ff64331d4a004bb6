package replica

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/wire"
)

// These operations check the store, and tell the operator and the other replicas what they need to know.

const (
	// shareWaitTimeout keeps a silent Redis from holding up the check of the store.
	shareWaitTimeout = time.Second
	// maxReportText is the most bytes of an error that a report quotes.
	maxReportText = 500
)

func (l *loop) startCheck(check schedule.StoreCheck) {
	store := l.executors[check.Stream].Store

	l.start(func() result {
		ended := schedule.CheckEnded{Stream: check.Stream}
		ended.GroupWaitUntil = l.shareWait(check.Stream, check.OwnWaitUntil)

		ended.Control, ended.Err = store.Control(l.runCtx, check.Control)
		if ended.Err != nil {
			return result{input: ended}
		}
		ended.Answered = true

		began := time.Now()
		census, err := store.Census(l.runCtx)
		ended.CensusTook = time.Since(began)
		if err != nil {
			ended.Err = err
			return result{input: ended}
		}
		ended.ParkedEvents = census.Parked
		ended.ParkedBytes = census.ParkedBytes
		keepCensus := func() { l.censuses[check.Stream] = census }
		return result{input: ended, record: keepCensus}
	})
}

// shareWait tells the other replicas of this one's wait. It returns the end of the longest wait that any replica
// has been asked for, or zero if there is none or Redis does not say.
func (l *loop) shareWait(stream int, ownUntil time.Time) time.Time {
	ctx, cancel := context.WithTimeout(l.runCtx, shareWaitTimeout)
	defer cancel()
	left, err := group.ShareWait(ctx, l.redis, l.groupName(stream), time.Until(ownUntil))
	if err != nil || left == 0 {
		return time.Time{} // if Redis is out, the replica's report fails too, and that is logged
	}
	return time.Now().Add(left)
}

func (l *loop) startPublishingCensus(stream int) {
	name := l.groupName(stream)
	census := l.censuses[stream]

	l.start(func() result {
		// If Redis is out, the replica's report fails too, and that is logged.
		_ = group.PublishCensus(l.runCtx, l.redis, name, census)
		return result{}
	})
}

func (l *loop) startReport(report schedule.ReplicaReport) {
	reports := make([]group.Report, len(report.Conditions))
	for stream, condition := range report.Conditions {
		reports[stream] = group.Report{
			Name:        l.config.Name,
			Version:     schema.Latest,
			Database:    l.censuses[stream].Database,
			Trouble:     wire.MakeStorable(report.Trouble, maxReportText),
			Unavailable: condition.Unavailable,
			Type:        condition.Type,
			MoreTypes:   condition.MoreTypes,
			Error:       wire.MakeStorable(condition.Error, maxReportText),
			ParkingFull: condition.ParkingFull,
		}
	}

	l.start(func() result {
		err := l.member.Publish(l.ioCtx, reports)
		return result{input: schedule.ReportEnded{Err: err}}
	})
}
