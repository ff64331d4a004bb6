package execute

import (
	"cmp"
	"context"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/wire"
)

// decode reads an entry. If it cannot, failure says why, and the event has no key and the entry's name for an id.
func (x *Executor) decode(ctx context.Context, entryName string, fields wire.Fields) (event wire.Event, failure string) {
	event, err := fields.Decode()
	if err != nil {
		if x.Foreign == nil {
			failure = err.Error() + "; set Config.Decode to read such entries"
		} else {
			event, failure = x.decodeForeign(ctx, fields)
		}
	}
	if err := wire.CheckText("event id", event.ID, wire.MaxName); err != nil {
		failure = err.Error()
	}
	if failure != "" {
		event = wire.Event{}
		failure = "decode: " + failure
	}

	if event.ID == "" {
		event.ID = entryName
	}
	if event.CreatedAt.IsZero() {
		event.CreatedAt = wire.ParseEntryID(entryName).Time().UTC()
	}
	return event, failure
}

// decodeForeign runs the user's decoder under the guard, since it may panic or hang like a handler.
func (x *Executor) decodeForeign(ctx context.Context, fields wire.Fields) (_ wire.Event, failure string) {
	var event wire.Event
	result := x.Guard.Call(ctx, x.Timeout, func(context.Context) error {
		var err error
		event, err = x.Foreign(fields.Map())
		return err
	})
	if result.Status != handler.Succeeded {
		return wire.Event{}, cmp.Or(result.Error, "failed")
	}
	return event, ""
}

const inconsistentDecode = "decode: Config.Decode failed on this entry before, or gave another key or id: " +
	"it must always give the same"

// decodeAgain decodes an event for a job. Each job gets a fresh copy, because a handler may change its message.
// If the event cannot be handled, failure says why.
//
// That includes a decoder which now contradicts what it said when the event arrived. The event has then been
// recorded under the wrong id, or has waited in the wrong key's queue.
func (x *Executor) decodeAgain(ctx context.Context, event schedule.Event) (item store.Item, failure string) {
	decoded, failure := x.decode(ctx, event.Row.EntryName, event.Fields)
	item = store.NewItem(toStoreEvent(event), decoded, failure != "")
	if failure != "" {
		return item, failure
	}

	if item.ReusesID() {
		item = item.UnderOwnID()
		if event.Place == schedule.Parked {
			return item, store.ReuseError // Only an operator's retry may apply it.
		}
	}
	hasOtherID := event.Place == schedule.Parked && decoded.ID != event.Row.ID
	hasOtherKey := event.Place != schedule.Parked && x.orderKey(decoded) != event.Key
	if hasOtherID || hasOtherKey {
		item.Unreadable = true
		return item, inconsistentDecode
	}
	return item, ""
}

// orderKey is the key in whose order the event must stay. An unordered group has none.
func (x *Executor) orderKey(event wire.Event) string {
	if x.Unordered {
		return ""
	}
	return event.Key
}

// outageType is the type under which the event's failures are compared with others. It is the one that the store has.
func outageType(event wire.Event) string {
	return wire.MakeStorable(event.Type, wire.MaxName)
}
