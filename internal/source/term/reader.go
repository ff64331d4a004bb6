package term

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/wire"
)

// A reader reads the log for the lanes that are behind, beside the loop, so that the main path never waits for a slow
// read. The table asks for one read at a time, so a send on either channel never blocks.
type reader struct {
	db *pgxpool.Pool
	// patience is how long Postgres may take to answer. It grows with each failure, in case the read is only slow.
	patience wire.Backoff
	requests chan lane.Read
	results  chan lane.ReadDone
}

// maxPatienceFactor is how many times the usual silence a read may take at most.
const maxPatienceFactor = 32

func newReader(db *pgxpool.Pool, silence time.Duration) *reader {
	return &reader{
		db:       db,
		patience: wire.Backoff{First: silence, Longest: maxPatienceFactor * silence},
		requests: make(chan lane.Read, 1),
		results:  make(chan lane.ReadDone, 1),
	}
}

func (r *reader) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case read := <-r.requests:
			chunk, err := batchlog.Read(ctx, r.db, batchlog.Request{
				Anchor:    read.Through,
				After:     read.After,
				Through:   read.Through,
				Streams:   read.Streams,
				MaxBytes:  chunkBytesFor(read.Lanes),
				MaxEvents: min(read.Room, maxChunkEvents),
				Patience:  r.patience.After(read.Failures + 1),
			})
			r.results <- lane.ReadDone{Chunk: chunk, Err: err}
		}
	}
}
