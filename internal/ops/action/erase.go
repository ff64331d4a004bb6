package action

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Erasure reports on each place that may have a key's events.
type Erasure struct {
	Key    string  `json:"key"`
	DryRun bool    `json:"dry_run"`
	Places []Place `json:"places"`
	// OutOfReach describes what no erasure can reach, and what this one left alone because it is another stream's.
	OutOfReach []string `json:"out_of_reach"`
}

// A Place is one line of an Erasure's report. If it was not reached, Error says why.
type Place struct {
	Name    string `json:"name"`
	Events  int64  `json:"events"`
	Reached bool   `json:"reached"`
	Error   string `json:"error"`
}

// Complete reports whether every place was reached.
func (e Erasure) Complete() bool {
	return !slices.ContainsFunc(e.Places, func(p Place) bool { return !p.Reached })
}

var neverReached = []string{
	"backups, standbys that lag, and archived WAL; deleted rows also stay on disk until they are overwritten",
	"Redis's snapshots and append-only files",
	"logs and traces, which may have ids and errors",
	"whatever consumers have made of the events",
}

// An eraser finds a key's events in each place and, unless it is a dry run, deletes what it has found.
type eraser struct {
	Erasure
	redis  *redisrun.Runner
	reach  status.Reach
	owners ownership
}

// report adds a place to the Erasure. An error means that the place was not reached.
func (e *eraser) report(name string, events int64, err error) {
	place := Place{Name: name, Events: events, Reached: err == nil}
	if err != nil {
		place.Error = err.Error()
	}
	e.Places = append(e.Places, place)
}

// Erase removes a key's events from the scope's streams. It erases what it can reach, and names the rest. It can be
// run again. Each step keeps the next one's events from coming back:
//
//  1. The rows go, so that no refill or replay can send them.
//  2. Whatever a relay has read already is fenced off, so that the relay cannot append it.
//  3. The groups' inboxes learn the ids, so that no consumer parks or buries them later. Then the entries go.
//  4. The parked events and dead letters go, and then the letters' copies and what consumers have reported.
func (a Admin) Erase(
	ctx context.Context, key string, scope status.Scope, dryRun bool, progress func(float64),
) (Erasure, error) {
	if err := wire.CheckText("key", key, wire.MaxKey); err != nil {
		return Erasure{}, err
	}
	e := &eraser{
		Erasure: Erasure{Key: key, DryRun: dryRun, OutOfReach: slices.Clone(neverReached)},
		redis:   a.Redis,
	}
	if err := e.eraseRows(ctx, sourceToErase{db: a.DB, streams: scope.Streams}, progress); err != nil {
		return e.Erasure, err
	}

	// The places are looked up only now: until the rows had gone, one of them could have opened a new stream.
	var err error
	e.reach, err = a.Reach(ctx, scope)
	if err != nil {
		return e.Erasure, err
	}
	for _, source := range e.reach.Sources[1:] {
		other := sourceToErase{db: source.DB, streams: e.reach.Streams, label: " of source " + source.Identity}
		if err := e.eraseRows(ctx, other, progress); err != nil {
			return e.Erasure, inDatabase(source.Database, err)
		}
	}
	e.owners, err = loadOwnership(ctx, e.reach)
	if err != nil {
		return e.Erasure, err
	}

	entries, err := e.eraseEntries(ctx)
	e.report("streams", entries, err)
	e.eraseStored(ctx)
	copies, err := e.eraseCopies(ctx)
	e.report("copies of dead letters in STREAM:dlq", copies, err)
	if err := e.reviseReports(ctx); err != nil {
		e.report("consumers' reports in Redis", 0, err)
	}
	for _, gap := range e.reach.Gaps {
		e.report(gap.Place(), 0, errors.New(gap.Cure()))
	}
	return e.Erasure, nil
}

type sourceToErase struct {
	db *pgxpool.Pool
	// streams is nil for all of the source's streams.
	streams []string
	// label follows "the outbox" and the like in the report. It is empty for the command's own database.
	label string
}

// ofKeySQL picks the rows with the key $1, in the streams $2 or, if that is NULL, in all.
const ofKeySQL = `key = ANY (ARRAY(SELECT tailpost.spellings($1))) AND ($2::text[] IS NULL OR stream = ANY ($2))`

// eraseRows erases the key from one source's tables, and then fences off its relay.
func (e *eraser) eraseRows(ctx context.Context, source sourceToErase, progress func(float64)) error {
	// A dry run counts by the same statements. Postgres allows a SELECT with no columns, and reports its rows.
	verb := `DELETE`
	if e.DryRun {
		verb = `SELECT`
	}
	delayedSQL := verb + ` FROM tailpost.delayed WHERE ` + ofKeySQL
	outboxStepSQL := verb + ` FROM tailpost.outbox WHERE ` + ofKeySQL + ` AND id >= $3 AND id < $4`

	// Delayed events go first, because they move to the outbox when they fall due.
	delayed, err := pg.Exec(ctx, source.db, delayedSQL, e.Key, source.streams)
	if err != nil {
		return err
	}
	e.report("delayed events"+source.label, delayed, nil)

	var events int64
	err = walkOutbox(ctx, source.db, idsPerStep, progress, func(ctx context.Context, step batchlog.Step) error {
		rows, err := pg.Exec(ctx, source.db, outboxStepSQL, e.Key, source.streams, step.Low, step.High)
		events += rows
		return err
	})
	e.report("the outbox"+source.label, events, err)
	if err != nil || e.DryRun {
		return err
	}

	if err := e.fenceRelay(ctx, source); err != nil {
		e.report("events that a relay"+source.label+" has read, and may yet append", 0, err)
	}
	return nil
}

// fenceRelay moves the streams' markers to a new era. Redis then refuses the relay's next append, and the relay reads
// its rows again. It covers every stream in scope, because an earlier run may have deleted the rows and got no further.
func (e *eraser) fenceRelay(ctx context.Context, source sourceToErase) error {
	sourceID, err := status.Servers{DB: source.db}.SourceID(ctx)
	if err != nil {
		return err
	}
	var redisErr error
	err = catalog.Amend(ctx, source.db, func(tx pgx.Tx) error {
		eras, err := catalog.Eras(ctx, tx, source.streams)
		if err != nil {
			return err
		}
		// This commits even if Redis failed for some streams. The markers that did move stay moved, and would count
		// as none unless Postgres has their era.
		var moved []string
		moved, redisErr = window.New(e.redis, sourceID).Fence(ctx, eras, batchlog.End)
		return catalog.NextEra(ctx, tx, moved)
	})
	return cmp.Or(err, redisErr)
}
