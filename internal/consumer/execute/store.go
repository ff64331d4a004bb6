package execute

import (
	"context"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/wire"
)

// note records the tries of the items with these indexes, beside their events. A failed entry stays
// pending where it is: adding it to the stream again would reorder it, and show it to other groups.
func (r *run) note(ctx context.Context, indexes []int) error {
	var entries []group.Pending
	var stored []store.Item
	for _, i := range indexes {
		if it := r.items[i]; it.Place == schedule.InStream {
			entries = append(entries, group.Pending{Session: r.job.Sessions[r.at[i]], ID: it.Entry, Tries: it.Tries})
		} else {
			stored = append(stored, it)
		}
	}
	if len(stored) > 0 {
		return r.Store.Note(ctx, stored, r.job.Last)
	}
	return group.Note(ctx, r.Redis, entries)
}

func (r *run) noteAttempt(ctx context.Context) ([]schedule.Outcome, error) {
	if err := r.note(ctx, []int{0}); err != nil {
		return nil, err
	}
	switch it := r.items[0]; {
	case r.job.Last && it.Place == schedule.Dead:
		r.Telemetry.died(r.Letter(it))
	case !r.job.Last && it.Tries.Strikes == 0:
		r.Telemetry.retrying(it.Decoded.ID, it.Tries)
	}
	return outcomesOf(schedule.Done), nil
}

func (r *run) park(ctx context.Context) ([]schedule.Outcome, error) {
	kinds, err := r.Store.Park(ctx, r.items)
	return outcomesOf(kinds...), err
}

func (r *run) bury(ctx context.Context) ([]schedule.Outcome, error) {
	kind, err := r.Store.Bury(ctx, r.items[0])
	if err == nil && kind == schedule.Done {
		letter := r.Letter(r.items[0])
		r.Telemetry.died(letter)
		if err := deadletter.Copy(ctx, r.Redis, letter); err != nil {
			r.Telemetry.Log.Warn("dead letter stored, but not copied to "+wire.DeadStream(r.Stream), "event_id", letter.EventID, "error", err)
		}
	}
	return outcomesOf(kind), err
}
