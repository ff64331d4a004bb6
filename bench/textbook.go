package main

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/pause"
)

// peers are relays that run until they are killed.
var peers = map[string]func(ctx context.Context, databaseURL, redisURL string){
	"textbook relay": runTextbook,
	"Watermill":      runWatermill, "parker": runParker,
}

// textbookTable is the least that an outbox can be: one index, and no limits.
const textbookTable = `
	CREATE TABLE textbook (
	    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, event_id text NOT NULL DEFAULT gen_random_uuid(),
	    created_at timestamptz NOT NULL DEFAULT now(), stream text NOT NULL, key text NOT NULL, type text NOT NULL, payload bytea NOT NULL)`

// runTextbook is SKIP LOCKED, pipelined XADD and DELETE. It has one worker, since a second would
// reorder events, and overlaps each commit with the next claim's round trip.
func runTextbook(ctx context.Context, databaseURL, redisURL string) {
	db, client := must(pgxpool.New(ctx, databaseURL)), redis.NewClient(must(redis.ParseURL(redisURL)))
	var committing sync.WaitGroup
	for wait := time.Duration(0); pause.For(ctx, wait); {
		tx := must(db.Begin(ctx))
		rows, _ := tx.Query(ctx, `
			WITH claimed AS (
			    DELETE FROM textbook
			    WHERE ctid = ANY (ARRAY(SELECT ctid FROM textbook ORDER BY id LIMIT 5000 FOR UPDATE SKIP LOCKED))
			    RETURNING *
			) SELECT event_id, created_at, stream, key, type, payload FROM claimed ORDER BY id`)
		var id, stream, key, eventType, payload string
		var createdAt time.Time
		pipe := client.Pipeline()
		must(pgx.ForEachRow(rows, []any{&id, &createdAt, &stream, &key, &eventType, (*text)(&payload)}, func() error {
			return pipe.XAdd(ctx, &redis.XAddArgs{Stream: stream, Values: []string{
				"event_id", id, "type", eventType, "key", key, "created_at", createdAt.UTC().Format(time.RFC3339Nano), "payload", payload,
			}}).Err()
		}))
		sent := must(pipe.Exec(ctx))
		wait = 0
		if len(sent) == 0 {
			wait = 5 * time.Millisecond
		}
		committing.Wait()
		committing.Go(func() { check(tx.Commit(ctx)) })
	}
}

// text takes a bytea with one copy.
type text string

var _ pgtype.BytesScanner = (*text)(nil)

func (t *text) ScanBytes(value []byte) error {
	*t = text(value)
	return nil
}
