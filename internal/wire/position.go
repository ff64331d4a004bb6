package wire

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// EndOfBatch is the ID of the position after a batch's last event.
const EndOfBatch = math.MaxInt64

// A Position is a place in a database's total order of events.
type Position struct {
	// Batch is the number of a batch of the log, and ID that of an outbox row in it.
	Batch, ID int64
	// Token is the batch's UUIDv7. It takes no part in the order. It tells the batch from another of the same
	// number, written after Postgres went back to an earlier state.
	Token uuid.UUID
}

// Compare orders two positions.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Batch, q.Batch), cmp.Compare(p.ID, q.ID))
}

// Before reports whether p precedes q.
func (p Position) Before(q Position) bool { return p.Compare(q) < 0 }

// Time is when the batch was sequenced.
func (p Position) Time() time.Time { return time.Unix(p.Token.Time().UnixTime()) }

// Later returns the later of two positions.
func Later(p, q Position) Position {
	if p.Before(q) {
		return q
	}
	return p
}

// Earlier returns the earlier of two positions.
func Earlier(p, q Position) Position {
	if q.Before(p) {
		return q
	}
	return p
}

// An Era is a stretch of a key's life within which markers are comparable. Under another shard
// count a position means other events, and a replay makes events before it needed again.
type Era struct{ Shards, Replays int }

// A Marker says how far a source has appended to a Redis key: "at:SHARDS.REPLAYS:BATCH:ID:TOKEN".
type Marker string

// Marker encodes p as a marker of the era.
func (p Position) Marker(era Era) Marker {
	return Marker("at:" + strconv.Itoa(era.Shards) + "." + strconv.Itoa(era.Replays) + ":" +
		strconv.FormatInt(p.Batch, 10) + ":" + strconv.FormatInt(p.ID, 10) + ":" + p.Token.String())
}

// Position decodes m, provided that it is well formed and of the given era.
func (m Marker) Position(era Era) (Position, bool) {
	parts := strings.Split(string(m), ":")
	if len(parts) != 5 {
		return Position{}, false
	}
	batch, id, token := parts[2], parts[3], parts[4]

	// Errors are ignored here, because encoding the result again catches every malformed part, and another era.
	var p Position
	p.Batch, _ = strconv.ParseInt(batch, 10, 64)
	p.ID, _ = strconv.ParseInt(id, 10, 64)
	p.Token, _ = uuid.Parse(token)
	if p.Marker(era) != m {
		return Position{}, false
	}
	return p, true
}
