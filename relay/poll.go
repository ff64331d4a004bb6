package relay

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tailpost/tailpost/internal/batchlog"
	"github.com/tailpost/tailpost/internal/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// The relay polls. NOTIFY would make business commits queue on a server-wide lock, and never
// arrives through PgBouncer.
const (
	minBusyPoll, maxBusyPoll = 2 * time.Millisecond, 10 * time.Millisecond
	quietPoll, idlePoll      = 25 * time.Millisecond, 50 * time.Millisecond
	idleAfter                = 5 * time.Second
)

// afterEvents is the wait after a poll that found some. Resting for as long as the poll took keeps
// latency low on a database with time to spare, and yields to the business on one without.
func afterEvents(bytes int, took time.Duration) time.Duration {
	if bytes > chunkBytes/8 {
		return 0 // a backlog
	}
	return min(max(took, minBusyPoll), maxBusyPoll)
}

// afterNothing is the wait when there has been no event for so long.
func afterNothing(quiet time.Duration) time.Duration {
	if quiet > idleAfter {
		return idlePoll
	}
	return min(max(quiet/4, minBusyPoll), quietPoll)
}

// A chunk bounds the relay's memory: one is being read while one is being appended.
const (
	chunkBytes     = 1 << 20
	maxChunkBytes  = 12 << 20
	maxChunkEvents = 100_000
	// A script call costs as much as several events, so chunks grow with the streams in them.
	chunkBytesPerStream = 2 << 10
)

// poll sequences what has committed and sends the log down the main path, chunk by chunk.
func (r *Relay) poll(ctx context.Context, after, anchor wire.Position, chunks chan<- batchlog.Chunk, polled *atomic.Bool) error {
	request := batchlog.Request{Anchor: anchor, After: after, Through: batchlog.End, MaxBytes: chunkBytes, MaxEvents: maxChunkEvents}
	var exhausted string // the snapshot at which there was nothing to do
	lastEvent := time.Now()
	for wait := time.Duration(0); pause.For(ctx, wait); {
		began := time.Now()
		chunk, snapshot, err := r.pollOnce(ctx, request, exhausted)
		if err != nil {
			return err
		}
		polled.Store(true)
		if chunk.To == request.After {
			exhausted, wait = snapshot, afterNothing(time.Since(lastEvent))
			continue
		}

		exhausted, lastEvent, wait = "", time.Now(), afterEvents(chunk.Bytes, time.Since(began))
		select {
		case chunks <- chunk:
		case <-ctx.Done():
		}
		request.After, request.Anchor = chunk.To, wire.Later(request.Anchor, chunk.To)
		request.MaxBytes = min(chunkBytes+int64(len(chunk.Runs))*chunkBytesPerStream, maxChunkBytes)
	}
	return nil
}

var errSilent = errors.New("no answer from Postgres")

func (r *Relay) pollOnce(parent context.Context, request batchlog.Request, exhausted string) (chunk batchlog.Chunk, snapshot string, err error) {
	// Sequencing a backlog takes as long as it takes. So silence counts as an outage only if
	// Postgres, asked on another connection, is not at it.
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	watchdog := time.AfterFunc(pgTimeout, func() {
		for r.sequencing(ctx) && pause.For(ctx, pgTimeout) { //nolint:revive // waiting is all there is to do
		}
		cancel(errSilent)
	})
	defer watchdog.Stop()

	if exhausted != "" {
		snapshot, err = batchlog.Snapshot(ctx, r.db)
	}
	if err == nil && (exhausted == "" || snapshot != exhausted) {
		chunk, snapshot, err = batchlog.SequenceAndRead(ctx, r.db, request)
	} else {
		chunk.To = request.After
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return chunk, "", fmt.Errorf("poll the outbox: %w", err)
	}
	return chunk, snapshot, nil
}

func (r *Relay) sequencing(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, pgTimeout)
	defer cancel()
	busy, _ := batchlog.Sequencing(ctx, r.db)
	return busy
}
