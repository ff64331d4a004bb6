package execute

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/support/audience"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Page is what one session has read.
type Page struct {
	Ownership schedule.Ownership
	Session   *group.Session
	Entries   []group.Entry

	// earlier has the entries that are from before the group began. Complete sets it.
	earlier map[wire.EntryID]bool
}

// Complete adds to the pages what else Examine needs from Redis.
func (x *Executor) Complete(ctx context.Context, pages []Page) error {
	if err := x.fetchLarge(ctx, pages); err != nil {
		return err
	}
	for i, page := range pages {
		earlier, err := x.findEarlier(ctx, page)
		if err != nil {
			return err
		}
		pages[i].earlier = earlier
	}
	return nil
}

// fetchLarge fetches the fields of the entries that were too large for their pages, and puts them there.
// One reply holds only so much, so it asks until none is missing.
func (x *Executor) fetchLarge(ctx context.Context, pages []Page) error {
	for {
		var missing []group.Pending
		var targets []*wire.Fields
		for _, page := range pages {
			for i := range page.Entries {
				entry := &page.Entries[i]
				if entry.Fields == nil {
					missing = append(missing, group.Pending{Session: page.Session, ID: entry.ID})
					targets = append(targets, &entry.Fields)
				}
			}
		}
		if len(missing) == 0 {
			return nil
		}
		fetched, err := group.Fetch(ctx, x.Redis, missing)
		if err != nil {
			return err
		}
		for i, fields := range fetched {
			*targets[i] = fields
		}
	}
}

// Examine makes the scheduler's events of the entries. It marks as Skipped those that have been trimmed,
// those that were written before start or before the group began, and those that are meant for other groups.
//
// With look, it also asks the store which are duplicates, and which have a key that is parked.
// That is only a shortcut, since each claim checks again.
func (x *Executor) Examine(ctx context.Context, pages []Page, start time.Time, look bool) []schedule.Event {
	entries := 0
	for _, page := range pages {
		entries += len(page.Entries)
	}
	events := make([]schedule.Event, 0, entries)
	// toLookUp[i] is events[eventIndex[i]].
	var toLookUp []store.Item
	var eventIndex []int
	for _, page := range pages {
		for _, entry := range page.Entries {
			event, decoded := x.examineEntry(ctx, page, entry, start)
			if look && event.Found != schedule.Skipped {
				toLookUp = append(toLookUp, store.NewItem(toStoreEvent(event), decoded, false))
				eventIndex = append(eventIndex, len(events))
			}
			events = append(events, event)
		}
	}
	if len(toLookUp) == 0 {
		return events
	}

	verdicts, err := x.lookUpPage(ctx, toLookUp)
	if err != nil {
		return events // if the trouble lasts, their jobs will report it
	}
	for i, verdict := range verdicts {
		events[eventIndex[i]].Found = kindOfVerdict(verdict, schedule.NotRun)
		if verdict == store.Known {
			x.Telemetry.count(duplicate)
		}
	}
	return events
}

// lookUpPage also keeps the verdicts for the jobs of a two-step handler.
func (x *Executor) lookUpPage(ctx context.Context, items []store.Item) ([]store.Verdict, error) {
	if x.Handler.First == nil {
		return x.Store.Look(ctx, items)
	}
	x.lookahead.expect(items)
	verdicts, err := x.Store.Look(ctx, items)
	if err != nil {
		return nil, err
	}
	x.lookahead.confirm(items, verdicts)
	return verdicts, nil
}

func (x *Executor) examineEntry(
	ctx context.Context, page Page, entry group.Entry, start time.Time,
) (event schedule.Event, decoded wire.Event) {
	event = schedule.Event{
		Ownership: page.Ownership,
		Entry:     entry.ID,
		Fields:    entry.Fields,
		Tries:     entry.Tries,
		Suspect:   entry.Inherited,
	}
	if len(entry.Fields) == 0 {
		x.Telemetry.reportTrimmed(page.Session.Key(), entry.ID)
		event.Found = schedule.Skipped
		return event, wire.Event{}
	}

	// If this fails, it will fail again in the event's job, which reports it.
	decoded, _ = x.decode(ctx, page.Session.EntryName(entry.ID), entry.Fields)
	event.Key = x.orderKey(decoded)
	event.Type = outageType(decoded)
	isBeforeBeginning := entry.Fields.IsNotFor(x.Group) || page.earlier[entry.ID]
	isForOthers := audience.Excludes(decoded.Headers, x.Group)
	if decoded.CreatedAt.Before(start) || isBeforeBeginning || isForOthers {
		x.Telemetry.count(skipped)
		event.Found = schedule.Skipped
	}
	return event, decoded
}
