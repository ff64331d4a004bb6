package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
)

// This file has what parked keys know of outages. The migration that adds the column "trouble" explains its values.

// trouble says what the wait that the item sets for its key has to do with outages. It is empty if nothing.
func trouble(item *Item) string {
	tries := item.Tries
	switch {
	case tries.Due.IsZero():
		return "" // It sets no wait.
	case !tries.OutageSince.IsZero() && tries.WasTried():
		return "tried"
	case !tries.OutageSince.IsZero():
		return "untried"
	case tries.Refundable > 0 && !tries.DueWasAsked:
		return "refundable"
	default:
		return ""
	}
}

// troubleType is the type whose outage the item's trouble is about.
func troubleType(item *Item) string {
	switch {
	case trouble(item) == "":
		return ""
	case item.Tries.OutageSince.IsZero():
		return storableType(item)
	default:
		return item.Tries.OutageType
	}
}

func refundable(item *Item) int64 { return int64(item.Tries.Refundable) }

func outageStartMillis(item *Item) int64 {
	if item.Tries.OutageSince.IsZero() {
		return 0
	}
	return item.Tries.OutageSince.UnixMilli()
}

// A FailingKey is a parked key whose last try failed with no sign that other keys succeed.
type FailingKey struct {
	Key string
	// Route is the hash that decides which replica loads it.
	Route int64
	// Type, EntryName and Error are those of its oldest event.
	Type      string
	EntryName string
	Error     string
	// IsRefundable means that it waits for a time of its own, and not yet for the end of an outage.
	IsRefundable bool
	// FailedAt is by this machine's clock.
	FailedAt time.Time
}

// FailingKeys implements Store.
func (p *Postgres) FailingKeys(ctx context.Context) ([]FailingKey, error) {
	const sql = `
		SELECT whole_key, key_route, type, entry_id, error, is_refundable, failed_ms_ago FROM tailpost.failing_keys($1)`
	ctx, cancel := context.WithTimeout(ctx, p.Statement)
	defer cancel()

	now := time.Now()
	scan := func(row pgx.CollectableRow) (FailingKey, error) {
		var failing FailingKey
		var key []byte
		var ageMillis int64
		err := row.Scan(
			&key, &failing.Route, &failing.Type, &failing.EntryName, &failing.Error, &failing.IsRefundable, &ageMillis,
		)
		failing.Key = string(key)
		failing.FailedAt = now.Add(-time.Duration(ageMillis) * time.Millisecond)
		return failing, err
	}
	keys, err := pg.All(ctx, p.db, scan, sql, p.Subscription.ID)
	return keys, p.explain(err)
}

// FailingKeys implements Store. A group without a database has no parked keys.
func (Redis) FailingKeys(context.Context) ([]FailingKey, error) { return nil, nil }
