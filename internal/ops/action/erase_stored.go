package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
)

// eraseStored erases the parked events and dead letters, and reports on each store.
func (e *eraser) eraseStored(ctx context.Context) {
	for _, database := range e.reach.Databases {
		parked, err := e.eraseParked(ctx, database)
		e.report(fmt.Sprintf("parked events in database %q", database.Name()), parked, err)

		// The letters stay if the parked events did. Without its letter a key is free, and its events would be applied.
		var letters int64
		if err == nil {
			claim := func(name group.Name) bool { return e.claimInDatabase(name, database) }
			letters, err = e.eraseLetters(ctx, database.Operator().Letters(), claim)
		}
		e.report(fmt.Sprintf("dead letters in database %q", database.Name()), letters, err)
	}

	letters, err := e.eraseLetters(ctx, deadletter.Redis{Redis: e.redis}, e.claimInScope)
	e.report("dead letters in Redis", letters, err)
}

// claimInScope reports whether the group's stream is one that the command is about. If it is not, that goes in the
// Erasure: in another stream, the same key may well stand for something else.
func (e *eraser) claimInScope(name group.Name) bool {
	if e.reach.HasStream(name.Stream) {
		return true
	}
	e.leaveAlone(fmt.Sprintf(
		"stream %q, whose groups have stored events with this key too, unless it is named with --stream", name.Stream))
	return false
}

// claimInDatabase reports whether the group's rows in the database are to be erased. If they are not, that goes in the
// Erasure. Rows of an unknown owner make it incomplete.
func (e *eraser) claimInDatabase(name group.Name, database status.Database) bool {
	if !e.claimInScope(name) {
		return false
	}
	place := places.Place{Stream: name.Stream, Group: name.Group, Database: database.Identity}
	owner := e.owners.ownerOf(place)
	if owner == thisStream {
		return true
	}

	what := describeStored(name, database)
	why := e.owners.whyLeftAlone(place)
	isReported := slices.ContainsFunc(e.Places, func(p Place) bool { return p.Name == what })
	if owner == otherStream {
		e.leaveAlone(what + ": " + why)
	} else if !isReported {
		e.report(what, 0, errors.New(why))
	}
	return false
}

func (e *eraser) leaveAlone(note string) {
	if !slices.Contains(e.OutOfReach, note) {
		e.OutOfReach = append(e.OutOfReach, note)
	}
}

// queuesOfKeySQL finds the queue of parked events that each group of the namespace $2 has for the key $1.
const queuesOfKeySQL = `
	SELECT w.id, w.stream, w.group_name, (SELECT count(*) FROM tailpost.parked WHERE key_id = w.id)
	FROM tailpost.waiting w
	WHERE w.key = ANY (ARRAY(SELECT tailpost.spellings($1))) AND coalesce(w.namespace, $2) = $2`

func (e *eraser) eraseParked(ctx context.Context, database status.Database) (int64, error) {
	type queue struct {
		ID     []byte
		Stream string
		Group  string
		Events int64
	}
	queues, err := pg.All(ctx, database.DB, pgx.RowToStructByPos[queue], queuesOfKeySQL,
		e.Key, string(database.Namespace))
	if err != nil {
		return 0, err
	}
	var ids [][]byte
	var events int64
	for _, q := range queues {
		claimed := e.claimInDatabase(group.Name{Stream: q.Stream, Group: q.Group}, database)
		if claimed {
			ids = append(ids, q.ID)
			events += q.Events
		}
	}
	if e.DryRun || len(ids) == 0 {
		return events, nil
	}
	return events, database.Operator().EraseParked(ctx, ids)
}

// eraseLetters erases the key's dead letters in the groups that claim accepts.
func (e *eraser) eraseLetters(ctx context.Context, store deadletter.Store, claim func(group.Name) bool) (int64, error) {
	counts, err := store.Counts(ctx, deadletter.Filter{Key: e.Key})
	if err != nil {
		return 0, err
	}
	var letters int64
	for _, count := range counts {
		claimed := claim(group.Name{Stream: count.Stream, Group: count.Group})
		if !claimed {
			continue
		}
		letters += count.Letters
		if e.DryRun {
			continue
		}
		ofGroup := deadletter.Filter{Key: e.Key, Stream: count.Stream, Group: count.Group}
		chosen, err := store.Choose(ctx, ofGroup)
		if err != nil {
			return letters, err
		}
		if _, err := store.Erase(ctx, chosen); err != nil {
			return letters, err
		}
	}
	return letters, nil
}

// reviseReports takes the key and its errors out of what consumers have reported in Redis. Those that have stopped
// would leave them there for good.
func (e *eraser) reviseReports(ctx context.Context) error {
	if e.DryRun {
		return nil
	}
	// The places are recorded first: a census may not survive its revision, and may be all that tells of a database.
	own := e.reach.Sources[0]
	if err := places.Save(ctx, own.DB, own.Record, e.reach.Seen.Places); err != nil {
		return err
	}
	var firstErr error
	for _, seen := range e.reach.Seen.Groups {
		if seen.Census == nil {
			continue
		}
		err := group.ReviseReports(ctx, e.redis, seen.Name, func(census group.Census) (group.Census, error) {
			return e.reviseCensus(ctx, seen.Name, census)
		})
		firstErr = cmp.Or(firstErr, err)
	}
	return firstErr
}

// reviseCensus counts again if the group's database is within reach. Otherwise it only takes the key out.
func (e *eraser) reviseCensus(ctx context.Context, name group.Name, census group.Census) (group.Census, error) {
	isEmpty := census.DeadLetters == 0 && census.Keys == 0
	homes := e.databasesWithID(census.Database)
	// With several, there is no telling which one the group uses.
	if len(homes) == 1 && !isEmpty {
		return homes[0].Operator().Census(ctx, name)
	}
	if census.Oldest.Key == e.Key {
		census.Oldest = group.Waiter{}
	}
	return census, nil
}

// databasesWithID may return several, because a copy has the identity of its original.
func (e *eraser) databasesWithID(identity string) []status.Database {
	var matching []status.Database
	for _, database := range e.reach.Databases {
		if database.Identity == identity {
			matching = append(matching, database)
		}
	}
	return matching
}
