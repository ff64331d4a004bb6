package status

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// An event that is parked or dead outlives its row in the outbox. This file finds such events for a search.

// mostStored bounds how many parked events and dead letters a search looks at in each store. It takes the oldest,
// since the newer ones are still in the outbox.
const mostStored = 5000

// searchStored finds the oldest of the events that only consumers still have, and lists them newest first.
func (s Servers) searchStored(ctx context.Context, search Search) (Events, error) {
	// Consumers' tables say neither when an event was written nor what caused it.
	if !search.Since.IsZero() || !search.Until.IsZero() || search.Cause != "" {
		return Events{}, nil
	}
	tracer, err := s.newTracer(ctx)
	if err != nil {
		return Events{}, err
	}
	candidates, err := tracer.storedCandidates(ctx, search)
	if err != nil {
		return Events{}, err
	}

	var page Events
	for len(candidates) > 0 && len(page.Events) < search.Limit {
		wanted := min(len(candidates), search.Limit-len(page.Events))
		traces, err := tracer.trace(ctx, candidates[:wanted])
		if err != nil {
			return Events{}, err
		}
		candidates = candidates[wanted:]
		for _, trace := range traces {
			// A stored event has matched its type in its store. One that is only remembered by its id has no type.
			fitsType := search.Type == "" || trace.EventID != search.Correlation
			if trace.Stage == Expired && fitsType && (search.Stream == "" || search.Stream == trace.Stream) {
				page.Events = append(page.Events, trace)
			}
		}
	}
	page.More = len(candidates) > 0
	slices.Reverse(page.Events)
	return page, nil
}

// storedCandidates returns the ids of matching events that no source has, oldest first. Of a chain it can offer only
// the first event, by its id, which nobody may remember.
func (s Servers) storedCandidates(ctx context.Context, search Search) ([]string, error) {
	var ids []string
	if search.Correlation != "" && len(search.Correlation) <= wire.MaxName {
		ids = append(ids, search.Correlation)
	}
	if search.Key != "" || search.picksAll() {
		stored, err := s.storedIDs(ctx, deadletter.Filter{Stream: search.Stream, Key: search.Key, Type: search.Type})
		if err != nil {
			return nil, err
		}
		ids = append(ids, stored...)
	}

	for _, source := range append([]*pgxpool.Pool{s.DB}, s.Sources...) {
		var err error
		ids, err = pg.All(ctx, source, pgx.RowTo[string], notInOutboxSQL, ids)
		if err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// notInOutboxSQL returns each of the ids $1 once, in their order, unless the database has that event.
const notInOutboxSQL = `
	SELECT given.id
	FROM unnest($1::text[]) WITH ORDINALITY given (id, place)
	WHERE NOT EXISTS (SELECT FROM tailpost.outbox WHERE event_id = ANY (ARRAY(SELECT tailpost.spellings(given.id))))
	  AND NOT EXISTS (SELECT FROM tailpost.delayed WHERE event_id = ANY (ARRAY(SELECT tailpost.spellings(given.id))))
	GROUP BY given.id
	ORDER BY min(given.place)`

const parkedIDsSQL = `
	SELECT parked.event_id
	FROM tailpost.waiting
	JOIN tailpost.parked ON parked.key_id = waiting.id
	WHERE coalesce(waiting.namespace, @namespace) = @namespace
	  AND @stream IN ('', waiting.stream)
	  AND (@key = '' OR waiting.key = ANY (ARRAY(SELECT tailpost.spellings(@key))))
	  AND (@type = '' OR parked.type = ANY (ARRAY(SELECT tailpost.spellings(@type))))
	ORDER BY waiting.since, parked.n
	LIMIT @limit`

// storedIDs returns the ids of dead letters, and then those of parked events.
func (s Servers) storedIDs(ctx context.Context, f deadletter.Filter) ([]string, error) {
	letters, err := s.ListLetters(ctx, f, mostStored)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, letter := range letters {
		ids = append(ids, letter.EventID)
	}

	args := pgx.NamedArgs{
		"namespace": string(s.Redis.Namespace),
		"stream":    f.Stream,
		"key":       f.Key,
		"type":      f.Type,
		"limit":     mostStored,
	}
	for _, db := range s.databases() {
		parked, err := pg.All(ctx, db, pgx.RowTo[string], parkedIDsSQL, args)
		if err != nil {
			return nil, err
		}
		ids = append(ids, parked...)
	}
	return ids, nil
}
