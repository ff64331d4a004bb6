// Package group is a consumer's side of Redis: sharing out shards, holding each by a lease, reading
// and acknowledging behind that fence, and reporting to the operator.
//
// Calls for many shards travel in one pipeline, and no call has more than MaxIDs ids.
package group

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

var (
	//go:embed session.lua
	sessionLua string
	//go:embed acquire.lua
	acquireLua string
	//go:embed touch.lua
	touchLua string
	//go:embed release.lua
	releaseLua string

	acquireScript = inSession(acquireLua)
	touchScript   = inSession(touchLua)
	releaseScript = inSession(releaseLua)
	isTakenScript = inSession(`return rival(tonumber(ARGV[5])) and 1 or 0`)
)

func inSession(source string) *redisrun.Script {
	return redisrun.NewScript(redisrun.Helpers + sessionLua + source)
}

const (
	// MaxIDs keeps a call within the 3,999 arguments that some services allow.
	MaxIDs = 1000
	// PageBytes is the size at which a pipeline stops reading. It also renews the leases, so a slow
	// link has to carry it in a second.
	PageBytes = 512 << 10
)

// ErrLost means that the session is over: its lease went to another, or Redis lost data. What it
// read must not be acknowledged.
var ErrLost = errors.New("the lease on the shard is lost")

// ErrWentBack is ErrLost for a group that has to read entries again.
var ErrWentBack = fmt.Errorf("pending entries were dropped: %w", ErrLost)

// A Shard is one Redis key as one consumer of a group reads it.
type Shard struct {
	Stream, Group, Consumer string
	Index, Shards           int
	// Lease is how long the owner may be silent before another takes the shard.
	Lease time.Duration
	// ClaimAfter, if positive, lets consumers compete for entries: each has a lease of its own,
	// and takes over entries that have been idle so long.
	ClaimAfter time.Duration
}

// Key is the shard's Redis key.
func (s Shard) Key() string { return wire.ShardKey(s.Stream, s.Index, s.Shards) }

// EntryName tells an entry from all others of its stream. Two shards can use the same entry id.
func (s Shard) EntryName(id wire.EntryID) string {
	if s.Shards > 1 {
		return id.String() + "@" + strconv.Itoa(s.Index)
	}
	return id.String()
}

// A Session is one tenure of a shard. Steps must not overlap; other calls may.
type Session struct {
	Shard
	// WentBack means that it began as ErrWentBack says.
	WentBack bool

	keys  []string
	token string
	steps atomic.Int64
	// cursor is the last entry received or, when competing, where XAUTOCLAIM goes on.
	cursor string
	// claimDue waits for a step that reads, since a busy consumer's chores seldom do.
	claimDue bool
}

// Acquire begins a session on each of the first most shards that are free, and creates the group
// if need be. It may return both sessions and an error.
func Acquire(ctx context.Context, r *redisrun.Runner, shards []Shard, most int) (acquired []*Session, err error) {
	sessions := make([]*Session, len(shards))
	for i, shard := range shards {
		s := &Session{Shard: shard, token: rand.Text(), cursor: "0-0"}
		key, lease := s.Key(), "lease"
		if s.ClaimAfter > 0 {
			lease = "lease-" + s.token
		}
		s.keys = []string{key, wire.GroupKey(key, lease, s.Group), triesKey(key, s.Group), ownersKey(key, s.Group), wire.ControlKey(key, s.Group), wire.UnfinishedKey(key, s.Group)}
		sessions[i] = s
	}
	if len(sessions) > most {
		// Those that seem free go first, so that one round trip finds them however many are taken.
		sessions = freeFirst(ctx, r, sessions)[:most]
	}
	calls := make([]redisrun.Call, len(sessions))
	for i, s := range sessions {
		calls[i] = s.call(acquireScript, s.Lease.Milliseconds())
	}
	for i, reply := range r.Run(ctx, calls) {
		if answer, failed := reply.Int(); failed != nil {
			err = failed
		} else if answer > 0 {
			sessions[i].WentBack = answer > 1
			acquired = append(acquired, sessions[i])
		}
	}
	return acquired, err
}

func freeFirst(ctx context.Context, r *redisrun.Runner, sessions []*Session) []*Session {
	calls := make([]redisrun.Call, len(sessions))
	for i, s := range sessions {
		calls[i] = s.call(isTakenScript, s.Lease.Milliseconds())
	}
	var free, taken []*Session
	for i, reply := range r.Run(ctx, calls) {
		if held, err := reply.Bool(); held || err != nil {
			taken = append(taken, sessions[i])
		} else {
			free = append(free, sessions[i])
		}
	}
	return append(free, taken...)
}

func (s *Session) call(script *redisrun.Script, args ...any) redisrun.Call {
	return script.Call(s.keys, append([]any{s.Group, s.Consumer, s.token, s.steps.Load()}, args...)...)
}

// touch makes the entries look idle for so long.
func (s *Session) touch(idle time.Duration, ids []wire.EntryID) (calls []redisrun.Call) {
	for some := range slices.Chunk(ids, MaxIDs) {
		calls = append(calls, s.call(touchScript, idle.Milliseconds()).With(texts(some)...))
	}
	return calls
}

// A Parting ends a session.
type Parting struct {
	*Session
	Ack []wire.EntryID
	// Unhandled are entries that competitors may take at once.
	Unhandled []wire.EntryID
}

// Release ends the sessions. If it fails, the leases expire and the recorded ids absorb the repeats.
func Release(ctx context.Context, r *redisrun.Runner, partings []Parting) error {
	var calls, releases []redisrun.Call
	for _, p := range partings {
		for some := range slices.Chunk(p.Ack, MaxIDs) {
			calls = append(calls, Step{Session: p.Session, Ack: some}.call(0))
		}
		calls, releases = append(calls, p.touch(p.ClaimAfter, p.Unhandled)...), append(releases, p.call(releaseScript))
	}
	// Apart, because a script that the server lacks runs after the rest of its pipeline.
	if err := r.All(ctx, calls); err != nil {
		return err
	}
	return r.All(ctx, releases)
}

func texts(ids []wire.EntryID) []string {
	all := make([]string, len(ids))
	for i, id := range ids {
		all[i] = id.String()
	}
	return all
}
