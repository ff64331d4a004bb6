package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/group"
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
	// OutOfReach is what no erasure can reach.
	OutOfReach []string `json:"out_of_reach"`
}

// A Place is one of those. If it was not reached, Error says why.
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

var outOfReach = []string{
	"backups, standbys that lag, and archived WAL; deleted rows also stay on disk until they are overwritten",
	"Redis's snapshots and append-only files",
	"logs and traces, which may have ids and errors",
	"whatever consumers have made of the events",
}

// An eraser finds a key's events in each place and, unless it is a dry run, deletes what it has found.
type eraser struct {
	Erasure
	redis *redisrun.Runner
	reach status.Reach
}

func (e *eraser) report(name string, events int64, err error) {
	p := Place{Name: name, Events: events, Reached: err == nil}
	if err != nil {
		p.Error = err.Error()
	}
	e.Places = append(e.Places, p)
}

// Erase removes a key's events from the scope's streams. Each step keeps the next one's events from coming back: the
// rows go first, so that no refill or replay can send them; then whatever a relay has read is fenced off; then the
// consumers' inboxes learn the ids, so that none parks or buries them later; and only then do the copies go.
//
// It erases what it can reach, and names the rest. It can be run again.
func (a Admin) Erase(ctx context.Context, key string, scope status.Scope, dryRun bool, progress func(float64)) (Erasure, error) {
	if err := wire.CheckText("key", key, wire.MaxKey); err != nil {
		return Erasure{}, err
	}
	e := &eraser{Erasure: Erasure{Key: key, DryRun: dryRun, OutOfReach: slices.Clone(outOfReach)}, redis: a.Redis}
	if err := e.eraseFromSource(ctx, a.DB, "", scope.Streams, progress); err != nil {
		return e.Erasure, err
	}
	// Only now is it certain that the key's events go to no further stream.
	var err error
	e.reach, err = a.Reach(ctx, scope)
	if err != nil {
		return e.Erasure, err
	}
	for _, s := range e.reach.Sources[1:] {
		if err := e.eraseFromSource(ctx, s.DB, " of source "+s.Identity, e.reach.Streams, progress); err != nil {
			return e.Erasure, fmt.Errorf("database %q: %w", s.Name(), err)
		}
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

// eraseFromSource erases the rows of the streams or, if that is nil, of all. whose ends the names of its places.
func (e *eraser) eraseFromSource(ctx context.Context, db *pgxpool.Pool, whose string, streams []string, progress func(float64)) error {
	verb := `DELETE`
	if e.DryRun {
		verb = `SELECT`
	}
	const matching = ` WHERE key = ANY (ARRAY(SELECT tailpost.spellings($1))) AND ($2::text[] IS NULL OR stream = ANY ($2))`

	// These go first, because they move to the outbox.
	delayed, err := pg.Exec(ctx, db, verb+` FROM tailpost.delayed`+matching, e.Key, streams)
	if err != nil {
		return err
	}
	e.report("delayed events"+whose, delayed, nil)

	var events int64
	inStep := verb + ` FROM tailpost.outbox` + matching + ` AND id >= $3 AND id < $4`
	err = batchlog.Walk(ctx, db, math.MaxInt64, idsPerStep, func(ctx context.Context, step batchlog.Step) (bool, error) {
		rows, err := pg.Exec(ctx, db, inStep, e.Key, streams, step.Low, step.High)
		events += rows
		progress(step.Done)
		return true, err
	})
	e.report("the outbox"+whose, events, err)
	if err != nil || e.DryRun {
		return err
	}

	if err := e.fence(ctx, db, streams); err != nil {
		e.report("events that a relay"+whose+" has read, and may yet append", 0, err)
	}
	return nil
}

// fence covers every stream in scope: an earlier run may have deleted the rows, and got no further.
func (e *eraser) fence(ctx context.Context, db *pgxpool.Pool, streams []string) error {
	source, err := status.Servers{DB: db}.SourceID(ctx)
	if err != nil {
		return err
	}
	var unreached error
	err = catalog.Amend(ctx, db, func(tx pgx.Tx) error {
		eras, err := catalog.Eras(ctx, tx, streams)
		if err != nil {
			return err
		}
		// Markers that have moved stay so, and would count as none unless their era is committed.
		var moved []string
		moved, unreached = window.New(e.redis, source).Fence(ctx, eras, batchlog.End)
		return catalog.NextEra(ctx, tx, moved)
	})
	return cmp.Or(err, unreached)
}

// redisDown spares each stream a wait for a Redis that is known not to answer.
func (e *eraser) redisDown() error {
	if err := e.reach.Seen.Err; err != nil && redisrun.Unreachable(err) {
		return err
	}
	return nil
}

// eraseEntries goes on after a failure, and returns the first.
func (e *eraser) eraseEntries(ctx context.Context) (int64, error) {
	if err := e.redisDown(); err != nil {
		return 0, err
	}
	groups := e.reach.GroupsByStream()
	var total int64
	var failure error
	for _, stream := range e.reach.Streams {
		keys, err := status.ShardKeys(ctx, e.redis, stream)
		failure = cmp.Or(failure, err)
		for _, key := range keys {
			entries, err := e.eraseFromKey(ctx, key, func(found []window.Found) error {
				return errors.Join(e.markErased(ctx, stream, found), e.forgetTries(ctx, key, groups[stream], found))
			})
			total += entries
			failure = cmp.Or(failure, err)
		}
	}
	return total, failure
}

func (e *eraser) eraseCopies(ctx context.Context) (int64, error) {
	if err := e.redisDown(); err != nil {
		return 0, err
	}
	var total int64
	var failure error
	for _, stream := range e.reach.Streams {
		copies, err := e.eraseFromKey(ctx, wire.DeadStream(stream), func([]window.Found) error { return nil })
		total += copies
		failure = cmp.Or(failure, err)
	}
	return total, failure
}

// eraseFromKey calls prepare before it deletes entries. If that fails they stay, since only they tell another run
// what is left to do.
func (e *eraser) eraseFromKey(ctx context.Context, key string, prepare func([]window.Found) error) (int64, error) {
	var entries int64
	err := window.ScanAll(ctx, e.redis, key, window.Match{Field: "key", Value: e.Key}, func(found []window.Found) error {
		entries += int64(len(found))
		if e.DryRun {
			return nil
		}
		if err := prepare(found); err != nil {
			return err
		}
		_, err := window.New(e.redis, e.reach.Sources[0].Identity).Delete(ctx, key, "", found)
		return err
	})
	if status.Unanswered(window.Survey{Err: err}) {
		return entries, fmt.Errorf("key %q: %w", key, err)
	}
	return entries, nil
}

// markErased tells each group's databases to skip the entries' events.
func (e *eraser) markErased(ctx context.Context, stream string, found []window.Found) error {
	var ids []string
	for _, entry := range found {
		if entry.EventID != "" && wire.CheckText("event id", entry.EventID, wire.MaxName) == nil {
			ids = append(ids, entry.EventID)
		}
	}
	for _, place := range e.reach.Places {
		if place.Stream != stream || place.IsSource() {
			continue
		}
		for _, d := range e.reach.Databases {
			if d.Identity != place.Database {
				continue
			}
			if err := d.Operator().MarkErased(ctx, stream, place.Group, ids); err != nil {
				return fmt.Errorf("database %q: %w", d.Name(), err)
			}
		}
	}
	return nil
}

func (e *eraser) forgetTries(ctx context.Context, key string, groups []string, found []window.Found) error {
	ids := make([]wire.EntryID, len(found))
	for i, entry := range found {
		ids[i] = entry.ID
	}
	for _, name := range groups {
		if err := group.ForgetTries(ctx, e.redis, key, name, ids); err != nil {
			return err
		}
	}
	return nil
}
