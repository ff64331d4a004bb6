package term

import (
	"time"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// The waits between polls. The relay polls because NOTIFY would make business commits queue on a server-wide lock, and
// never arrives through PgBouncer.
const (
	// shortestPoll and longestBusyPoll bound the wait after a poll that has found events.
	shortestPoll    = time.Millisecond
	longestBusyPoll = 20 * time.Millisecond
	// longestQuietPoll bounds the wait while the last event is recent. After idleAfter, the wait is idlePoll.
	longestQuietPoll = 25 * time.Millisecond
	idlePoll         = 50 * time.Millisecond
	idleAfter        = 5 * time.Second
)

// waitAfterEvents is the wait after a poll that has found events. It is long only if polls are slow and events are
// many, which is when the business needs the database.
func waitAfterEvents(found wire.Chunk, took time.Duration) time.Duration {
	const eventsPerPollTime = 16 // After so many events, the relay waits for as long as the poll took.
	events := 0
	for _, run := range found.Runs {
		events += len(run.Events)
	}
	wait := took * time.Duration(events) / eventsPerPollTime
	return min(max(wait, shortestPoll), longestBusyPoll)
}

// waitAfterNothing is the wait when there has been no event for so long.
func waitAfterNothing(quiet time.Duration) time.Duration {
	if quiet > idleAfter {
		return pause.OnBeat(idlePoll)
	}
	return min(max(quiet/4, shortestPoll), longestQuietPoll)
}

// The size of a chunk bounds the relay's memory: one chunk is being read while one is being appended.
const (
	baseChunkBytes = 1 << 20
	maxChunkBytes  = 12 << 20
	maxChunkEvents = 100_000
	// A script call costs as much as several events, so chunks grow with the number of streams in them.
	chunkBytesPerStream = 2 << 10
)

func chunkBytesFor(streams int) int64 {
	return min(baseChunkBytes+int64(streams)*chunkBytesPerStream, maxChunkBytes)
}
