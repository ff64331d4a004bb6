package action

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// eraseStored takes the parked events first, or they would go on once their dead letter has gone.
func (e *eraser) eraseStored(ctx context.Context) {
	for _, d := range e.reach.Databases {
		parked, err := e.eraseParked(ctx, d)
		e.report(fmt.Sprintf("parked events in database %q", d.Name()), parked, err)
		var letters int64
		if err == nil {
			letters, err = e.eraseLetters(ctx, deadletter.Postgres{DB: d.DB})
		}
		e.report(fmt.Sprintf("dead letters in database %q", d.Name()), letters, err)
	}
	letters, err := e.eraseLetters(ctx, deadletter.Redis{Redis: e.redis})
	e.report("dead letters in Redis", letters, err)
}

// leaveAlone notes a stream that is out of scope and has the key too. There it may well stand for something else.
func (e *eraser) leaveAlone(stream string) {
	note := fmt.Sprintf("stream %q, whose groups have stored events with this key too, unless it is named with --stream", stream)
	if !slices.Contains(e.OutOfReach, note) {
		e.OutOfReach = append(e.OutOfReach, note)
	}
}

func (e *eraser) eraseParked(ctx context.Context, d status.Database) (int64, error) {
	queues, err := d.Operator().ParkedKeys(ctx, e.Key)
	if err != nil {
		return 0, err
	}
	var ids [][]byte
	var events int64
	for _, queue := range queues {
		if !e.reach.HasStream(queue.Stream) {
			e.leaveAlone(queue.Stream)
			continue
		}
		ids = append(ids, queue.ID)
		events += queue.Events
	}
	if e.DryRun || len(ids) == 0 {
		return events, nil
	}
	return events, d.Operator().EraseParked(ctx, ids)
}

func (e *eraser) eraseLetters(ctx context.Context, store deadletter.Store) (int64, error) {
	counts, err := store.Counts(ctx, deadletter.Filter{Key: e.Key})
	if err != nil {
		return 0, err
	}
	var letters int64
	for _, count := range counts {
		if !e.reach.HasStream(count.Stream) {
			e.leaveAlone(count.Stream)
			continue
		}
		letters += count.Letters
		if e.DryRun {
			continue
		}
		if _, err := store.Discard(ctx, deadletter.Filter{Key: e.Key, Stream: count.Stream, Group: count.Group}); err != nil {
			return letters, err
		}
	}
	return letters, nil
}

// reviseReports takes the key and its errors out of what consumers have reported. Those that have stopped would
// leave them there for good.
func (e *eraser) reviseReports(ctx context.Context) error {
	if e.DryRun {
		return nil
	}
	// A census may not survive this, and may be all that tells of a database.
	own := e.reach.Sources[0]
	if err := places.Save(ctx, own.DB, own.Record, e.reach.Seen.Places); err != nil {
		return err
	}
	var failure error
	for _, g := range e.reach.Seen.Groups {
		if g.Census == nil {
			continue
		}
		err := group.ReviseReports(ctx, e.redis, g.Name, func(census group.Census) (group.Census, error) {
			return e.reviseCensus(ctx, g.Name, census)
		})
		failure = cmp.Or(failure, err)
	}
	return failure
}

// reviseCensus counts again if the group's database is within reach.
func (e *eraser) reviseCensus(ctx context.Context, name group.Name, census group.Census) (group.Census, error) {
	isEmpty := census.DeadLetters == 0 && census.Keys == 0
	// A copy has the identity of its original, and then there is no telling which one the group uses.
	homes := slices.DeleteFunc(slices.Clone(e.reach.Databases), func(d status.Database) bool { return d.Identity != census.Database })
	if len(homes) == 1 && !isEmpty {
		return homes[0].Operator().Census(ctx, name)
	}
	if census.Oldest.Key == e.Key {
		census.Oldest = group.Waiter{}
	}
	return census, nil
}
