package term

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// The relay polls. NOTIFY would make business commits queue on a server-wide lock, and never
// arrives through PgBouncer.
const (
	minBusyPoll, maxBusyPoll = time.Millisecond, 20 * time.Millisecond
	quietPoll, idlePoll      = 25 * time.Millisecond, 50 * time.Millisecond
	idleAfter                = 5 * time.Second
)

// afterEvents is the wait after a poll that found some. It is long only if polls are slow and events
// many, which is when the business needs the database.
func afterEvents(found batchlog.Chunk, took time.Duration) time.Duration {
	events := 0
	for _, run := range found.Runs {
		events += len(run.Events)
	}
	return min(max(took*time.Duration(events)/16, minBusyPoll), maxBusyPoll)
}

// afterNothing is the wait when there has been no event for so long.
func afterNothing(quiet time.Duration) time.Duration {
	if quiet > idleAfter {
		return pause.OnBeat(idlePoll)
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

func chunkSize(streams int) int64 {
	return min(chunkBytes+int64(streams)*chunkBytesPerStream, maxChunkBytes)
}

// maxLight is the most streams that a read can name, in order to skip the others.
const maxLight = 256

// A page is a chunk of the main path.
type page struct {
	batchlog.Chunk
	// skipped are streams whose events are left out, since they have a backlog that would delay the others.
	skipped []string
}

// A poller sequences what has committed and sends the log down the main path, page by page.
type poller struct {
	db      *pgxpool.Pool
	pages   chan page
	polled  *atomic.Bool
	request batchlog.Request
	// exhausted is the snapshot at which there was nothing to do.
	exhausted string

	// sequencing is set while sequenceBacklogs has a backlog, which a value in backlogs hands to it.
	sequencing atomic.Bool
	backlogs   chan struct{}
	// behind means that the log seems to go on far beyond the last page. ahead is what was last seen of that.
	behind bool
	ahead  batchlog.Stretch
}

func newPoller(db *pgxpool.Pool, after, anchor wire.Position, polled *atomic.Bool, patience time.Duration) *poller {
	return &poller{
		db: db, pages: make(chan page), polled: polled, backlogs: make(chan struct{}, 1),
		request: batchlog.Request{Anchor: anchor, After: after, Through: batchlog.End, MaxBytes: chunkBytes, MaxEvents: maxChunkEvents, Patience: patience},
	}
}

func (p *poller) run(ctx context.Context) error {
	lastEvent := time.Now()
	for wait := time.Duration(0); pause.For(ctx, wait); {
		began := time.Now()
		next, snapshot, err := p.poll(ctx)
		if err != nil {
			return fmt.Errorf("poll the outbox: %w", err)
		}
		p.polled.Store(true)
		if snapshot == batchlog.More {
			p.sequencing.Store(true)
			p.backlogs <- struct{}{}
		}
		p.behind = p.sequencing.Load() || len(next.skipped) > 0 || next.Bytes > chunkBytes/4
		if next.To == p.request.After {
			p.exhausted, wait = snapshot, afterNothing(time.Since(lastEvent))
			continue
		}

		p.exhausted, lastEvent, wait = "", time.Now(), afterEvents(next.Chunk, time.Since(began))
		if p.behind {
			wait = 0
		}
		select {
		case p.pages <- next:
		case <-ctx.Done():
		}
		p.request.After, p.request.Anchor, p.request.MaxBytes = next.To, wire.Later(p.request.Anchor, next.To), chunkSize(len(next.Runs))
	}
	return nil
}

// poll returns no snapshot if it has not sequenced.
func (p *poller) poll(ctx context.Context) (next page, snapshot string, err error) {
	request := p.request
	if p.behind && !request.After.Before(p.ahead.End) {
		if p.ahead, err = briefly(ctx, request.Patience, func(ctx context.Context) (batchlog.Stretch, error) { return batchlog.Ahead(ctx, p.db, request.After) }); err != nil {
			return next, "", err
		}
	}
	if request.After.Before(p.ahead.End) && len(p.ahead.Heavy) > 0 && len(p.ahead.Light) <= maxLight {
		request.Streams, request.Through, next.skipped = append([]string{}, p.ahead.Light...), p.ahead.End, p.ahead.Heavy
		request.Anchor = wire.Later(request.Anchor, p.ahead.End)
	}
	if p.sequencing.Load() {
		next.Chunk, err = batchlog.Read(ctx, p.db, request)
		return next, "", err
	}

	if p.exhausted != "" {
		snapshot, err = briefly(ctx, request.Patience, func(ctx context.Context) (string, error) { return batchlog.Snapshot(ctx, p.db) })
		if err != nil || snapshot == p.exhausted {
			return page{Chunk: batchlog.Chunk{To: request.After}}, snapshot, err
		}
	}
	next.Chunk, snapshot, err = batchlog.SequenceAndRead(ctx, p.db, request)
	return next, snapshot, err
}

// sequenceBacklogs goes at Postgres's pace, and not at that of Redis: new events of other streams wait for it.
func (p *poller) sequenceBacklogs(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-p.backlogs:
		}
		for more := true; more; {
			var err error
			if more, err = batchlog.Sequence(ctx, p.db, p.request.Patience); err != nil {
				return fmt.Errorf("sequence a backlog: %w", err)
			}
		}
		p.sequencing.Store(false)
	}
}

func briefly[T any](ctx context.Context, patience time.Duration, statement func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return statement(ctx)
}
