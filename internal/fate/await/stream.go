package await

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

const (
	// streamPoll is the shortest rest between two looks at a stream.
	streamPoll = 20 * time.Millisecond
	// streamRoundTimeout allows for reading the records of a million parked events.
	streamRoundTimeout = time.Minute
)

// Stream waits until the groups have finished with all the stream's events that had committed when it began. An event
// that was skipped or discarded is finished. Its error is a *Failure, unless an argument is wrong.
func (w *Watcher) Stream(ctx context.Context, name string, request Request) error {
	if err := wire.CheckStream(name); err != nil {
		return err
	}
	if err := request.check(); err != nil {
		return err
	}
	wait := newCatchUp(w.observer.Redis, request)
	about := Failure{Stream: name}
	var end endOfLog
	return poll(ctx, about, func(ctx context.Context) (standing, error) {
		if !end.isKnown() {
			later, err := w.readEnd(ctx, &name, end.Snapshot)
			if err != nil {
				return standing{}, err
			}
			end = later
		}
		source, err := fate.LoadSource(ctx, w.observer.DB, []string{name})
		if err != nil {
			return standing{}, err
		}
		if !end.isKnown() {
			return awaitRelay(about, source), nil
		}
		return wait.look(ctx, source, source.Streams[name], end.position())
	})
}

// All waits until the kit's groups have finished with all the database's events, also those that are written
// meanwhile. Delayed events count once they are due. Its error is a *Failure.
func (w *Watcher) All(ctx context.Context) error {
	return poll(ctx, Failure{}, func(ctx context.Context) (standing, error) {
		end, err := w.readEnd(ctx, nil, nil)
		if err != nil {
			return standing{}, err
		}
		source, err := fate.LoadSource(ctx, w.observer.DB, nil)
		if err != nil {
			return standing{}, err
		}
		// Until the checkpoint has passed its first event, a stream may have no lane.
		if !end.isKnown() || source.Checkpoint.Before(end.position()) {
			return awaitRelay(Failure{}, source), nil
		}

		wait := newCatchUp(w.observer.Redis, Request{MayHaveNoGroup: true})
		overall := done
		for _, name := range slices.Sorted(maps.Keys(source.Streams)) {
			own, err := wait.look(ctx, source, source.Streams[name], end.position())
			if err != nil {
				return standing{}, err
			}
			overall = overall.and(own)
		}
		if !overall.isDone {
			return overall, nil
		}

		// A handler's events commit before its own event counts as finished, so they show now.
		endNow, err := w.readEnd(ctx, nil, nil)
		if err != nil {
			return standing{}, err
		}
		if !endNow.isKnown() || endNow.position().Batch > end.position().Batch {
			return standing{Failure: Failure{Detail: "events are still being written"}}, nil
		}
		return done, nil
	})
}

// poll calls look until the wait is over or ctx ends.
func poll(ctx context.Context, about Failure, look func(context.Context) (standing, error)) error {
	latest := standing{Failure: about}
	latest.Detail = "the servers have yet to answer"
	for failures := 0; ; {
		began := time.Now()
		roundCtx, cancel := context.WithTimeout(ctx, streamRoundTimeout)
		current, err := look(roundCtx)
		cancel()
		rest := max(streamPoll, 4*time.Since(began))
		switch {
		case err == nil:
			latest = current
			failures = 0
		case ctx.Err() == nil:
			latest = afterError(about, err)
			failures++
			rest = pause.Backoff(failures)
		}
		if latest.isOver() || !pause.For(ctx, rest) {
			return latest.result(ctx.Err())
		}
	}
}

// An endOfLog is a position that no event of a snapshot is beyond. Batch and ID are nil while some are not sequenced.
type endOfLog struct {
	Snapshot  *string
	Batch, ID *int64
}

func (e endOfLog) isKnown() bool           { return e.Batch != nil }
func (e endOfLog) position() wire.Position { return wire.Position{Batch: *e.Batch, ID: *e.ID} }

// readEnd is about all streams if stream is nil, and takes a snapshot if that is nil.
func (w *Watcher) readEnd(ctx context.Context, stream, snapshot *string) (endOfLog, error) {
	const sql = `SELECT snapshot, batch, id FROM tailpost.end_of_stream($1::text, $2::text)`
	return pg.One(ctx, w.observer.DB, pgx.RowToStructByPos[endOfLog], sql, stream, snapshot)
}

func awaitRelay(about Failure, source fate.Source) standing {
	about.Detail = "events are waiting in Postgres"
	if !source.RelayWorks {
		about.Detail += ", because no relay is working"
	}
	return standing{Failure: about}
}
