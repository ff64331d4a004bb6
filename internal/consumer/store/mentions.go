package store

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Witness is the part of a Store that says what a group's record in Redis is to mention.
type Witness interface {
	// Mentions returns the mention of each of the events that the store knows. That of an applied event is NoMention.
	Mentions(ctx context.Context, eventIDs []string) (map[string]group.Mention, error)
	// EachMention passes all the events that have a mention to visit, a page at a time. It may stop after so many
	// discarded ones. It reports whether those were all that the group has ever set aside and not applied.
	EachMention(ctx context.Context, mostDiscards int, visit func([]Mentioned) error) (isComplete bool, err error)
	// IsDurable reports whether the store keeps what Redis loses.
	IsDurable() bool
}

// A Mentioned is an event that was acknowledged without being applied.
type Mentioned struct {
	EventID string
	Mention group.Mention
	// Route decides its shard. It is AnyRoute if the store cannot tell.
	Route int64
}

// AnyRoute is the route of an event that may be of any shard.
const AnyRoute = -1

// IsReusedID reports whether ReusedID made the id.
func IsReusedID(id string) bool { return strings.Contains(id, "~reused-") }

// routeOfStored returns the route of an event that is stored under the id.
func routeOfStored(key, id string) int64 {
	if key == "" && IsReusedID(id) {
		return AnyRoute // It was routed by the id that it came with.
	}
	return wire.Route([]byte(key), []byte(id))
}

func mentionOfLetter(isRetried bool, heldKey []byte) group.Mention {
	switch {
	case isRetried:
		return group.Revived
	case heldKey != nil:
		return group.HoldingLetter(heldKey)
	default:
		return group.Dead
	}
}

// IsDurable implements Witness.
func (*Postgres) IsDurable() bool { return true }

// heldKeySQL is the key that the letter d of the subscription $1 holds, or NULL.
const heldKeySQL = `(
	SELECT k.key FROM (SELECT * FROM tailpost.waiting_keys WHERE letter = d.event_id OFFSET 0) k
	WHERE k.subscription = $1 LIMIT 1)`

// mentionsSQL is one statement, so that an event which moves from one table to another is seen in one of them.
const mentionsSQL = `
	SELECT wanted.id, i.discarded, d.retry, ` + heldKeySQL + `, EXISTS (
	    SELECT FROM (SELECT key_id FROM tailpost.parked WHERE event_id = wanted.id OFFSET 0) p,
	         LATERAL (SELECT subscription FROM tailpost.waiting_keys WHERE id = p.key_id OFFSET 0) k
	    WHERE k.subscription = $1 OFFSET 0)
	FROM unnest($2::text[]) wanted (id)
	JOIN LATERAL (
	    SELECT discarded FROM tailpost.inbox WHERE event_id = tailpost.pack_id(wanted.id) AND subscription = $1 OFFSET 0
	) i ON true
	LEFT JOIN LATERAL (
	    SELECT event_id, retry, subscription FROM tailpost.dead_letters WHERE event_id = wanted.id OFFSET 0
	) d ON d.subscription = $1`

// Mentions implements Witness.
func (p *Postgres) Mentions(ctx context.Context, eventIDs []string) (map[string]group.Mention, error) {
	type stored struct {
		EventID     string
		IsDiscarded bool
		// IsRetried is nil unless it is a dead letter.
		IsRetried *bool
		HeldKey   []byte
		IsParked  bool
	}
	mentions := map[string]group.Mention{}
	if len(eventIDs) == 0 {
		return mentions, nil
	}
	rows, err := queryStored[stored](ctx, p, mentionsSQL, eventIDs)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		switch {
		case row.IsRetried != nil:
			mentions[row.EventID] = mentionOfLetter(*row.IsRetried, row.HeldKey)
		case row.IsParked:
			mentions[row.EventID] = group.Parked
		case row.IsDiscarded:
			mentions[row.EventID] = group.Discarded
		default:
			mentions[row.EventID] = group.NoMention
		}
	}
	return mentions, nil
}

// queryStored runs a query whose first parameter is the subscription.
func queryStored[T any](ctx context.Context, p *Postgres, sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Statement)
	defer cancel()
	var rows []T
	err := pg.Run(ctx, p.db, func(b *pgx.Batch) {
		b.Queue(checkTicketSQL, p.Subscription.Ticket.Text)
		b.Queue(onIndexes)
		b.Queue(`SET LOCAL enable_sort = off`) // or each page might sort the whole table
		query := b.Queue(sql, append([]any{p.Subscription.ID}, args...)...)
		pg.Collect(query, pgx.RowToStructByPos[T], &rows)
	})
	return rows, p.explain(err)
}

// mentionsPerPage bounds one statement of EachMention.
const mentionsPerPage = 5000

// EachMention implements Witness. It reads the tables in the order in which an event passes through them, so that it
// misses none that moves meanwhile.
func (p *Postgres) EachMention(ctx context.Context, mostDiscards int, visit func([]Mentioned) error) (bool, error) {
	if err := p.eachParked(ctx, visit); err != nil {
		return false, err
	}
	if err := p.eachLetter(ctx, visit); err != nil {
		return false, err
	}
	return p.eachDiscarded(ctx, mostDiscards, visit)
}

func (p *Postgres) eachParked(ctx context.Context, visit func([]Mentioned) error) error {
	// A page has the rows of every subscription, so that its cost is bounded.
	const sql = `
		SELECT p.key_id, p.n, p.event_id, k.route, k.subscription = $1
		FROM (SELECT key_id, n, event_id FROM tailpost.parked
		      WHERE (key_id, n) > ($2::bytea, $3::bigint) ORDER BY key_id, n LIMIT $4) p,
		     LATERAL (SELECT route, subscription FROM tailpost.waiting_keys WHERE id = p.key_id OFFSET 0) k
		WHERE EXISTS (SELECT FROM tailpost.waiting_keys WHERE subscription = $1)
		ORDER BY p.key_id, p.n`
	type parked struct {
		KeyID   []byte
		Number  int64
		EventID string
		Route   int64
		IsOwn   bool
	}
	last := parked{KeyID: []byte{}}
	for {
		rows, err := queryStored[parked](ctx, p, sql, last.KeyID, last.Number, mentionsPerPage)
		if err != nil || len(rows) == 0 {
			return err
		}
		var page []Mentioned
		for _, row := range rows {
			if IsReusedID(row.EventID) {
				row.Route = AnyRoute
			}
			if row.IsOwn {
				page = append(page, Mentioned{EventID: row.EventID, Mention: group.Parked, Route: row.Route})
			}
		}
		if err := visit(page); err != nil {
			return err
		}
		last = rows[len(rows)-1]
	}
}

func (p *Postgres) eachLetter(ctx context.Context, visit func([]Mentioned) error) error {
	const sql = `
		SELECT retry, id, event_id, key, ` + heldKeySQL + `
		FROM tailpost.dead_letters d
		WHERE subscription = $1 AND (retry, id) > ($2::boolean, $3::bigint)
		ORDER BY retry, id LIMIT $4`
	type letter struct {
		IsRetried bool
		ID        int64
		EventID   string
		Key       string
		HeldKey   []byte
	}
	var last letter
	for {
		rows, err := queryStored[letter](ctx, p, sql, last.IsRetried, last.ID, mentionsPerPage)
		if err != nil || len(rows) == 0 {
			return err
		}
		page := make([]Mentioned, len(rows))
		for i, row := range rows {
			page[i] = Mentioned{
				EventID: row.EventID,
				Mention: mentionOfLetter(row.IsRetried, row.HeldKey),
				Route:   routeOfStored(row.Key, row.EventID),
			}
		}
		if err := visit(page); err != nil {
			return err
		}
		last = rows[len(rows)-1]
	}
}

func (p *Postgres) eachDiscarded(ctx context.Context, most int, visit func([]Mentioned) error) (isAll bool, err error) {
	const sql = `
		SELECT event_id, tailpost.unpack_id(event_id)
		FROM tailpost.inbox
		WHERE subscription = $1 AND discarded AND event_id > $2::bytea
		ORDER BY event_id LIMIT $3`
	type discarded struct {
		Packed  []byte
		EventID string
	}
	after := []byte{}
	for count := 0; count < most; {
		rows, err := queryStored[discarded](ctx, p, sql, after, mentionsPerPage)
		if err != nil {
			return false, err
		}
		if len(rows) == 0 {
			return true, nil
		}
		page := make([]Mentioned, len(rows))
		for i, row := range rows {
			page[i] = Mentioned{EventID: row.EventID, Mention: group.Discarded, Route: AnyRoute}
		}
		if err := visit(page); err != nil {
			return false, err
		}
		after = rows[len(rows)-1].Packed
		count += len(rows)
	}
	return false, nil
}
