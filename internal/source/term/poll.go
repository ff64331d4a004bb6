package term

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// maxLightStreams is the most streams that a read can name in order to skip the others.
const maxLightStreams = 256

// A poller sequences what has committed, which gives it a place in the log, and sends the log down the main path, page
// by page. The goroutine of run owns every field that is not atomic or a channel.
type poller struct {
	db    *pgxpool.Pool
	dozer *dozer
	// patience is how long Postgres may be silent.
	patience time.Duration
	pages    chan lane.Page
	// hasPolled is set once the outbox has been read in this term.
	hasPolled atomic.Bool

	// request asks for the next page.
	request batchlog.Request
	// idleSnapshot, unless empty, is the snapshot at which there was nothing to do. It lasts until a transaction ends.
	idleSnapshot string

	// A value in backlogs hands a backlog to sequenceBacklogs. isSequencing is set until that has finished it.
	backlogs     chan struct{}
	isSequencing atomic.Bool

	// isBehind means that the log seems to go on far beyond the last page. ahead is what was last seen of that.
	isBehind bool
	ahead    batchlog.Stretch
}

// newPoller starts after a position. Its reads fail if the log loses the anchor, since Postgres has then gone back.
func newPoller(db *pgxpool.Pool, dozer *dozer, after, anchor wire.Position, patience time.Duration) *poller {
	return &poller{
		db:       db,
		dozer:    dozer,
		patience: patience,
		pages:    make(chan lane.Page),
		backlogs: make(chan struct{}, 1),
		request: batchlog.Request{
			Anchor:    anchor,
			After:     after,
			Through:   batchlog.End,
			MaxBytes:  baseChunkBytes,
			MaxEvents: maxChunkEvents,
			Patience:  patience,
		},
	}
}

func (p *poller) run(ctx context.Context) error {
	lastEventAt := time.Now()
	for ctx.Err() == nil {
		began := time.Now()
		page, snapshot, err := p.poll(ctx)
		if err != nil {
			return fmt.Errorf("poll the outbox: %w", err)
		}
		p.hasPolled.Store(true)
		if snapshot == batchlog.More {
			p.dozer.stir()
			p.isSequencing.Store(true)
			p.backlogs <- struct{}{}
		}
		p.isBehind = p.isSequencing.Load() || len(page.Skipped) > 0 || page.Bytes > baseChunkBytes/4

		if page.To == p.request.After {
			p.idleSnapshot = snapshot
			if p.dozer.isDozing() && !p.isBehind && snapshot != "" {
				if err := p.doze(ctx, snapshot); err != nil {
					return fmt.Errorf("poll the outbox: %w", err)
				}
				p.idleSnapshot = ""
				lastEventAt = time.Now()
			}
			pause.For(ctx, waitAfterNothing(time.Since(lastEventAt)))
			continue
		}
		p.dozer.stir()
		p.idleSnapshot = ""
		lastEventAt = time.Now()
		took := lastEventAt.Sub(began)
		p.send(ctx, page)
		if !p.isBehind {
			pause.For(ctx, waitAfterEvents(page.Chunk, took))
		}
	}
	return nil
}

// doze glances at the outbox until the relay wakes, given a snapshot at which there was nothing to do.
func (p *poller) doze(ctx context.Context, snapshot string) error {
	for p.dozer.rest(ctx, lookingForWork, 0) && p.dozer.isDozing() {
		bounded, cancel := context.WithTimeout(ctx, p.patience)
		glance, err := batchlog.GlanceSince(bounded, p.db, snapshot)
		cancel()
		if err != nil {
			return err
		}
		if glance.HasEvents {
			p.dozer.stir()
		}
		snapshot = glance.Snapshot
	}
	return nil
}

// send waits until the loop has taken the page, and has the next request go on from it.
func (p *poller) send(ctx context.Context, page lane.Page) {
	select {
	case p.pages <- page:
	case <-ctx.Done():
	}
	p.request.After = page.To
	p.request.Anchor = wire.Later(p.request.Anchor, page.To)
	p.request.MaxBytes = chunkBytesFor(len(page.Runs))
}

// poll returns the next page, which ends where the last one did if there is nothing new. The snapshot is the one up to
// which all is sequenced, or batchlog.More if there is a backlog, or empty while sequenceBacklogs is at work.
func (p *poller) poll(ctx context.Context) (page lane.Page, snapshot string, err error) {
	if err := p.lookAhead(ctx); err != nil {
		return lane.Page{}, "", err
	}
	request, skipped := p.skipHeavyStreams()

	if p.isSequencing.Load() {
		chunk, err := batchlog.Read(ctx, p.db, request)
		return lane.Page{Chunk: chunk, Skipped: skipped}, "", err
	}

	if p.idleSnapshot != "" {
		current, err := p.currentSnapshot(ctx)
		if err != nil {
			return lane.Page{}, "", err
		}
		if current == p.idleSnapshot {
			return lane.Page{Chunk: wire.Chunk{To: request.After}}, current, nil
		}
	}
	chunk, snapshot, err := batchlog.SequenceAndRead(ctx, p.db, request)
	return lane.Page{Chunk: chunk, Skipped: skipped}, snapshot, err
}

// lookAhead finds out which streams fill the next stretch of the log, if the poller is behind and does not know yet.
func (p *poller) lookAhead(ctx context.Context) error {
	if !p.isBehind || p.request.After.Before(p.ahead.End) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.patience)
	defer cancel()
	ahead, err := batchlog.Ahead(ctx, p.db, p.request.After)
	if err != nil {
		return err
	}
	p.ahead = ahead
	return nil
}

// skipHeavyStreams returns the next request, without the streams whose backlog would delay the others. Their lanes
// read it by themselves.
func (p *poller) skipHeavyStreams() (request batchlog.Request, skipped []string) {
	request = p.request
	isInStretch := request.After.Before(p.ahead.End)
	if !isInStretch || len(p.ahead.Heavy) == 0 || len(p.ahead.Light) > maxLightStreams {
		return request, nil
	}
	request.Streams = append([]string{}, p.ahead.Light...) // It must not be nil, which would mean all streams.
	request.Through = p.ahead.End
	request.Anchor = wire.Later(request.Anchor, p.ahead.End)
	return request, p.ahead.Heavy
}

func (p *poller) currentSnapshot(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, p.patience)
	defer cancel()
	return batchlog.Snapshot(ctx, p.db)
}

// sequenceBacklogs sequences each backlog that run has found. It goes at the pace of Postgres, and not at that of
// Redis, because the new events of all other streams wait behind the backlog.
func (p *poller) sequenceBacklogs(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-p.backlogs:
		}
		for {
			more, err := batchlog.Sequence(ctx, p.db, p.patience)
			if err != nil {
				return fmt.Errorf("sequence a backlog: %w", err)
			}
			if !more {
				break
			}
		}
		p.isSequencing.Store(false)
	}
}
