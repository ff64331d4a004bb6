package replica

import (
	"errors"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// These operations read entries, turn them into events, and wait for more.

// pollPeriod is how long a watch that does not block sleeps before it looks.
const pollPeriod = 50 * time.Millisecond

func (l *loop) startRound(round []schedule.ShardStep) {
	steps := make([]group.Step, len(round))
	for i, step := range round {
		steps[i] = group.Step{
			Session:    l.sessions[step.Ownership],
			Ack:        step.Acks,
			Checkpoint: step.Checkpoint,
			Read:       step.Read,
			Revision:   step.Revision,
			Upkeep:     step.Upkeep,
			KeepAlive:  step.KeepAlive,
			IdleAfter:  step.IdleAfter,
		}
	}

	l.start(func() result {
		pages := l.runSteps(steps)
		ended := schedule.RoundEnded{Pages: make([]schedule.ShardPage, len(pages))}
		for i, page := range pages {
			ended.Pages[i] = summarize(page)
		}
		keepEntries := func() {
			for i, page := range pages {
				l.unexamined[round[i].Ownership] = page.Entries
			}
		}
		return result{input: ended, record: keepEntries}
	})
}

// summarize returns what core needs to know of a page, which is all but the entries' contents.
func summarize(page group.Page) schedule.ShardPage {
	if errors.Is(page.Err, group.ErrLost) {
		return schedule.ShardPage{Lost: true, WentBack: errors.Is(page.Err, group.ErrWentBack)}
	}
	summary := schedule.ShardPage{
		Err:       page.Err,
		Entries:   make([]wire.EntryID, len(page.Entries)),
		IdleAfter: page.IdleAfter,
		Control:   page.Control,
		Gap:       page.Gap,
	}
	for i, entry := range page.Entries {
		summary.Entries[i] = entry.ID
		summary.LargestEntry = max(summary.LargestEntry, entry.Size, entry.Fields.Size())
	}
	return summary
}

func (l *loop) startExamination(examination schedule.PageExamination) {
	pages := make([]execute.Page, len(examination.Pages))
	for i, page := range examination.Pages {
		pages[i] = execute.Page{
			Ownership: page.Ownership,
			Session:   l.sessions[page.Ownership],
			Entries:   without(l.unexamined[page.Ownership], page.Repeats),
		}
	}
	executor := l.executors[examination.Stream]

	l.start(func() result {
		if err := executor.Complete(l.runCtx, pages); err != nil {
			_, leaseLost := errors.AsType[group.Lost](err)
			return result{input: schedule.PagesIncomplete{Examination: examination, Err: err, LeaseLost: leaseLost}}
		}
		events := executor.Examine(l.runCtx, pages, examination.Start, examination.Look)
		l.noteDuplicates(examination.Stream, pages, events)
		return result{input: schedule.PagesExamined{Examination: examination, Events: events}}
	})
}

// without deletes one entry for each of the ids. If a page has an entry twice, one copy may have to stay.
func without(entries []group.Entry, ids []wire.EntryID) []group.Entry {
	if len(ids) == 0 {
		return entries
	}
	toDelete := make(map[wire.EntryID]int, len(ids))
	for _, id := range ids {
		toDelete[id]++
	}
	var kept []group.Entry
	for _, entry := range slices.Backward(entries) {
		if toDelete[entry.ID] > 0 {
			toDelete[entry.ID]--
		} else {
			kept = append(kept, entry)
		}
	}
	slices.Reverse(kept)
	return kept
}

func (l *loop) startWatch(watch schedule.ShardWatch) {
	keys := make([]group.Watch, len(watch.Shards))
	for i, shard := range watch.Shards {
		keys[i] = group.Watch{Key: shard.Key, After: shard.After}
	}

	l.start(func() result {
		if watch.Blocking {
			hasNews, err := group.Wait(l.runCtx, l.redis, keys)
			if err == nil {
				return result{input: schedule.WatchEnded{Watch: watch, HasNews: hasNews}}
			}
			// One bad key fails the whole wait. A poll asks about each key by itself.
		}
		pause.For(l.runCtx, pollPeriod)
		hasNews := group.Poll(l.runCtx, l.redis, keys)
		return result{input: schedule.WatchEnded{Watch: watch, HasNews: hasNews}}
	})
}
