package status

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// An event that is parked or dead outlives its row in the outbox. This file finds such events for a search.

// mostStored bounds how many parked events and dead letters a search looks at in each store. It takes the oldest,
// since the newer ones are still in the outbox.
const mostStored = 5000

// searchStored returns the ids of the matching events that only consumers still have, oldest first. Of a chain it can
// offer only the first event, by its id, and the caller has to find out whether anyone remembers that.
func (s Servers) searchStored(ctx context.Context, search Search) ([]string, error) {
	// Consumers' tables do not say when an event was written.
	isTimed := !search.Since.IsZero() || !search.Until.IsZero()
	if search.Before != 0 || isTimed {
		return nil, nil
	}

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
	if len(ids) == 0 {
		return nil, nil
	}
	return pg.All(ctx, s.DB, pgx.RowTo[string], notInOutboxSQL, ids)
}

// notInOutboxSQL returns each of the ids $1 once, in their order, unless this database has that event.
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
