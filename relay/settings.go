package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/source/catalog"
)

// OnFull says what happens to a stream that is full of unacknowledged entries.
type OnFull string

// The choices of OnFull.
const (
	// OnFullHold lets new events wait in Postgres.
	OnFullHold OnFull = "hold"
	// OnFullTrim drops the oldest entries, read or not. It suits streams that are read without groups.
	OnFullTrim OnFull = "trim"
)

// Mode says where a stream's events go.
type Mode string

// The choices of Mode.
const (
	// ModeStream appends to the Redis stream.
	ModeStream Mode = "stream"
	// ModePubSub publishes the bare payload on the channel of the stream's name, at most once.
	ModePubSub Mode = "pubsub"
	// ModeBoth does both.
	ModeBoth Mode = "both"
)

// StreamSettings are those of `tailpost stream set`. A zero field leaves its setting as it is.
type StreamSettings struct {
	// MaxLen is the most entries that each shard holds. Initially 1,000,000.
	MaxLen int64
	// Keep is how long acknowledged entries stay in Redis: a millisecond for not at all. Initially an hour.
	Keep time.Duration
	// OnFull is initially OnFullHold.
	OnFull OnFull
	// Shards is 1 to 256. The relay lets every group drain before it switches. Initially 1.
	Shards int
	// Mode is initially ModeStream.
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
