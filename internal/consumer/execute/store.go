package execute

import (
	"context"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/wire"
)

// This file has the actions that call no handler.

// saveTries saves the Tries of the items with these indexes, wherever their events are: in Redis for an entry,
// and otherwise in the store.
//
// A failed entry stays pending where it is. To add it to the stream again would reorder it, and show it to other groups.
func (r *run) saveTries(ctx context.Context, indexes []int) error {
	var entries []group.Pending
	var stored []store.Item
	for _, i := range indexes {
		item := r.items[i]
		if item.Place != store.InStream {
			stored = append(stored, item)
			continue
		}
		inJob := r.eventIndex[i]
		entries = append(entries, group.Pending{
			Session: r.job.Sessions[inJob],
			ID:      r.job.Events[inJob].Entry,
			Tries:   item.Tries,
		})
	}
	// A job's events are all in one place, so at most one of the lists has any.
	if len(stored) > 0 {
		return r.Store.SaveTries(ctx, stored, r.job.Last)
	}
	return group.Note(ctx, r.Redis, entries)
}

// saveAttempt saves the tries of the job's one item. Only now does a failure count, so only now is it reported.
func (r *run) saveAttempt(ctx context.Context) error {
	if err := r.saveTries(ctx, []int{0}); err != nil {
		return err
	}
	item := r.items[0]
	switch {
	case r.job.Last && item.Place == store.Dead:
		// A letter's retry has failed. Any other event's last attempt is reported when it is buried.
		r.Telemetry.reportDead(r.Letter(item))
	case r.job.Cause == schedule.FreeTry:
		r.Telemetry.reportFreeTry(item.Decoded, item.Tries)
	case r.job.Cause == schedule.UsedAttempt && !r.job.Last:
		r.Telemetry.reportRetry(item.Decoded.ID, item.Tries)
	}
	r.outcome(0).Kind = schedule.Done
	return nil
}

// park moves the items to Postgres.
func (r *run) park(ctx context.Context) error {
	verdicts, err := r.Store.Park(ctx, r.items)
	if err != nil {
		return err
	}
	for i, verdict := range verdicts {
		r.outcome(i).Kind = kindOfVerdict(verdict, schedule.Done)
	}
	return nil
}

// bury makes the job's one item a dead letter.
func (r *run) bury(ctx context.Context) error {
	verdict, err := r.Store.Bury(ctx, r.items[0])
	for err == nil && verdict == store.Reused {
		r.items[0] = r.items[0].UnderOwnID()
		r.items[0].Tries.Error = store.ReuseError
		verdict, err = r.Store.Bury(ctx, r.items[0])
	}
	if err != nil {
		return err
	}
	r.outcome(0).Kind = kindOfVerdict(verdict, schedule.Done)
	if verdict != store.New {
		return nil
	}

	letter := r.Letter(r.items[0])
	r.Telemetry.reportDead(letter)
	if err := deadletter.Copy(ctx, r.Redis, letter); err != nil {
		message := "dead letter stored, but not copied to " + wire.DeadStream(r.Stream)
		r.Telemetry.Log.Warn(message, "event_id", letter.EventID, "error", err)
	}
	return nil
}
