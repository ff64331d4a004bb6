package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/source/catalog"
)

// OnFull says what the relay does when a stream has reached its MaxLen and none of its entries can be trimmed,
// because they have not been acknowledged.
type OnFull string

// The choices of OnFull.
const (
	// OnFullHold keeps new events in Postgres until the stream has room.
	OnFullHold OnFull = "hold"
	// OnFullTrim drops the oldest entries, even if nobody has read them. Use it for a stream that is read without
	// consumer groups.
	OnFullTrim OnFull = "trim"
)

// Mode says where a stream's events go.
type Mode string

// The choices of Mode.
const (
	// ModeStream appends each event to the Redis stream.
	ModeStream Mode = "stream"
	// ModePubSub publishes only each event's payload, on the Pub/Sub channel that has the stream's name.
	// Subscribers get it at most once.
	ModePubSub Mode = "pubsub"
	// ModeBoth appends each event to the stream, and also publishes its payload.
	ModeBoth Mode = "both"
)

// StreamSettings are the settings of one stream, which `tailpost stream set` can also change. A field that is zero
// leaves its setting unchanged.
type StreamSettings struct {
	// MaxLen is the most entries that each shard of the stream holds in Redis. A new stream has 1,000,000.
	MaxLen int64
	// Keep is how long entries stay in Redis although every group has acknowledged them. To remove them as soon as
	// possible, use a millisecond. A new stream has one hour.
	Keep time.Duration
	// OnFull says what happens when the stream is full. A new stream has [OnFullHold].
	OnFull OnFull
	// Shards splits the stream into this many Redis keys, from 1 to 256, so that several consumers can share its
	// work. A change takes effect once every group has handled the entries that are already in Redis. A new stream
	// has one shard.
	Shards int
	// Mode says where the events go. A new stream has [ModeStream].
	Mode Mode
}

// SetStream changes a stream's settings in Postgres. Relays apply them within about a second.
func SetStream(ctx context.Context, db *pgxpool.Pool, stream string, s StreamSettings) error {
	err := catalog.Set(ctx, db, stream, catalog.Change{
		MaxLen: unlessZero(s.MaxLen), Keep: unlessZero(s.Keep), OnFull: unlessZero(string(s.OnFull)),
		Shards: unlessZero(int64(s.Shards)), Mode: unlessZero(string(s.Mode)),
	})
	if err != nil {
		return fmt.Errorf("relay: set stream %q: %w", stream, err)
	}
	return nil
}

func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
