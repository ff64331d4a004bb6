package execute

import (
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/pg"
)

// toStoreEvent returns the part of a scheduler's event that the store needs.
func toStoreEvent(event schedule.Event) store.Event {
	var place store.Place
	switch event.Place {
	case schedule.InStream:
		place = store.InStream
	case schedule.Parked:
		place = store.Parked
	case schedule.Dead:
		place = store.Dead
	}
	row := event.Row
	return store.Event{
		Place:  place,
		Key:    event.Key,
		Row:    store.Row{ID: row.ID, EntryName: row.EntryName, KeyID: row.KeyID, Number: row.N},
		Fields: event.Fields,
		Tries:  event.Tries,
	}
}

// fromStoreEvent is the reverse of toStoreEvent.
func fromStoreEvent(event store.Event) schedule.Event {
	var place schedule.Place
	switch event.Place {
	case store.InStream:
		place = schedule.InStream
	case store.Parked:
		place = schedule.Parked
	case store.Dead:
		place = schedule.Dead
	}
	row := event.Row
	return schedule.Event{
		Place:  place,
		Key:    event.Key,
		Row:    schedule.Row{ID: row.ID, EntryName: row.EntryName, KeyID: row.KeyID, N: row.Number},
		Fields: event.Fields,
		Tries:  event.Tries,
	}
}

// kindOfVerdict translates the verdict on a claim. What a successful claim means depends on what it was for,
// so the caller says: a new event is Done once it is parked or buried, and NotRun after a mere look.
func kindOfVerdict(verdict store.Verdict, ifNew schedule.Kind) schedule.Kind {
	switch verdict {
	case store.New:
		return ifNew
	case store.Known:
		return schedule.Duplicate
	case store.KeyParked:
		return schedule.Waits
	case store.KeyNotParked:
		return schedule.Free
	case store.KeyLocked:
		return schedule.Busy
	case store.Reused, store.AfterReused:
		return schedule.NotRun
	}
	return schedule.NotRun
}

// outcomeOfVerdict translates the verdict on an event that was to be handled. It is NotRun for one that is new.
func outcomeOfVerdict(verdict store.Verdict) schedule.Outcome {
	if verdict == store.Reused {
		return schedule.Outcome{Kind: schedule.Permanent, Error: store.ReuseError}
	}
	return schedule.Outcome{Kind: kindOfVerdict(verdict, schedule.NotRun)}
}

// outcomeOfCall translates the result of a call of the user's code.
func outcomeOfCall(result handler.Result) schedule.Outcome {
	outcome := schedule.Outcome{Error: result.Error, Asked: result.HasDelay, Delay: result.Delay}
	outcome.Abandoned = result.Abandoned
	switch result.Status {
	case handler.Succeeded:
		outcome.Kind = schedule.Done
	case handler.Failed:
		outcome.Kind = schedule.Failed
	case handler.FailedPermanently:
		outcome.Kind = schedule.Permanent
	case handler.ServiceUnavailable:
		outcome.Kind = schedule.Unavailable
	case handler.Conflicted:
		outcome.Kind = schedule.Conflict
	}
	return outcome
}

// outcomeOfError translates an error of the kit's own, for which no event is at fault.
func outcomeOfError(err error) schedule.Outcome {
	kind := schedule.Outage
	switch {
	case store.IsLocked(err):
		kind = schedule.Busy
	case pg.IsConflict(err):
		kind = schedule.Conflict
	}
	return schedule.Outcome{Kind: kind, Error: err.Error()}
}

// outcomeOfApply translates what became of an item in the store's transaction.
func outcomeOfApply(result store.Result) schedule.Outcome {
	switch result.Status {
	case store.Applied:
		return schedule.Outcome{Kind: schedule.Done}
	case store.Refused:
		return outcomeOfVerdict(result.Verdict)
	case store.Failed:
		return outcomeOfCall(result.Failure)
	case store.Disconnected:
		outcome := outcomeOfCall(result.Failure)
		outcome.Kind = schedule.Disconnected
		return outcome
	case store.Interrupted:
		return outcomeOfError(result.Err)
	default:
		return schedule.Outcome{Kind: schedule.NotRun}
	}
}
