package term

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/wire"
)

// A reader reads the log for the lanes that are behind, one read at a time, so that the main path
// never waits for a slow one.
type reader struct {
	reads   chan *lane.Read
	results chan fetched
	busy    bool
	// closingIn has the main path stand still, for an upkeepTick at most, during what may be the last read.
	// Otherwise no lane would ever be level with a busy one.
	closingIn bool
}

type fetched struct {
	read  *lane.Read
	chunk batchlog.Chunk
	err   error
}

func newReader() reader {
	return reader{reads: make(chan *lane.Read, 1), results: make(chan fetched, 1)}
}

func (r *reader) run(ctx context.Context, db *pgxpool.Pool, patience time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case read := <-r.reads:
			chunk, err := batchlog.Read(ctx, db, batchlog.Request{
				Anchor: read.Through, After: read.After, Through: read.Through, Streams: read.Streams,
				MaxBytes: chunkSize(read.Width()), MaxEvents: min(read.Room, maxChunkEvents), Patience: patience << min(read.Failures, 5),
			})
			r.results <- fetched{read, chunk, err}
		}
	}
}

func (r *reader) start(read *lane.Read, closingIn bool) {
	if read != nil {
		r.busy, r.closingIn = true, closingIn
		r.reads <- read
	}
}

// catchUpDue fires when some lane that is behind can go on.
func (t *term) catchUpDue() <-chan time.Time {
	if at, ok := t.table.Due(t.reader.busy); ok {
		return time.After(time.Until(at))
	}
	return nil
}

// catchUp takes one step for the lanes that are off the main path.
func (t *term) catchUp(ctx context.Context) error {
	if err := t.check(ctx, t.lanes().In(lane.Unchecked, maxChecked)); err != nil {
		return err
	}
	for _, l := range t.table.In(lane.Clearing, 4) {
		if err := t.clear(ctx, l); err != nil {
			return err
		}
	}
	if !t.reader.busy {
		t.reader.start(t.lanes().NextRead(nil, wire.Position{}), true)
	}
	return nil
}

func (t *term) deliverRead(ctx context.Context, f fetched) {
	t.reader.busy, t.reader.closingIn = false, false
	if f.err != nil {
		if ctx.Err() == nil {
			t.lanes().ReadFailed(f.read, f.err)
		}
		return
	}
	if f.chunk.To.Before(f.read.Through) {
		t.reader.start(t.lanes().NextRead(f.read, f.chunk.To), false)
	}
	if t.deliver(ctx, t.lanes().ReadLoads(f.read, f.chunk)) {
		t.table.Took(f.read, f.chunk)
	}
}
