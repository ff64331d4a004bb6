package store

import (
	"time"

	"github.com/tailpost/tailpost/internal/support/lineage"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Place is where an event is kept until it is finished.
type Place uint8

const (
	// InStream is the place of an entry that is pending in Redis.
	InStream Place = iota
	// Parked is the place of an event that waits in Postgres, in its key's queue.
	Parked
	// Dead is the place of a dead letter whose retry has been asked for.
	Dead
)

// An Event is an unfinished event, not yet decoded.
type Event struct {
	Place Place
	// Key is the unit of order. It is empty if the event waits for no other, as in an unordered group.
	Key    string
	Row    Row
	Fields wire.Fields
	Tries  wire.Tries
}

// A Row is what identifies an event in the store. An event that is InStream has only the EntryName.
type Row struct {
	// ID is the event id under which it was parked or buried.
	ID string
	// EntryName names the stream entry that brought it.
	EntryName string
	// KeyID identifies a parked event's queue, and Number is its position there.
	KeyID  string
	Number int64
}

// An Item is an event together with what decoding it has shown.
type Item struct {
	Event
	Decoded wire.Event
	// Unreadable means that decoding failed, so that its key is unknown.
	Unreadable bool
	// Fingerprint is taken before a handler has the event, since a handler may change its payload.
	Fingerprint Fingerprint
	// Cause is what the events that its handler writes inherit from. It is nil unless the user's code is to run.
	Cause *lineage.Cause
}

// NewItem returns the item of an event that has just been decoded, or has failed to be.
func NewItem(event Event, decoded wire.Event, isUnreadable bool) Item {
	item := Item{Event: event, Decoded: decoded, Unreadable: isUnreadable}
	if !isUnreadable {
		item.Fingerprint = FingerprintOf(decoded)
	}
	return item
}

// column picks one value of each item, for an array parameter. The functions below are the values that it can pick.
func column[T any](items []Item, pick func(*Item) T) []T {
	values := make([]T, len(items))
	for i := range items {
		values[i] = pick(&items[i])
	}
	return values
}

// eventID is the id under which the item is recorded as processed.
func eventID(item *Item) string {
	if item.Place == Parked {
		return item.Row.ID
	}
	return item.Decoded.ID
}

func fingerprint(item *Item) Fingerprint { return item.Fingerprint }

// wholeKey is the key byte for byte. It is never nil, which would be sent as NULL.
func wholeKey(item *Item) []byte { return append([]byte{}, item.Key...) }

// storableKey and storableType are cut and escaped to fit a text column. They are for operators to read.
func storableKey(item *Item) string  { return wire.MakeStorable(item.Decoded.Key, wire.MaxKey) }
func storableType(item *Item) string { return wire.MakeStorable(item.Decoded.Type, wire.MaxName) }

// route is the hash that decides the item's shard, and so which replica loads it.
func route(item *Item) int64 { return wire.Route([]byte(item.Decoded.Key), []byte(item.Decoded.ID)) }

func entryName(item *Item) string    { return item.Row.EntryName }
func rowNumber(item *Item) int64     { return item.Row.Number }
func packedFields(item *Item) []byte { return item.Fields.Pack() }
func failures(item *Item) int64      { return int64(item.Tries.Failures) }
func strikes(item *Item) int64       { return int64(item.Tries.Strikes) }
func lastError(item *Item) string    { return item.Tries.Error }
func runMode(item *Item) string      { return string(item.Tries.Running) }

// waitMillis is how long it is until the item is due, or -1 if it has no due time.
// A time would not do, because this machine's clock may be far from that of Postgres.
func waitMillis(item *Item) int64 {
	if item.Tries.Due.IsZero() {
		return -1
	}
	return max(time.Until(item.Tries.Due).Milliseconds(), 0)
}
