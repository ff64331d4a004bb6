package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Head names a parked event that is its key's oldest, and whose key no dead letter holds.
type Head struct {
	KeyID   []byte
	EventID string
	// Bytes is the size of its entry.
	Bytes int64
}

// Name tells the event from every other that is parked.
func (h Head) Name() string { return fmt.Sprintf("%x %q", h.KeyID, h.EventID) }

const (
	// One statement chooses at most choicePage events, hurries hurryPage, or buries buryPage with buryBytes.
	choicePage = 10_000
	hurryPage  = 1000
	buryPage   = 100
	buryBytes  = 8 << 20
	// pagePatience is long enough to wait for a handler that has one of the keys.
	pagePatience = 2 * time.Minute

	// onIndexes keeps a page's cost from depending on the tables' statistics.
	onIndexes = `SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)`
	// lockKeys waits for handlers, so that the next statement sees what they have done.
	lockKeys = `SELECT FROM tailpost.waiting_keys WHERE id = ANY ($1::bytea[]) ORDER BY id FOR UPDATE`
	// stillHeads has the id and number of each chosen event that is still at the head of its key.
	stillHeads = `
		SELECT w.id, w.n FROM unnest($1::bytea[], $2::text[]) chosen (key_id, event_id), LATERAL (
		    SELECT id, n, event_id, letter FROM tailpost.waiting WHERE id = chosen.key_id OFFSET 0) w
		WHERE w.event_id = chosen.event_id AND w.letter IS NULL`
)

// Choose fixes the set of the events that match.
func (o Operator) Choose(ctx context.Context, f deadletter.Filter) ([]Head, error) {
	var heads []Head
	after := []byte{}
	for {
		page, err := o.choosePage(ctx, f, after)
		if err != nil {
			return nil, err
		}
		heads = append(heads, page...)
		if len(page) < choicePage {
			return heads, nil
		}
		after = page[len(page)-1].KeyID
	}
}

func (o Operator) choosePage(ctx context.Context, f deadletter.Filter, after []byte) ([]Head, error) {
	ctx, cancel := context.WithTimeout(ctx, pagePatience)
	defer cancel()
	sql := `
		SELECT id, event_id, (SELECT octet_length(p.fields) FROM tailpost.parked p WHERE (p.key_id, p.n) = (w.id, w.n))
		FROM (SELECT *, since AS died_at FROM tailpost.waiting WHERE letter IS NULL AND event_id IS NOT NULL) w` +
		deadletter.Matching + ` AND id > $11 ORDER BY id LIMIT $12`
	var page []Head
	err := pg.Run(ctx, o.DB, func(b *pgx.Batch) {
		b.Queue(onIndexes)
		b.Queue(`SET LOCAL enable_sort = off`) // or each page might sort the whole table
		pg.Collect(b.Queue(sql, append(f.Args(o.Namespace), after, choicePage)...), pgx.RowToStructByPos[Head], &page)
	})
	return page, err
}

// changeHeads locks the events' keys, and runs a query that takes their key ids and event ids.
func changeHeads[T any](ctx context.Context, o Operator, page []Head, scan pgx.RowToFunc[T], sql string) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, pagePatience)
	defer cancel()
	keyIDs := make([][]byte, len(page))
	eventIDs := make([]string, len(page))
	for i, h := range page {
		keyIDs[i] = h.KeyID
		eventIDs[i] = h.EventID
	}
	var rows []T
	err := pg.Run(ctx, o.DB, func(b *pgx.Batch) {
		b.Queue(onIndexes)
		b.Queue(lockKeys, keyIDs)
		pg.Collect(b.Queue(sql, keyIDs, eventIDs), scan, &rows)
	})
	return rows, err
}

// Hurry makes the events due now, and returns how many were still waiting.
func (o Operator) Hurry(ctx context.Context, heads []Head) (int64, error) {
	const sql = `
		UPDATE tailpost.waiting_keys SET due = least(due, clock_timestamp())
		WHERE id = ANY (ARRAY(SELECT id FROM (` + stillHeads + `) head)) RETURNING id`
	var hurried int64
	// Each page commits soon, because a consumer stops looking for keys that fell due before it last looked.
	for page := range slices.Chunk(heads, hurryPage) {
		keyIDs, err := changeHeads(ctx, o, page, pgx.RowTo[[]byte], sql)
		if err != nil {
			return hurried, err
		}
		hurried += int64(len(keyIDs))
	}
	return hurried, nil
}

// Bury makes dead letters of the events, as their last attempts would, and returns how many were still waiting.
// It passes the letters to buried as they are committed.
func (o Operator) Bury(ctx context.Context, heads []Head, buried func([]deadletter.Letter)) (int64, error) {
	const sql = `
		SELECT stream, group_name, event_id, entry_id, cause, attempts, fields FROM (
		    SELECT *, tailpost.bury(
		        for_subscription => subscription,
		        dead_id          => event_id,
		        dead_fingerprint => NULL, -- It was recorded when the event was parked.
		        key_id           => id,
		        number           => n,
		        hold             => ordered AND holds,
		        whole_key        => whole_key,
		        key_route        => route,
		        shown_key        => key,
		        event_type       => type,
		        entry            => entry_id,
		        cause            => cause,
		        failures         => attempts,
		        entry_fields     => tailpost.unpack(fields),
		        overtakable      => ordered AND NOT holds) AS verdict
		    FROM (SELECT k.id, k.subscription, s.stream, s.group_name,
		                 k.key AS whole_key, k.route, k.key <> '' AS ordered, k.holds,
		                 p.n, p.event_id, p.key, p.type, p.entry_id, p.attempts, p.fields,
		                 coalesce(nullif(p.error, ''), 'buried by an operator before its first attempt') AS cause
		          FROM (` + stillHeads + `) head,
		               LATERAL (SELECT * FROM tailpost.waiting_keys WHERE id = head.id OFFSET 0) k,
		               LATERAL (SELECT * FROM tailpost.subscriptions WHERE id = k.subscription OFFSET 0) s,
		               LATERAL (SELECT * FROM tailpost.parked WHERE key_id = head.id AND n = head.n OFFSET 0) p
		          ORDER BY k.id OFFSET 0) event OFFSET 0) buried
		WHERE verdict = 'n'`
	var count int64
	for len(heads) > 0 {
		page := heads[:buriedAtOnce(heads)]
		letters, err := changeHeads(ctx, o, page, scanBuried, sql)
		if err != nil {
			return count, err
		}
		buried(letters)
		count += int64(len(letters))
		heads = heads[len(page):]
	}
	return count, nil
}

// buriedAtOnce returns how many of the first events make a page: at least one.
func buriedAtOnce(heads []Head) int {
	var bytes int64
	for i, h := range heads {
		if i == buryPage || bytes >= buryBytes {
			return i
		}
		bytes += h.Bytes
	}
	return len(heads)
}

func scanBuried(row pgx.CollectableRow) (deadletter.Letter, error) {
	var l deadletter.Letter
	var fields []byte
	err := row.Scan(&l.Stream, &l.Group, &l.EventID, &l.EntryID, &l.Error, &l.Attempts, &fields)
	l.Fields = wire.Unpack(fields)
	return l, err
}
