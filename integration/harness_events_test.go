package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/outbox"
)

// A record has the events that a test has committed, by stream and in order.
type record struct {
	// mu is held over each commit, which makes that order the one that is promised.
	mu      sync.Mutex
	serial  int
	streams map[string][]outbox.Event
}

func newRecord() *record { return &record{streams: map[string][]outbox.Event{}} }

func (r *record) events(stream string) []outbox.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.streams[stream])
}

func (r *record) ids(stream string) (ids []string) {
	for _, event := range r.events(stream) {
		ids = append(ids, event.ID)
	}
	return ids
}

// commit writes the events in one transaction. One without an id gets a number, and one of 16 keys.
func (r *record) commit(ctx context.Context, e *env, events ...outbox.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range events {
		if r.serial++; events[i].ID == "" {
			events[i].ID = "e" + strconv.Itoa(r.serial)
			if events[i].Key == "" {
				events[i].Key = "k" + strconv.Itoa(r.serial%16)
			}
		}
	}
	if err := pgx.BeginFunc(ctx, e.db, func(tx pgx.Tx) error { return outbox.Write(ctx, tx, events...) }); err != nil {
		return err
	}
	for _, event := range events {
		r.streams[event.Stream] = append(r.streams[event.Stream], event)
	}
	return nil
}

func (e *env) write(events ...outbox.Event) {
	e.Helper()
	e.NoError(e.sent.commit(e.ctx, e, events...))
}

// emit commits n events.
func (e *env) emit(stream string, n int) {
	e.Helper()
	e.write(slices.Repeat([]outbox.Event{{Stream: stream, Payload: []byte("{}")}}, n)...)
}

// load keeps committing events to the streams until it is stopped. It slows down after a while, since by then most
// tests are waiting for a timer, and more events would only take CPU.
func (e *env) load(streams ...string) (stop func()) {
	const quickCommits = 200
	return e.background(func(ctx context.Context) error {
		period := 10 * time.Millisecond
		for commits := 0; pause.For(ctx, period); commits++ {
			event := outbox.Event{Stream: streams[commits%len(streams)]}
			err := e.sent.commit(context.WithoutCancel(ctx), e, event, event)
			if err != nil {
				return err
			}
			if commits == quickCommits {
				period = 30 * time.Millisecond
			}
		}
		return nil
	})
}

// untilSent waits for a load to commit n more events.
func (e *env) untilSent(stream string, n int) {
	n += len(e.sent.events(stream))
	e.until("more events are sent", func() bool { return len(e.sent.events(stream)) >= n })
}

func (e *env) length(key string) int {
	e.Helper()
	return int(reply(e, e.redis.XLen(e.ctx, key)))
}

func (e *env) untilLength(key string, n int) {
	e.Helper()
	e.until(fmt.Sprintf("%q has %d entries", key, n), func() bool {
		length, err := e.redis.XLen(e.ctx, key).Result()
		return err == nil && int(length) >= n
	})
}

func (e *env) entries(key string) []redis.XMessage {
	e.Helper()
	entries, err := e.redis.XRange(e.ctx, key, "-", "+").Result()
	e.NoError(err)
	return entries
}

func eventIDs(entries []redis.XMessage) (ids []string) {
	for _, entry := range entries {
		ids = append(ids, fmt.Sprint(entry.Values["event_id"]))
	}
	return ids
}

// wantStream sends one more event, which comes after any duplicate, and then requires the stream
// to hold exactly what was sent, in order.
func (e *env) wantStream(stream string) {
	e.Helper()
	e.emit(stream, 1)
	e.wantEntries(stream, e.sent.ids(stream)...)
}

func (e *env) wantEntries(key string, ids ...string) {
	e.Helper()
	e.until(fmt.Sprintf("%q ends with %s", key, ids[len(ids)-1]), func() bool {
		return slices.Equal(eventIDs(e.redis.XRevRangeN(e.ctx, key, "+", "-", 1).Val()), ids[len(ids)-1:])
	})
	e.wantSame(ids, eventIDs(e.entries(key)), key)
}

// wantSame reports only the first difference, since the lists may be long.
func (e *env) wantSame(want, got []string, what string) {
	e.Helper()
	same := 0
	for same < min(len(want), len(got)) && want[same] == got[same] {
		same++
	}
	if same < max(len(want), len(got)) {
		e.Fatalf("%s has %d events, want %d; from number %d on:\n got %v\nwant %v",
			what, len(got), len(want), same+1, got[same:min(same+8, len(got))], want[same:min(same+8, len(want))])
	}
}

// groupIs reports whether the group exists, and is as described.
func (e *env) groupIs(key, name string, as func(redis.XInfoGroup) bool) bool {
	return slices.ContainsFunc(e.redis.XInfoGroups(e.ctx, key).Val(), func(g redis.XInfoGroup) bool { return g.Name == name && as(g) })
}

// group fails the test if the key is missing.
func (e *env) group(key, name string) (redis.XInfoGroup, bool) {
	e.Helper()
	for _, g := range reply(e, e.redis.XInfoGroups(e.ctx, key)) {
		if g.Name == name {
			return g, true
		}
	}
	return redis.XInfoGroup{}, false
}

// read is a consumer in any language: it returns up to n new entries, and leaves them pending.
func (e *env) read(key, group string, n int) []redis.XMessage {
	e.Helper()
	streams, err := e.redis.XReadGroup(e.ctx, &redis.XReadGroupArgs{Group: group, Consumer: "plain", Streams: []string{key, ">"}, Count: int64(n), Block: -1}).Result()
	if errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "NOGROUP") { // the relay has yet to restore it
		return nil
	}
	e.NoError(err)
	return streams[0].Messages
}

// drain reads and acknowledges until it has n events, and returns their ids.
func (e *env) drain(key, group string, n int) (ids []string) {
	e.Helper()
	e.until(fmt.Sprintf("%q has read %d events", group, n), func() bool {
		entries := e.read(key, group, n-len(ids))
		for _, entry := range entries {
			e.do("xack", key, group, entry.ID)
		}
		ids = append(ids, eventIDs(entries)...)
		return len(ids) == n
	})
	return ids
}
