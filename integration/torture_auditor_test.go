package integration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/pause"
)

// An auditor is a group in any language. It checks what it reads, and what the stream holds.
type auditor struct {
	*env
	// stream is its name, and key that in Redis.
	stream, key string

	mu sync.Mutex
	// seen has the id of each event that was read, and versions the last version of each key.
	seen     map[string]bool
	versions map[string]int
	latest   time.Time
}

type audited struct {
	id, key string
	version int
	written time.Time
}

func parseEntry(entry redis.XMessage) (a audited) {
	field := func(name string) string { return fmt.Sprint(entry.Values[name]) }
	a.id = field("event_id")
	a.key = field("key")
	_, _ = fmt.Sscanf(field("payload"), "%q %d", new(string), &a.version)
	a.written, _ = time.Parse(time.RFC3339, field("created_at"))
	return a
}

func (w *torture) audit(stream string) *auditor {
	a := &auditor{env: w.env, stream: stream, key: w.key(stream), seen: map[string]bool{}, versions: map[string]int{}}
	w.background(func(ctx context.Context) error {
		for pause.For(ctx, 200*time.Millisecond) && !w.Failed() {
			if stream != sharedStream {
				a.checkStream(ctx)
			}
			a.consume(ctx)
		}
		return nil
	})
	return a
}

// checkStream holds at every moment: whatever Redis loses, what is left never repeats or goes back.
func (a *auditor) checkStream(ctx context.Context) {
	last := map[string]int{}
	for _, entry := range a.redis.XRange(ctx, a.key, "-", "+").Val() {
		event := parseEntry(entry)
		if event.version <= last[event.key] {
			a.T.Errorf("P4 is broken: entry %s of %s has version %d of key %s, after version %d",
				entry.ID, a.stream, event.version, event.key, last[event.key])
			return
		}
		last[event.key] = event.version
	}
}

// consume acknowledges one tick late, so that there is always something pending to be lost or
// trimmed. Its client retries nothing that it cannot see: what is pending is read first.
func (a *auditor) consume(ctx context.Context) {
	for _, from := range []string{"0", ">"} {
		args := &redis.XReadGroupArgs{Group: "auditor", Consumer: "plain", Streams: []string{a.key, from}, Block: -1}
		read, err := a.redis.XReadGroup(ctx, args).Result()
		if err != nil || from == ">" {
			return
		}
		for _, entry := range read[0].Messages {
			if len(entry.Values) == 0 && a.stream != sharedStream {
				a.T.Errorf("P6 is broken: entry %s of %s was trimmed while it was pending", entry.ID, a.stream)
				return
			}
			if len(entry.Values) > 0 {
				a.take(parseEntry(entry))
			}
			a.redis.XAck(ctx, a.key, "auditor", entry.ID)
		}
	}
}

func (a *auditor) take(event audited) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.seen[event.id] {
		return // a refill
	}
	last := a.versions[event.key]
	if event.version != last+1 && a.stream != sharedStream && !a.Failed() {
		a.T.Errorf("P3, P5 or P6 is broken: %s gave version %d of key %s after version %d",
			a.stream, event.version, event.key, last)
	}
	a.seen[event.id] = true
	a.versions[event.key] = event.version
	if event.written.After(a.latest) {
		a.latest = event.written
	}
}

func (a *auditor) newest() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.latest
}

func (a *auditor) ids() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.seen))
}
