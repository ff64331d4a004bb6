package record

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/support/pause"
)

const (
	// upkeepPeriod is how often one page of each record is compared with the store.
	upkeepPeriod = time.Second
	// maxRestoredDiscards bounds the mentions of discarded events that are restored, over all of a stream's shards. The
	// store no longer has such an event's key, so it goes into every shard's record.
	maxRestoredDiscards = 1_000_000
)

// Run restores and reviews the records until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	retrier := &pause.Retrier{Log: k.log, What: "keep the record of parked and dead events in Redis"}
	for ctx.Err() == nil {
		wait := pause.OnBeat(upkeepPeriod)
		more, err := k.tend(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			wait = max(retrier.Failed(err), upkeepPeriod)
		case more:
			continue
		default:
			retrier.Over()
		}
		select {
		case <-ctx.Done():
		case <-k.adopted:
		case <-time.After(wait):
		}
	}
}

// tend restores the records that are not whole, tops up those of new shards, and reviews a page of each other. It
// reports whether any has yet to be reviewed from end to end.
func (k *Keeper) tend(ctx context.Context) (more bool, err error) {
	k.mu.Lock()
	shards := slices.Collect(maps.Values(k.shards))
	k.mu.Unlock()
	visits := make([]group.RecordVisit, len(shards))
	for i, s := range shards {
		visits[i] = group.RecordVisit{Session: s.session, Cursor: s.cursor}
	}

	var restorations []*group.Restoration
	var unfilled []*shard
	for i, page := range group.VisitRecords(ctx, k.redis, visits) {
		s := shards[i]
		switch {
		case errors.Is(page.Err, group.ErrLost):
			k.forget(s.session)
		case page.Err != nil:
			// The replica's rounds fail too, and report it.
		case !page.IsWhole:
			restorations = append(restorations, &group.Restoration{Session: s.session, Opening: page.Opening})
			s.cursor = group.FirstPage
			s.isFilled = true // or else it is not whole at the next visit either
			s.isReviewed = false
		case !s.isFilled:
			unfilled = append(unfilled, s)
			more = true
		default:
			if err := k.review(ctx, s.session, page.Mentions); err != nil {
				return false, err
			}
			s.cursor = page.Next
			s.isReviewed = s.isReviewed || page.Next == group.FirstPage
			more = more || !s.isReviewed
		}
	}
	return more, errors.Join(k.restore(ctx, restorations), k.topUp(ctx, unfilled))
}

func (k *Keeper) forget(session *group.Session) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.shards, session)
}

// review corrects the mentions that differ from what the store says. Each change names the mention that it replaces,
// so that it undoes nothing that a job has noted since.
func (k *Keeper) review(ctx context.Context, session *group.Session, mentions []group.Mentioned) error {
	eventIDs := make([]string, len(mentions))
	for i, mentioned := range mentions {
		eventIDs[i] = mentioned.EventID
	}
	stored, err := k.store.Mentions(ctx, eventIDs)
	if err != nil {
		return err
	}

	var changes []group.Change
	for _, mentioned := range mentions {
		truth, isStored := stored[mentioned.EventID]
		if k.isStale(mentioned, truth, isStored) {
			changes = append(changes, group.Change{EventID: mentioned.EventID, If: mentioned.Mention.Kind(), To: truth})
		}
	}
	return group.ChangeRecord(ctx, k.redis, session.Key(), session.Group, changes)
}

// isStale reports whether a mention is to give way to what the store says.
func (k *Keeper) isStale(mentioned group.Mentioned, truth group.Mention, isStored bool) bool {
	if !isStored {
		// A database forgets a discard only when no source has the event any more. And an id that was reused is mentioned
		// as unsure just in case. Any other event that the store lacks was lost with it, and not applied.
		wasGuess := mentioned.Mention == group.Unsure && store.IsReusedID(mentioned.EventID)
		return mentioned.Mention == group.Discarded || wasGuess
	}
	if mentioned.Mention == group.Dead && truth == group.NoMention {
		// A letter that has left Redis without a retry may have been evicted.
		return k.store.IsDurable()
	}
	return truth != mentioned.Mention
}

// restore reads the store once for all the records.
func (k *Keeper) restore(ctx context.Context, restorations []*group.Restoration) error {
	if len(restorations) == 0 {
		return nil
	}
	anyShard := restorations[0].Session.Shard
	if err := group.DropFormerRecords(ctx, k.redis, anyShard); err != nil {
		return err
	}

	mostDiscards := maxRestoredDiscards / anyShard.Shards
	isComplete, err := k.store.EachMention(ctx, mostDiscards, func(page []store.Mentioned) error {
		for _, restoration := range restorations {
			if err := restoration.Add(ctx, k.redis, changesOf(restoration.Session.Shard, page)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}

	for _, restoration := range restorations {
		var since time.Time
		if !isComplete {
			since = restoration.Opening.Since
		}
		if err := restoration.Finish(ctx, k.redis, since); err != nil {
			return err
		}
	}
	return nil
}

// topUp adds the parked events and dead letters that whole records lack. A database that crashes may lose the commit
// that finished such an event, after its mention has gone.
func (k *Keeper) topUp(ctx context.Context, shards []*shard) error {
	if len(shards) == 0 {
		return nil
	}
	const mostDiscards = 0 // A discarded event always has a mention already.
	_, err := k.store.EachMention(ctx, mostDiscards, func(page []store.Mentioned) error {
		for _, s := range shards {
			changes := changesOf(s.session.Shard, page)
			for i := range changes {
				changes[i].If = group.Unmentioned
			}
			if err := group.ChangeRecord(ctx, k.redis, s.session.Key(), s.session.Group, changes); err != nil {
				return err
			}
		}
		return nil
	})
	for _, s := range shards {
		s.isFilled = err == nil
	}
	return err
}

// changesOf picks a shard's events out of a page.
func changesOf(shard group.Shard, page []store.Mentioned) []group.Change {
	var changes []group.Change
	for _, event := range page {
		if event.Route == store.AnyRoute || event.Route%int64(shard.Shards) == int64(shard.Index) {
			changes = append(changes, group.Change{EventID: event.EventID, To: event.Mention})
		}
	}
	return changes
}
