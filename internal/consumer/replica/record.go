package replica

import (
	"context"
	"sync"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/record"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
)

// These keep the group's records, which tell an event that was set aside from one that was applied. Each note is taken
// within an operation, so it has ended before core hears the result and can plan an acknowledgement.

// keepRecords starts a keeper for each stream, which runs until ctx ends.
func (l *loop) keepRecords(ctx context.Context, background *sync.WaitGroup) {
	l.keepers = map[string]*record.Keeper{}
	for stream, executor := range l.executors {
		keeper := record.NewKeeper(l.redis, executor.Store, l.logFor(stream))
		l.keepers[executor.Stream] = keeper
		background.Go(func() { keeper.Run(ctx) })
	}
}

func (l *loop) keeperOf(stream int) *record.Keeper { return l.keepers[l.config.Streams[stream].Name] }

// noteJob records what a job has done to its events.
func (l *loop) noteJob(job execute.Job, outcomes []schedule.Outcome) {
	var news []record.News
	for i, event := range job.Events {
		what, isNews := newsOfJob(job.Job, event.Place, outcomes[i].Kind)
		if isNews {
			news = appendNews(news, job.Sessions[i], event, what)
		}
	}
	l.keeperOf(job.Stream).Note(l.ioCtx, news)
}

// newsOfJob says what has happened to one event of a job, and whether that concerns the record.
func newsOfJob(job schedule.Job, place schedule.Place, outcome schedule.Kind) (_ record.What, isNews bool) {
	isApplied := job.Action == schedule.Handle && outcome == schedule.Done
	switch {
	case outcome != schedule.Done && outcome != schedule.Duplicate:
		return 0, false
	case job.Action == schedule.SaveTries:
		retryHasFailed := place == schedule.Dead && job.Last
		return record.Changed, retryHasFailed
	case place == schedule.InStream:
		return record.SetAside, !isApplied
	case place == schedule.Parked && isApplied:
		return record.Drained, true
	default:
		return record.Changed, true
	}
}

// noteDuplicates records what became of the events that were found to be known as they arrived. Whoever parked or
// buried one may have crashed before it could.
func (l *loop) noteDuplicates(stream int, pages []execute.Page, events []schedule.Event) {
	sessions := make(map[schedule.Ownership]*group.Session, len(pages))
	for _, page := range pages {
		sessions[page.Ownership] = page.Session
	}
	var news []record.News
	for _, event := range events {
		if event.Found == schedule.Duplicate {
			news = appendNews(news, sessions[event.Ownership], event, record.SetAside)
		}
	}
	l.keeperOf(stream).Note(l.ioCtx, news)
}

// appendNews adds an event under each id that it may be stored under.
func appendNews(news []record.News, session *group.Session, event schedule.Event, what record.What) []record.News {
	item := record.News{Session: session, What: what, EventID: event.Row.ID}
	if what == record.Drained {
		return append(news, item)
	}
	decoded, err := event.Fields.Decode()
	if err == nil {
		item.OtherID = store.ReusedID(decoded.ID, store.FingerprintOf(decoded))
	}
	if what == record.Changed {
		return append(news, item)
	}

	givenID, hasID := event.Fields.Get("event_id")
	_, hasTime := event.Fields.Get("created_at")
	if !hasID || !hasTime {
		return news // No relay wrote it, so no producer asks about it.
	}
	item.EventID = givenID
	if err != nil {
		item.What = record.Unreadable
	}
	return append(news, item)
}

// runSteps is group.Run, but acknowledges nothing ahead of a mention that Redis has yet to take.
func (l *loop) runSteps(steps []group.Step) []group.Page {
	pages := make([]group.Page, len(steps))
	var ready []group.Step
	var indexes []int
	for i, step := range steps {
		pages[i].Err = l.keepers[step.Session.Stream].Flush(l.ioCtx, step.Session)
		if pages[i].Err == nil {
			ready = append(ready, step)
			indexes = append(indexes, i)
		}
	}
	for n, page := range group.Run(l.ioCtx, l.redis, ready) {
		pages[indexes[n]] = page
	}
	return pages
}

// release is group.Release, with the same care.
func (l *loop) release(partings []group.Parting) error {
	for i, parting := range partings {
		err := l.keepers[parting.Stream].Flush(l.ioCtx, parting.Session)
		if err != nil {
			partings[i].Ack = nil // The next owner finds these events known, and mentions them.
		}
	}
	return group.Release(l.ioCtx, l.redis, partings)
}
