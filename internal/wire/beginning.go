package wire

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// A Beginning is where in a source's log a group began to read a stream. For each shard that the stream had then, it
// has the last position before the group's first event, without a token. The events up to there are never given to the
// group, because it may have had later ones of their keys.
type Beginning []Position

// Excludes reports whether the group began after an event. The stream may have another count of shards by now.
func (b Beginning) Excludes(event Position, route int64) bool {
	if len(b) == 0 {
		return false
	}
	shard := route % int64(len(b))
	return !b[shard].Before(event)
}

// OnShard returns a position up to which the group needs no event of a shard. It is exact unless the count of shards
// has changed since the group began.
func (b Beginning) OnShard(shard, shards int) Position {
	switch len(b) {
	case 0:
		return Position{}
	case shards:
		return b[shard]
	default:
		return slices.MinFunc(b, Position.Compare)
	}
}

// The fields that only an entry which is sent again has.
const (
	// RepeatField has the event's position in its source's log, as "SOURCE:BATCH-ID".
	RepeatField = "repeat"
	// NotForField lists, as a JSON array, the groups whose Beginning excludes the event. It lacks those that the relay
	// did not know yet, and is left out if it would be empty.
	NotForField = "not_for"
)

// A Repeat is an event of an Append that is sent again.
type Repeat struct {
	Position Position
	// Route tells the event's shard under any count of shards.
	Route int64
	// NotFor lists the groups that must skip the event.
	NotFor []string
}

// Route returns the event's Route.
func (p Packed) Route() int64 { return Route(p.field(packedKey), p.field(packedEventID)) }

// Short writes a position without its token, as "BATCH-ID".
func (p Position) Short() string {
	return strconv.FormatInt(p.Batch, 10) + "-" + strconv.FormatInt(p.ID, 10)
}

// ParseShortPosition reads what Short has written.
func ParseShortPosition(text string) (_ Position, ok bool) {
	batchText, idText, _ := strings.Cut(text, "-")
	batch, batchErr := strconv.ParseInt(batchText, 10, 64)
	id, idErr := strconv.ParseInt(idText, 10, 64)
	if batchErr != nil || idErr != nil {
		return Position{}, false
	}
	return Position{Batch: batch, ID: id}, true
}

// Repeated returns the source and the position of an entry that is sent again.
func (f Fields) Repeated() (source string, at Position, isRepeat bool) {
	text, isSet := f.Get(RepeatField)
	if !isSet {
		return "", Position{}, false
	}
	source, short, _ := strings.Cut(text, ":")
	at, isRepeat = ParseShortPosition(short)
	return source, at, isRepeat
}

// IsNotFor reports whether the group must skip the entry.
func (f Fields) IsNotFor(group string) bool {
	text, isSet := f.Get(NotForField)
	if !isSet {
		return false
	}
	var groups []string
	if err := json.Unmarshal([]byte(text), &groups); err != nil {
		return false
	}
	return slices.Contains(groups, group)
}
