// Package group is a consumer's side of Redis: being a member of a group, holding each shard by a lease, reading and
// acknowledging behind that fence, and reporting to the operator. When to do any of it is for package schedule to say.
//
// Calls for many shards travel in one pipeline, and no call has more than MaxIDs ids. liveness.go says when a
// consumer counts as alive.
package group

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// MaxIDs keeps a call within the 3,999 arguments that some services allow.
const MaxIDs = 1000

// ErrLost means that the session is over: its lease went to another, Redis lost data, or the shard is in another
// history. What it read must not be acknowledged.
var ErrLost = errors.New("the lease on the shard is lost")

// ErrWentBack is ErrLost for a group that has to read entries again, because someone dropped them while pending.
var ErrWentBack = fmt.Errorf("pending entries were dropped: %w", ErrLost)

// A Shard is one Redis key as one consumer of a group reads it.
type Shard struct {
	Stream, Group, Consumer string
	// Index and Shards say that it is shard so-and-so of so many.
	Index, Shards int
	// Lease is how long the owner may be silent before another takes the shard.
	Lease time.Duration
	// ClaimAfter, if positive, lets consumers compete for entries: each has a lease of its own,
	// and takes over entries that have been idle so long.
	ClaimAfter time.Duration
	// History is the id of the one that the consumer's database is in. It is empty if the consumer has no database.
	History string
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

// A Session is one ownership of a shard, from Acquire until Release or the loss of its lease. Its steps must not
// overlap. Its other calls may.
type Session struct {
	Shard
	// WentBack means that Acquire found pending entries dropped, and set the group back to read them again.
	WentBack bool

	// keys are those of each of its scripts, in the order that session.lua gives.
	keys []string
	// token tells its lease from any other.
	token string
	// steps counts those that Redis has confirmed. If Redis later knows of fewer, it has lost data.
	steps atomic.Int64
	// cursor is the last entry received or, when competing, where the search for abandoned entries goes on.
	cursor string
	// claimDue means that such a search is to begin. An upkeep sets it, and it stays set until a step reads,
	// since the upkeep of a busy consumer seldom does.
	claimDue bool
}

func newSession(shard Shard) *Session {
	token := rand.Text()
	leaseName := "lease"
	if shard.ClaimAfter > 0 {
		leaseName = "lease-" + token // competing consumers do not exclude each other
	}
	key := shard.Key()
	keys := []string{
		key,
		wire.GroupKey(key, leaseName, shard.Group),
		triesKey(key, shard.Group),
		ownersKey(key, shard.Group),
		wire.ControlKey(key, shard.Group),
		wire.UnfinishedKey(key, shard.Group),
		checkpointKey(key, shard.Group),
		window.GapKey(key, shard.Group),
		window.LastForeignKey(key, shard.Group),
	}
	return &Session{Shard: shard, keys: keys, token: token, cursor: "0-0"}
}

// call binds a session's script to the keys and arguments that session.lua takes, followed by the script's own.
func (s *Session) call(script *redisrun.Script, own ...any) redisrun.Call {
	args := append([]any{s.Group, s.Consumer, s.token, s.steps.Load()}, own...)
	return script.Call(s.keys, args...)
}

// Two of the answers of acquire.lua. The third is a plain grant.
const (
	leaseRefused               = 0
	leaseGrantedAfterGoingBack = 2
)

// Acquire begins sessions on the first shards that are free, up to the given number, and creates the group if need
// be. It may return both sessions and an error.
func Acquire(ctx context.Context, r *redisrun.Runner, shards []Shard, most int) ([]*Session, error) {
	sessions := make([]*Session, len(shards))
	for i, shard := range shards {
		sessions[i] = newSession(shard)
	}
	if len(sessions) > most {
		// Those that seem free go first, so that one round trip finds them however many are taken.
		sessions = freeFirst(ctx, r, sessions)[:most]
	}
	calls := make([]redisrun.Call, len(sessions))
	for i, s := range sessions {
		calls[i] = s.call(acquireScript, s.Lease.Milliseconds())
	}

	var acquired []*Session
	var lastErr error
	for i, reply := range r.Run(ctx, calls) {
		answer, err := reply.Int()
		if err != nil {
			lastErr = err
			continue
		}
		if answer != leaseRefused {
			sessions[i].WentBack = answer == leaseGrantedAfterGoingBack
			acquired = append(acquired, sessions[i])
		}
	}
	return acquired, lastErr
}

// freeFirst returns all the sessions, beginning with those whose shard nobody holds.
func freeFirst(ctx context.Context, r *redisrun.Runner, sessions []*Session) []*Session {
	calls := make([]redisrun.Call, len(sessions))
	for i, s := range sessions {
		calls[i] = s.call(isTakenScript, s.Lease.Milliseconds())
	}
	var free, rest []*Session
	for i, reply := range r.Run(ctx, calls) {
		isTaken, err := reply.Bool()
		if err == nil && !isTaken {
			free = append(free, sessions[i])
		} else {
			rest = append(rest, sessions[i])
		}
	}
	return append(free, rest...)
}

// touchCalls returns the calls that make the entries look as if they had been idle for so long.
func (s *Session) touchCalls(idle time.Duration, ids []wire.EntryID) []redisrun.Call {
	var calls []redisrun.Call
	for chunk := range slices.Chunk(ids, MaxIDs) {
		call := s.call(touchScript, idle.Milliseconds()).With(formatIDs(chunk)...)
		calls = append(calls, call)
	}
	return calls
}

// A Parting ends a session.
type Parting struct {
	*Session
	// Ack has the entries to acknowledge first. Checkpoint, unless zero, is stored with them, or alone.
	Ack        []wire.EntryID
	Checkpoint wire.Checkpoint
	// Unhandled has the entries that competitors may take at once.
	Unhandled []wire.EntryID
}

// lastSteps returns the calls that acknowledge, and store the checkpoint.
func (p Parting) lastSteps() []redisrun.Call {
	chunks := slices.Collect(slices.Chunk(p.Ack, MaxIDs))
	if len(chunks) == 0 && p.Checkpoint.History != "" {
		chunks = append(chunks, nil)
	}
	calls := make([]redisrun.Call, len(chunks))
	for i, chunk := range chunks {
		ackOnly := Step{Session: p.Session, Ack: chunk, Checkpoint: p.Checkpoint}
		calls[i] = ackOnly.scriptCall(0)
	}
	return calls
}

// Release ends the sessions. If it fails, the leases expire, and the recorded ids absorb the entries that come again.
func Release(ctx context.Context, r *redisrun.Runner, partings []Parting) error {
	var lastCalls, releases []redisrun.Call
	for _, parting := range partings {
		lastCalls = append(lastCalls, parting.lastSteps()...)
		lastCalls = append(lastCalls, parting.touchCalls(parting.ClaimAfter, parting.Unhandled)...)
		releases = append(releases, parting.call(releaseScript))
	}
	// These are two pipelines, because a script that the server lacks is sent again after the rest of its pipeline.
	// An acknowledgement that came after the release would be refused.
	if err := r.All(ctx, lastCalls); err != nil {
		return err
	}
	return r.All(ctx, releases)
}

func formatIDs(ids []wire.EntryID) []string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = id.String()
	}
	return texts
}
