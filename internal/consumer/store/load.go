package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Share is a replica's part of what its group has stored. Each key falls to the replica that
// reads its live events, so that one scheduler keeps the two in line.
type Share struct {
	// Owned has some of the Parts, by number.
	Parts int
	Owned map[int]Owner
}

// An Owner is a tenure, and when it began.
type Owner struct {
	Ownership schedule.Ownership
	Since     time.Time
}

// A cursor is the earliest time at which a key that has yet to be loaded can have fallen due.
// Under an old snapshot, the index has an entry for each key that ever did.
type cursor struct {
	from, swept time.Time
	// taken has when each key that is in memory was loaded, which is its due time since.
	taken map[string]time.Time
}

const (
	// cursorLag allows for transactions that set a due time, and commit later.
	cursorLag = 5 * time.Second
	// sweepPeriod is how soon a key is found all the same.
	sweepPeriod = 30 * time.Second
	forEver     = 100 * 365 * 24 * time.Hour
)

type dueEvent struct {
	schedule.Event
	route   int64
	overdue time.Duration
}

// Load implements Store.
func (p *Postgres) Load(ctx context.Context, load schedule.Load, share Share) ([]schedule.Event, error) {
	events, err := loadLetters(ctx, deadletter.Postgres{DB: p.db}, p.Scope, load, share)
	if err != nil {
		return nil, p.explain(err)
	}

	c, now := p.cursor, time.Now()
	lookBack := now.Sub(c.from) + cursorLag
	if load.Thorough || now.Sub(c.swept) > sweepPeriod {
		lookBack, c.swept = forEver, now
	}
	var mine []int64
	for part := range maps.Keys(share.Owned) {
		mine = append(mine, int64(part))
	}
	p.cursor = cursor{} // if the reply is lost, so is the record of what was taken
	due, err := pg.Large(ctx, p.db, p.Statement, scanDue, `
		SELECT whole_key, key_route, overdue_ms, (event).key_id, (event).n, (event).event_id, (event).entry_id, (event).fields,
		       (event).attempts, (event).strikes, (event).error, (event).running
		FROM tailpost.take_due($1, $2, statement_timestamp() - $3::float8 * interval '1 s', $4, $5::bigint[], $6::bytea[], $7, $8, $9)`,
		p.Group, p.Stream, lookBack.Seconds(), share.Parts, mine, wire.Fields(load.SkipKeys).Bytes(), load.Keys, load.Events, load.Bytes)
	if err != nil {
		return nil, p.explain(err)
	}

	p.cursor = cursor{from: now, swept: c.swept, taken: map[string]time.Time{}}
	for _, key := range load.SkipKeys {
		p.cursor.keep(key, c.taken[key], c.taken[key])
	}
	for _, e := range due {
		fellDue, owner := now.Add(-e.overdue), share.Owned[int(e.route%int64(share.Parts))]
		p.cursor.keep(e.Row.KeyID, now, fellDue)
		e.Ownership, e.Suspect = owner.Ownership, fellDue.Before(owner.Since) || e.Tries.Running != ""
		events = append(events, e.Event)
	}
	return events, nil
}

func (c *cursor) keep(key string, taken, due time.Time) {
	if c.taken[key] = taken; due.Before(c.from) {
		if c.from = due; due.IsZero() {
			c.swept = due
		}
	}
}

func scanDue(row pgx.CollectableRow) (e dueEvent, err error) {
	var key, keyID, fields []byte
	var overdue int64
	err = row.Scan(&key, &e.route, &overdue, &keyID, &e.Row.N, &e.Row.ID, &e.Row.EntryName, &fields,
		&e.Tries.Failures, &e.Tries.Strikes, &e.Tries.Error, &e.Tries.Running)
	e.Place, e.Key, e.Row.KeyID, e.Fields = schedule.Parked, string(key), string(keyID), wire.Unpack(fields)
	e.overdue = time.Duration(overdue) * time.Millisecond
	return e, err
}

// loadLetters leaves each retry asked for until its attempt has ended, so that a stop loses none.
// Each letter is a suspect, or one that kills the process would be retried for ever.
func loadLetters(ctx context.Context, store deadletter.Store, scope Scope, load schedule.Load, share Share) (events []schedule.Event, err error) {
	const page = 500
	for after := int64(-1); ; {
		bounded, cancel := context.WithTimeout(ctx, scope.Statement)
		letters, err := store.Retries(bounded, scope.Stream, scope.Group, after, page)
		cancel()
		if err != nil {
			return nil, err
		}
		for _, l := range letters {
			owner, mine := share.Owned[wire.ShardOf([]byte(l.Key), []byte(l.EventID), share.Parts)]
			after = l.Order
			if !mine || slices.Contains(load.SkipLetters, l.EventID) {
				continue
			}
			if l.Fields, err = store.Fields(ctx, l.Ref); deadletter.Gone(err) {
				continue
			} else if err != nil {
				return nil, err
			}
			events = append(events, schedule.Event{
				Ownership: owner.Ownership, Place: schedule.Dead, Row: schedule.Row{ID: l.EventID, EntryName: l.EntryID}, Fields: l.Fields,
				Tries: wire.Tries{Failures: l.Attempts, Error: l.Error, Running: l.Running}, Suspect: true,
			})
			if load.Bytes -= l.Fields.Size(); load.Bytes <= 0 || len(events) >= load.Keys {
				return events, nil
			}
		}
		if len(letters) < page {
			return events, nil
		}
	}
}
