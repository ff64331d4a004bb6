package fate

import (
	"context"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// This file looks for events' entries, since a stream has no index of event ids.

// findEntries looks for the entries of the events that have been appended, as far as it has not done so before.
func (o Observer) findEntries(ctx context.Context, at spot) {
	var seekers []*Subject
	for _, subject := range at.subjects {
		if !subject.IsAppended() {
			continue
		}
		if !subject.hasSearch {
			subject.beginSearch()
		}
		seekers = append(seekers, subject)
	}

	for len(seekers) > 0 {
		byStretch := map[wire.Stretch][]*Subject{}
		for _, subject := range seekers {
			if len(subject.unsearched) > 0 {
				next := subject.unsearched[0]
				byStretch[next] = append(byStretch[next], subject)
			}
		}
		seekers = nil
		for stretch, subjects := range byStretch {
			isThrough := o.search(ctx, at.target.Key, stretch, subjects)
			if isThrough {
				seekers = append(seekers, subjects...)
			}
		}
	}
}

// beginSearch plans where to look. A replay can leave several entries of one event. A group that began in between has
// read only the later one, so the search prefers the entries that every group's record speaks for.
func (s *Subject) beginSearch() {
	before, after := splitAt(s.Shard.stretchAround(s.Event.Position), s.searchedFrom)
	s.hasSearch = true
	s.unsearched = slices.DeleteFunc([]wire.Stretch{after, before}, wire.Stretch.Empty)
}

// splitAt returns the part of a stretch before an entry, and the rest.
func splitAt(stretch wire.Stretch, from wire.EntryID) (before, after wire.Stretch) {
	cut := wire.EntryID{Millis: from.Millis, Seq: from.Seq - 1}
	if from.Seq == 0 {
		cut.Millis-- // and its Seq has wrapped around to the highest
	}
	switch {
	case from == wire.EntryID{} || cut.Compare(stretch.After) <= 0:
		return wire.Stretch{}, stretch
	case cut.Compare(stretch.Through) >= 0:
		return stretch, wire.Stretch{}
	default:
		return wire.Stretch{After: stretch.After, Through: cut}, wire.Stretch{After: cut, Through: stretch.Through}
	}
}

// search looks through the first of the subjects' unsearched stretches, which is the same for all. It reports false
// if it has failed or run out of time. The subjects then keep what is left of the stretch.
func (o Observer) search(ctx context.Context, key string, stretch wire.Stretch, subjects []*Subject) (isThrough bool) {
	writtenAt := map[string]time.Time{}
	for _, subject := range subjects {
		writtenAt[subject.EventID] = subject.Event.WrittenAt
	}
	searchCtx := ctx
	if o.SearchFor > 0 {
		var cancel context.CancelFunc
		searchCtx, cancel = context.WithTimeout(ctx, o.SearchFor)
		defer cancel()
	}
	entries, rest, err := window.FindAll(searchCtx, o.Redis, key, stretch, writtenAt)
	ranOutOfTime := searchCtx.Err() != nil && ctx.Err() == nil

	for _, subject := range subjects {
		id, isFound := entries[subject.EventID]
		if isFound {
			subject.EntryID = id.String()
			subject.unsearched = nil
			continue
		}
		subject.unsearched = slices.Concat(rest, subject.unsearched[1:])
		if err != nil && !ranOutOfTime {
			subject.judgeWithoutRedis(err)
		}
	}
	return err == nil
}
