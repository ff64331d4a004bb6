package store

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tailpost/tailpost/internal/wire"
)

// This file deals with an event that comes with the id of a different event. It gets an id of its own, under which
// it becomes a dead letter. Its retry keeps that id, so that nothing downstream takes it for a duplicate either.

// ReuseError is the error of such a letter.
const ReuseError = "reused id: this group has had a different event with the same id. " +
	"Retry this letter to apply it under an id of its own, or discard it"

// A Fingerprint tells two events with one id apart. One that is not Valid matches any event.
type Fingerprint = pgtype.Int8

// FingerprintOf hashes what makes an event the same when it is written again: its key, type and payload.
// An event with a derived id has none, because the rerun of a handler may give it another payload.
func FingerprintOf(event wire.Event) Fingerprint {
	if wire.IsDerivedID(event.ID) {
		return Fingerprint{}
	}
	hash := sha256.New()
	hash.Write(wire.Fields{event.Key, event.Type}.Pack())
	hash.Write(event.Payload)
	var sum [sha256.Size]byte
	first := binary.BigEndian.Uint64(hash.Sum(sum[:0]))
	return Fingerprint{Int64: int64(first), Valid: true} //nolint:gosec // only the bits matter
}

// hexadecimal is empty for a fingerprint that matches any event.
func hexadecimal(f Fingerprint) string {
	if !f.Valid {
		return ""
	}
	return fmt.Sprintf("%016x", uint64(f.Int64)) //nolint:gosec // only the bits matter
}

// ReusedID is the id that an event gets if a different event has the one that it came with.
// The SQL function tailpost.reused_id makes the same.
func ReusedID(id string, f Fingerprint) string { return id + "~reused-" + hexadecimal(f) }

// UnderOwnID returns the item with its ReusedID.
func (item Item) UnderOwnID() Item {
	item.Decoded.ID = ReusedID(item.Decoded.ID, item.Fingerprint)
	return item
}

// ReusesID reports whether the store has found that a parked event or a dead letter reuses the id that it was
// decoded with.
func (item Item) ReusesID() bool {
	if item.Place == InStream || item.Unreadable || item.Row.ID == item.Decoded.ID {
		return false
	}
	// A letter that could not be decoded at first stays under its entry's name. Only its error tells.
	if item.Place == Dead && item.Tries.Error == ReuseError {
		return true
	}
	return item.Row.ID == ReusedID(item.Decoded.ID, item.Fingerprint)
}
