package wire

import "slices"

// A Chunk is what one read of the log returns: all the requested events up to To.
type Chunk struct {
	To Position
	// Runs has each stream's events, in order.
	Runs  []Run
	Bytes int
}

// A Run is one stream's events in a chunk.
type Run struct {
	Stream string
	Events []PackedEvent
}

// A PackedEvent is an event of the log, ready for the append script.
type PackedEvent struct {
	Position Position
	Packed   Packed
	// Written is the time of the insert, in Unix microseconds.
	Written int64
}

// CountThrough is how many of the events are at or before p.
func CountThrough(events []PackedEvent, p Position) int {
	n, found := slices.BinarySearchFunc(events, p, func(e PackedEvent, p Position) int { return e.Position.Compare(p) })
	if found {
		n++
	}
	return n
}
