package store

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A LoadRequest says which stored events a replica wants.
type LoadRequest struct {
	// The group's keys are divided into so many Parts by their hash. The replica has those in OwnedParts.
	Parts      int
	OwnedParts []int64
	// MaxKeys, MaxEvents and MaxBytes are about the most to return.
	MaxKeys, MaxEvents, MaxBytes int
	// SkipKeys and SkipLetters are the ids of those that the replica has in memory already.
	SkipKeys, SkipLetters []string
	// Thorough asks for keys however long ago they fell due.
	Thorough bool

	// OutageTypes are the types that are in an outage. In those that are also StoppedTypes, untried events wait too.
	OutageTypes, StoppedTypes []string
	// Release asks also for the newest keys that wait for an outage which is over.
	Release bool
	// ProbeType, unless nil, asks also for one key that waits for that type's outage: the newest, or a random one.
	ProbeType   *string
	ProbeNewest bool
}

// A LoadReason says why a parked event was loaded.
type LoadReason string

const (
	// LoadedDue means that its time has come, or that its outage is over.
	LoadedDue LoadReason = "due"
	// LoadedProbe means that it waits for an outage, and that the request or an operator has asked for it.
	LoadedProbe LoadReason = "probe"
	// LoadedRecalled means that it has refundable failures, and that its type is in an outage.
	LoadedRecalled LoadReason = "recalled"
)

// A DueEvent is a parked event whose time has come, or a dead letter whose retry has been asked for.
type DueEvent struct {
	Event
	// Part is the one of the request's OwnedParts that it belongs to.
	Part int
	// Type is that of a parked event.
	Type string
	// FellDue is when a parked event's key fell due, by this machine's clock.
	FellDue time.Time
	// WaitingSince is when its key's wait was set, by the same clock.
	WaitingSince time.Time
	Reason       LoadReason
}

const (
	// commitLag allows for a transaction that sets a due time, and commits later.
	commitLag = 5 * time.Second
	// sweepPeriod is how often a load looks at all due times, and so finds a key that committed later still.
	sweepPeriod = 30 * time.Second
	century     = 100 * 365 * 24 * time.Hour
)

// Load implements Store.
func (p *Postgres) Load(ctx context.Context, request LoadRequest) ([]DueEvent, error) {
	letters, err := loadLetters(ctx, p.letters(), p.Scope, request)
	if err != nil {
		return nil, p.explain(err)
	}

	if request.Thorough {
		p.dueCursor.Restart()
	}
	var parked []DueEvent
	err = p.dueCursor.Advance(func(from time.Time) (time.Time, error) {
		now := time.Now()
		var err error
		parked, err = p.takeDue(ctx, request, from, now)
		if err != nil {
			return time.Time{}, err
		}
		return p.rememberLoad(request.SkipKeys, parked, now), nil
	})
	if err != nil {
		// If only the reply was lost, keys have been taken, and we do not know which.
		p.dueCursor.Restart()
		p.loadedAt = nil
		return nil, p.explain(err)
	}
	return append(letters, parked...), nil
}

// rememberLoad records when each key that is now in memory was loaded, and returns the time from which the next
// load has to look. That is the zero time if it has to look at everything.
//
// To load a key sets its due time to the time of the load. The replica may let the key go unfinished, and must
// then find it again. So the cursor never passes a key that is in memory.
func (p *Postgres) rememberLoad(loadedBefore []string, loadedNow []DueEvent, now time.Time) time.Time {
	loadedAt := map[string]time.Time{}
	earliest := now
	for _, keyID := range loadedBefore {
		at := p.loadedAt[keyID] // zero if it is not known
		loadedAt[keyID] = at
		if at.Before(earliest) {
			earliest = at
		}
	}
	for _, event := range loadedNow {
		loadedAt[event.Row.KeyID] = now
		// The load may have been full, and left keys that fell due at about the same time.
		if event.FellDue.Before(earliest) {
			earliest = event.FellDue
		}
	}
	p.loadedAt = loadedAt
	return earliest
}

const takeDueSQL = `
	SELECT whole_key, key_route, overdue_ms, waited_ms, reason,
	       (event).key_id, (event).n, (event).event_id, (event).entry_id, (event).fields, (event).type,
	       (event).attempts, (event).strikes, (event).error, (event).running,
	       (event).refundable, (event).outage_start_ms
	FROM tailpost.take_due(
	    for_subscription => $1,
	    due_after        => statement_timestamp() - $2::float8 * interval '1 s',
	    parts            => $3,
	    mine             => $4::bigint[],
	    skip             => $5::bytea[],
	    max_keys         => $6,
	    max_events       => $7,
	    max_bytes        => $8,
	    outage_types     => coalesce($9::text[], '{}'),
	    stopped_types    => coalesce($10::text[], '{}'),
	    may_release      => $11,
	    probe_type       => $12::text,
	    probe_newest     => $13)`

// takeDue returns the first events of the keys that fell due between from and now.
// Times travel as distances from now, because this machine's clock may be far from that of Postgres.
func (p *Postgres) takeDue(ctx context.Context, request LoadRequest, from, now time.Time) ([]DueEvent, error) {
	lookBack := century
	if !from.IsZero() {
		lookBack = now.Sub(from) + commitLag
	}
	scan := func(row pgx.CollectableRow) (DueEvent, error) { return scanDue(row, request.Parts, now) }
	return pg.Large(ctx, p.db, p.Statement, scan, takeDueSQL,
		p.Subscription.ID,
		lookBack.Seconds(),
		request.Parts,
		request.OwnedParts,
		wire.Fields(request.SkipKeys).Bytes(),
		request.MaxKeys,
		request.MaxEvents,
		request.MaxBytes,
		request.OutageTypes,
		request.StoppedTypes,
		request.Release,
		request.ProbeType,
		request.ProbeNewest,
	)
}

func scanDue(row pgx.CollectableRow, parts int, now time.Time) (DueEvent, error) {
	var due DueEvent
	var key, keyID, fields []byte
	var keyRoute, overdueMillis, waitedMillis, outageStart int64
	err := row.Scan(
		&key, &keyRoute, &overdueMillis, &waitedMillis, &due.Reason,
		&keyID, &due.Row.Number, &due.Row.ID, &due.Row.EntryName, &fields, &due.Type,
		&due.Tries.Failures, &due.Tries.Strikes, &due.Tries.Error, &due.Tries.Running,
		&due.Tries.Refundable, &outageStart,
	)
	if err != nil {
		return DueEvent{}, err
	}
	due.Place = Parked
	due.Key = string(key)
	due.Row.KeyID = string(keyID)
	due.Fields = wire.Unpack(fields)
	due.Part = int(keyRoute % int64(parts))
	due.FellDue = now.Add(-time.Duration(overdueMillis) * time.Millisecond)
	due.WaitingSince = now.Add(-time.Duration(waitedMillis) * time.Millisecond)
	if outageStart != 0 {
		due.Tries.OutageSince = time.UnixMilli(outageStart)
	}
	return due, nil
}

// loadLetters returns the replica's letters that are to be retried, oldest first. It changes nothing:
// a retry stays asked for until its attempt has ended, so that a stop loses none.
func loadLetters(ctx context.Context, letters deadletter.Store, scope Scope, request LoadRequest) ([]DueEvent, error) {
	const pageSize = 500
	var events []DueEvent
	loadedBytes := 0
	after := int64(-1)
	for {
		pageCtx, cancel := context.WithTimeout(ctx, scope.Statement)
		page, err := letters.Retries(pageCtx, scope.Stream, scope.Group, after, pageSize)
		cancel()
		if err != nil {
			return nil, err
		}
		for _, letter := range page {
			part := wire.ShardOf([]byte(letter.Key), []byte(letter.EventID), request.Parts)
			if !slices.Contains(request.OwnedParts, int64(part)) || slices.Contains(request.SkipLetters, letter.EventID) {
				continue
			}
			fields, err := letters.Fields(ctx, letter.Ref)
			if deadletter.Gone(err) {
				continue
			}
			if err != nil {
				return nil, err
			}
			events = append(events, DueEvent{Event: eventOfLetter(letter, fields), Part: part})
			loadedBytes += fields.Size()
			if loadedBytes >= request.MaxBytes || len(events) >= request.MaxKeys {
				return events, nil
			}
		}
		if len(page) < pageSize {
			return events, nil
		}
		after = page[len(page)-1].Order
	}
}

// eventOfLetter leaves the Key empty, since the letter has it only as shortened for operators.
func eventOfLetter(letter deadletter.Letter, fields wire.Fields) Event {
	return Event{
		Place:  Dead,
		Row:    Row{ID: letter.EventID, EntryName: letter.EntryID},
		Fields: fields,
		Tries:  wire.Tries{Failures: letter.Attempts, Error: letter.Error, Running: letter.Running},
	}
}
