package execute

import (
	"cmp"
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Page is what one session has read.
type Page struct {
	Ownership schedule.Ownership
	Session   *group.Session
	Entries   []group.Entry
}

// Complete fetches the entries that were too large for their pages. Leases are renewed meanwhile.
func (x *Executor) Complete(ctx context.Context, pages []Page) error {
	for {
		var missing []group.Pending
		var into []*wire.Fields
		for _, page := range pages {
			for i, entry := range page.Entries {
				if entry.Fields == nil {
					missing, into = append(missing, group.Pending{Session: page.Session, ID: entry.ID}), append(into, &page.Entries[i].Fields)
				}
			}
		}
		if len(missing) == 0 {
			return nil
		}
		found, err := group.Fetch(ctx, x.Redis, missing)
		if err != nil {
			return err
		}
		for i, fields := range found {
			*into[i] = fields
		}
	}
}

// Examine makes events of entries, and skips those that were written before start. With look, it
// also finds those that are known or whose key waits: a shortcut, since each claim checks again.
func (x *Executor) Examine(ctx context.Context, pages []Page, start time.Time, look bool) []schedule.Event {
	var events []schedule.Event
	var unknown []store.Item
	var at []int
	for _, page := range pages {
		for _, entry := range page.Entries {
			e := schedule.Event{Ownership: page.Ownership, Entry: entry.ID, Fields: entry.Fields, Tries: entry.Tries, Suspect: entry.Inherited}
			if len(entry.Fields) == 0 {
				x.Telemetry.trimmed(page.Session.Key(), entry.ID)
				e.Found = schedule.Skipped
			} else {
				decoded, _ := x.decode(ctx, page.Session.EntryName(entry.ID), entry.Fields) // its job deals with a failure
				if e.Key = x.orderKey(decoded); decoded.CreatedAt.Before(start) {
					x.Telemetry.count(skipped)
					e.Found = schedule.Skipped
				} else if look {
					unknown, at = append(unknown, store.Item{Event: e, Decoded: decoded}), append(at, len(events))
				}
			}
			events = append(events, e)
		}
	}
	if len(unknown) > 0 {
		found, _ := x.Store.Look(ctx, unknown)
		for i, kind := range found {
			if events[at[i]].Found = kind; kind == schedule.Duplicate {
				x.Telemetry.count(duplicate)
			}
		}
	}
	return events
}

// Load returns the parked events that are due, and the letters that are to be retried.
func (x *Executor) Load(ctx context.Context, load schedule.Load, share store.Share) ([]schedule.Event, error) {
	events, err := x.Store.Load(ctx, load, share)
	for i, e := range events {
		if e.Place == schedule.Dead {
			decoded, _ := x.decode(ctx, e.Row.EntryName, e.Fields) // its job deals with a failure
			events[i].Key = x.orderKey(decoded)
		}
	}
	return events, err
}

func (x *Executor) orderKey(e wire.Event) string {
	if x.Unordered {
		return ""
	}
	return e.Key
}

// decode reads an entry. If it cannot, the event has the entry's name for an id, and no key.
func (x *Executor) decode(ctx context.Context, name string, fields wire.Fields) (_ wire.Event, failure string) {
	event, err := fields.Decode()
	if err != nil && x.Foreign == nil {
		failure = err.Error() + "; set Config.Decode to read such entries"
	} else if err != nil {
		event, failure = x.decodeForeign(ctx, fields)
	}
	if err := wire.CheckText("event id", event.ID, wire.MaxName); err != nil {
		failure = err.Error()
	}
	if failure != "" {
		event, failure = wire.Event{}, "decode: "+failure
	}
	if event.ID = cmp.Or(event.ID, name); event.CreatedAt.IsZero() {
		event.CreatedAt = wire.ParseEntryID(name).Time().UTC()
	}
	return event, failure
}

func (x *Executor) decodeForeign(ctx context.Context, fields wire.Fields) (_ wire.Event, failure string) {
	var event wire.Event
	result := x.Guard.Call(ctx, x.Timeout, func(context.Context) (err error) {
		event, err = x.Foreign(fields.Map())
		return err
	})
	if result.Kind != schedule.Done {
		return wire.Event{}, cmp.Or(result.Error, "failed")
	}
	return event, ""
}
