package execute

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
)

// A Share is a replica's part of what its group has stored. Each key falls to the replica that
// reads its live events, so that one scheduler keeps its live and its stored events in order.
type Share struct {
	// The keys are divided into so many Parts. Owned has this replica's, by number.
	Parts int
	Owned map[int]Owner
}

// An Owner is the replica's ownership of a shard, and when that began.
type Owner struct {
	Ownership schedule.Ownership
	Since     time.Time
}

// FailingKeys returns the parked keys of the whole group that have failed last.
func (x *Executor) FailingKeys(ctx context.Context, share Share) ([]schedule.FailingKey, error) {
	keys, err := x.Store.FailingKeys(ctx)
	if err != nil {
		return nil, err
	}
	failing := make([]schedule.FailingKey, len(keys))
	for i, key := range keys {
		_, isOwned := share.Owned[int(key.Route%int64(share.Parts))]
		failing[i] = schedule.FailingKey{
			Key:           key.Key,
			EntryName:     key.EntryName,
			Type:          key.Type,
			Error:         key.Error,
			FailedAt:      key.FailedAt,
			CanBeRecalled: isOwned && key.IsRefundable,
		}
	}
	return failing, nil
}

func toStoreRequest(load schedule.Load, share Share) store.LoadRequest {
	request := store.LoadRequest{
		Parts:       share.Parts,
		MaxKeys:     load.Keys,
		MaxEvents:   load.Events,
		MaxBytes:    load.Bytes,
		SkipKeys:    load.SkipKeys,
		SkipLetters: load.SkipLetters,
		Thorough:    load.Thorough,
		Release:     load.Release,
	}
	for part := range share.Owned {
		request.OwnedParts = append(request.OwnedParts, int64(part))
	}
	for _, outage := range load.Outages {
		request.OutageTypes = append(request.OutageTypes, outage.Type)
		if outage.StopsUntried {
			request.StoppedTypes = append(request.StoppedTypes, outage.Type)
		}
	}
	if load.Probe != nil {
		request.ProbeType = &load.Probe.Type
		request.ProbeNewest = load.Probe.Newest
	}
	return request
}

var loadReasons = map[store.LoadReason]schedule.LoadReason{
	store.LoadedDue:      schedule.Due,
	store.LoadedProbe:    schedule.Probe,
	store.LoadedRecalled: schedule.Recalled,
}

// Load returns the parked events that are due, and the letters that are to be retried. Calls must not overlap.
func (x *Executor) Load(ctx context.Context, load schedule.Load, share Share) ([]schedule.Event, error) {
	dueEvents, err := x.Store.Load(ctx, toStoreRequest(load, share))
	if err != nil {
		return nil, err
	}

	events := make([]schedule.Event, len(dueEvents))
	for i, due := range dueEvents {
		owner := share.Owned[due.Part]
		event := fromStoreEvent(due.Event)
		event.Ownership = owner.Ownership
		event.Suspect = isSuspect(due, owner)
		event.Type = due.Type
		event.LoadedAs = loadReasons[due.Reason]
		event.WaitingSince = due.WaitingSince
		if due.Place == store.Dead {
			// If this fails, it will fail again in the letter's job, which reports it.
			decoded, _ := x.decode(ctx, due.Row.EntryName, due.Fields)
			event.Key = x.orderKey(decoded)
			event.Type = outageType(decoded)
		}
		events[i] = event
	}
	return events, nil
}

// isSuspect reports whether the event may have been in a handler when a process died.
func isSuspect(due store.DueEvent, owner Owner) bool {
	if due.Place == store.Dead {
		return true // there is no telling, and a letter that kills the process must not be retried for ever
	}
	return due.Tries.Running != "" || due.FellDue.Before(owner.Since)
}
