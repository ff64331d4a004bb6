// Package group is a consumer's side of Redis: sharing out shards, holding one by a lease, and
// reading and acknowledging behind that fence.
package group

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

var (
	//go:embed session.lua
	sessionLua string
	//go:embed acquire.lua
	acquireLua string
	//go:embed step.lua
	stepLua string
	//go:embed release.lua
	releaseLua string

	acquireScript = inSession(acquireLua)
	stepScript    = inSession(stepLua)
	releaseScript = inSession(releaseLua)
	fetchScript   = inSession(`
		if not check() then return {} end
		local found, budget = {}, tonumber(ARGV[5])
		for i = 6, #ARGV do
		  found[i - 5] = fields_of(ARGV[i])
		  budget = budget - bytes(found[i - 5])
		  if budget <= 0 then break end
		end
		return found`)
	noteScript = inSession(`
		if not check() then return 0 end
		for i = 5, #ARGV, 2 do redis.call('HSET', tries, ARGV[i], ARGV[i + 1]) end
		return 1`)
)

func inSession(source string) *redisrun.Script {
	return redisrun.NewScript(redisrun.Helpers + sessionLua + source)
}

const (
	// LeaseTime is how long an owner may be silent before another takes its shard.
	LeaseTime = 5 * time.Second
	// pageBytes is the size at which a read stops.
	pageBytes = 2 << 20
)

// ErrLost means that the session is over: its lease went to another, or Redis lost data. What it
// read must not be acknowledged.
var ErrLost = errors.New("the lease on the shard is lost")

// A Shard is one Redis key as one consumer of a group reads it.
type Shard struct {
	Redis                *redisrun.Runner
	Key, Group, Consumer string
	// ClaimAfter, if positive, lets consumers compete for entries: each has a lease of its own,
	// and takes over entries that have been idle so long.
	ClaimAfter time.Duration
}

// A Session is one tenure of a shard. Steps must not overlap; other calls may.
type Session struct {
	Shard
	keys  []string
	token string
	steps atomic.Int64
	// cursor is the last entry received or, when competing, where XAUTOCLAIM goes on.
	cursor string
	// claimDue waits for a step that reads, since a busy consumer's chores seldom do.
	claimDue bool
}

// Acquire begins a session, creating the group if need be. It returns false if the shard is taken.
func (shard Shard) Acquire(ctx context.Context) (*Session, bool, error) {
	s := &Session{Shard: shard, token: rand.Text(), cursor: "0-0"}
	lease := "lease"
	if s.ClaimAfter > 0 {
		lease = "lease-" + s.token
	}
	s.keys = []string{s.Key, wire.GroupKey(s.Key, lease, s.Group), triesKey(s.Key, s.Group)}
	acquired, err := s.Redis.One(ctx, s.call(acquireScript, LeaseTime.Milliseconds())).Bool()
	return s, acquired, err
}

func (s *Session) call(script *redisrun.Script, args ...any) redisrun.Call {
	return script.Call(s.keys, append([]any{s.Group, s.Consumer, s.token, s.steps.Load()}, args...)...)
}

// A Step is one round trip. Each renews the lease.
type Step struct {
	Ack []wire.EntryID
	// Read is the most entries to return.
	Read int
	// Chores removes dead consumers and, when competing, looks for abandoned entries.
	Chores bool
	// KeepAlive stops competitors from taking these entries over.
	KeepAlive []wire.EntryID
}

// A Page is what a step read.
type Page struct {
	Entries []Entry
	// Exhausted, unless empty, means that there was no more to read. Pass it to Wait.
	Exhausted string
}

// An Entry is pending until it is acknowledged.
type Entry struct {
	ID wire.EntryID
	// Fields is empty if someone has trimmed the entry.
	Fields wire.Fields
	// Inherited means that it was delivered before.
	Inherited bool
	Tries     Tries
}

// Step runs a step. One that failed can be run again.
func (s *Session) Step(ctx context.Context, step Step) (Page, error) {
	s.claimDue = s.claimDue || step.Chores
	call := s.call(stepScript, LeaseTime.Milliseconds(), s.ClaimAfter.Milliseconds(), step.Chores, s.claimDue, s.cursor, step.Read, pageBytes, len(step.Ack))
	reply, err := s.Redis.One(ctx, call.With(texts(step.Ack)...).With(texts(step.KeepAlive)...)).Slice()
	if err != nil {
		return Page{}, err
	}
	if len(reply) == 0 {
		return Page{}, ErrLost
	}
	s.steps.Store(as[int64](reply[0]))
	s.cursor, s.claimDue = as[string](reply[2]), s.claimDue && step.Read == 0
	page := Page{Exhausted: as[string](reply[3])}
	for _, item := range as[[]any](reply[1]) {
		parts := as[[]any](item)
		entry := Entry{ID: wire.ParseEntryID(as[string](parts[0])), Fields: redisrun.Strings(parts[1]), Inherited: len(parts) > 2}
		if entry.Inherited {
			entry.Tries = parseTries(as[string](parts[2]))
		}
		page.Entries = append(page.Entries, entry)
	}
	return page, nil
}

// Fetch reads again as many of the entries as fit in a page, and at least one.
func (s *Session) Fetch(ctx context.Context, ids []wire.EntryID) ([][]string, error) {
	rows, err := redisrun.Rows(s.Redis.One(ctx, s.call(fetchScript, pageBytes).With(texts(ids)...)))
	if err == nil && len(rows) == 0 {
		err = ErrLost
	}
	return rows, err
}

// Note records entries' tries. They are forgotten when the entry is acknowledged.
func (s *Session) Note(ctx context.Context, tries map[wire.EntryID]Tries) error {
	call := s.call(noteScript)
	for id, t := range tries {
		call = call.With(id.String(), t.encode())
	}
	noted, err := s.Redis.One(ctx, call).Bool()
	if err == nil && !noted {
		return ErrLost
	}
	return err
}

// Wait returns when the key has an entry after the given one, or soon in any case. It holds a
// connection, because a script cannot block.
func (s *Session) Wait(ctx context.Context, after string) error {
	_, err := redisrun.Await(ctx, func(ctx context.Context) ([]redis.XStream, error) {
		return s.Redis.Client.XRead(ctx, &redis.XReadArgs{Streams: []string{s.Key, after}, Count: 1, Block: 500 * time.Millisecond}).Result()
	})
	if errors.Is(err, redis.Nil) {
		return nil
	}
	return err
}

// Release ends the session. Competitors may take the unhandled entries at once.
func (s *Session) Release(ctx context.Context, unhandled []wire.EntryID) error {
	return s.Redis.One(ctx, s.call(releaseScript, s.ClaimAfter.Milliseconds()).With(texts(unhandled)...)).Err()
}

func texts(ids []wire.EntryID) []string {
	all := make([]string, len(ids))
	for i, id := range ids {
		all[i] = id.String()
	}
	return all
}

// as reads a part of a reply whose shape the script fixes.
func as[T any](part any) T {
	value, _ := part.(T)
	return value
}
