package store

import (
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Subscription stands for one group of one stream of one namespace, in one database.
type Subscription struct {
	ID int32
	// IsMigrated means that it has adopted what was stored before the tables had namespaces.
	IsMigrated bool
	// Ticket is the one under which it was looked up.
	Ticket Ticket `db:"-"`
}

// A Subscriber is a group that is to consume some streams.
type Subscriber struct {
	Namespace wire.Namespace
	Group     string
	Streams   []string
	// Statement is how long one statement may take.
	Statement time.Duration
	// OnLapse, unless nil, is called whenever a store finds that the ticket has lapsed. It must not block.
	OnLapse func()
	// OnCopy, unless nil, is called before the migrated ids of a stream are copied.
	OnCopy func(stream string)
}

const subscribeSQL = `
	SELECT own.id, own.migrated_at IS NOT NULL, own.copy_after IS NOT NULL
	FROM unnest($2::text[]) WITH ORDINALITY wanted (stream, i),
	     tailpost.subscribe(for_namespace => $1, for_stream => wanted.stream, for_group => $3) own
	ORDER BY wanted.i`

// Subscribe returns a subscription for each of the streams, and makes those that are missing.
//
// Migrated rows have no known namespace. The group's first subscriber adopts them, and one of another namespace
// copies the ids. That can take long, and goes on where it stopped if Subscribe is called again.
func Subscribe(ctx context.Context, db *pgxpool.Pool, s Subscriber) ([]Subscription, error) {
	const streamsAtOnce = 200
	// The ticket comes first, so that it also vouches for the subscriptions.
	ticket, err := drawTicket(ctx, db, s.Statement, s.OnLapse)
	if err != nil {
		return nil, err
	}
	var subscriptions []Subscription
	for streams := range slices.Chunk(s.Streams, streamsAtOnce) {
		rows, err := s.findOrAdd(ctx, db, streams)
		if err != nil {
			return nil, err
		}
		for i, row := range rows {
			if row.HasIDsToCopy && s.OnCopy != nil {
				s.OnCopy(streams[i])
			}
			for row.HasIDsToCopy {
				row.HasIDsToCopy, err = s.copySomeIDs(ctx, db, row.ID)
				if err != nil {
					return nil, err
				}
			}
			row.Ticket = ticket
			subscriptions = append(subscriptions, row.Subscription)
		}
	}
	return subscriptions, nil
}

type subscriptionRow struct {
	Subscription
	HasIDsToCopy bool
}

func (s Subscriber) findOrAdd(ctx context.Context, db *pgxpool.Pool, streams []string) ([]subscriptionRow, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Statement)
	defer cancel()
	return pg.All(ctx, db, pgx.RowToStructByPos[subscriptionRow], subscribeSQL, string(s.Namespace), streams, s.Group)
}

func (s Subscriber) copySomeIDs(ctx context.Context, db *pgxpool.Pool, subscriptionID int32) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 6*s.Statement) // it may write thousands of rows
	defer cancel()
	return pg.One(ctx, db, pgx.RowTo[bool], `SELECT tailpost.copy_migrated_ids($1)`, subscriptionID)
}

// keyID identifies the queue in which the item waits, or would. An event without a key has a queue to itself.
func (p *Postgres) keyID(item *Item) []byte {
	if item.Place == Parked {
		return []byte(item.Row.KeyID)
	}
	name := "key:" + item.Key
	if item.Key == "" {
		name = "event:" + item.Decoded.ID
	}
	sum := sha256.Sum256([]byte(p.keyPrefix + name))
	return sum[:16]
}

// keyPrefix makes the ids of a subscription's keys differ from those of every other. A migrated subscription leaves
// its namespace out, as the ids of the keys that it has adopted do.
func keyPrefix(scope Scope, subscription Subscription) string {
	prefix := scope.Group + "\x00" + scope.Stream + "\x00"
	if subscription.IsMigrated {
		return prefix
	}
	return "\x00" + string(scope.Namespace) + "\x00" + prefix
}
