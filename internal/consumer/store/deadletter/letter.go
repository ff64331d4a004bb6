// Package deadletter stores the events that a group has given up on.
package deadletter

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// Ref identifies a letter.
type Ref struct {
	Stream  string `json:"stream"`
	Group   string `json:"group"`
	EventID string `json:"event_id"`
}

// A Letter is a dead event.
type Letter struct {
	Ref
	Key      string    `json:"key"`
	Type     string    `json:"type"`
	EntryID  string    `json:"entry_id"`
	Error    string    `json:"error"`
	Attempts int       `json:"attempts"`
	DiedAt   time.Time `json:"died_at"`
	// Retry means that an operator has asked for another attempt, which has yet to end.
	Retry bool `json:"retry_requested"`
	// MayBeOvertaken means that its key was not held, so a retry may apply it after newer events of that key.
	MayBeOvertaken bool `json:"may_be_overtaken"`
	// HoldsKey means that its key waits for it, and Behind counts the events that do. Only List sets them.
	HoldsKey bool  `json:"holds_key"`
	Behind   int64 `json:"behind"`
	// Running is set while a handler has it, so that a successor knows if the process died then.
	Running wire.RunMode `json:"running,omitzero"`
	// Order rises from one of a group's letters to the next. Only Retries sets it.
	Order int64 `json:"-"`
	// Fields is the whole entry. Lists leave it out.
	Fields wire.Fields `json:"-"`
}

// A Filter picks letters. Its zero value picks all.
type Filter struct {
	Stream, Group, Key, Type string
	// Error is text that the letter's error contains.
	Error    string
	EventIDs []string
	// Cause is as CauseOf returns it.
	Cause string
	// Since and Until, unless zero, bound the time of death.
	Since, Until time.Time
	// Overtaken, unless nil, is what the letter's MayBeOvertaken must be.
	Overtaken *bool
}

// Matches reports whether the filter picks the letter.
func (f Filter) Matches(l Letter) bool {
	fits := func(wanted, value string) bool { return wanted == "" || wanted == value }
	switch {
	case !fits(f.Stream, l.Stream), !fits(f.Group, l.Group), !fits(f.Key, l.Key), !fits(f.Type, l.Type):
		return false
	case !strings.Contains(l.Error, f.Error), f.Cause != "" && f.Cause != CauseOf(l.Error):
		return false
	case len(f.EventIDs) > 0 && !slices.Contains(f.EventIDs, l.EventID):
		return false
	case l.DiedAt.Before(f.Since), !f.Until.IsZero() && l.DiedAt.After(f.Until):
		return false
	}
	return f.Overtaken == nil || *f.Overtaken == l.MayBeOvertaken
}

// A Cause sums up one group's letters that have it. Its JSON is public.
type Cause struct {
	// ID is short for the text.
	ID      string `json:"id" db:"-"`
	Stream  string `json:"stream"`
	Group   string `json:"group"`
	Cause   string `json:"cause"`
	Letters int64  `json:"letters"`
	// Retrying counts those whose retry has been asked for.
	Retrying int64     `json:"retrying"`
	First    time.Time `json:"first"`
	Last     time.Time `json:"last"`
	// MayBeOvertaken counts those that may have been overtaken.
	MayBeOvertaken int64 `json:"may_be_overtaken"`
}

// A Count is how many letters one group has.
type Count struct {
	Stream, Group string
	Letters       int64
}

// A Store holds letters: a consumer's Postgres or, for one that has none, Redis.
type Store interface {
	// List returns up to limit letters, oldest first.
	List(ctx context.Context, f Filter, limit int) ([]Letter, error)
	// Counts tallies the letters that match.
	Counts(ctx context.Context, f Filter) ([]Count, error)
	// Causes sums them up.
	Causes(ctx context.Context, f Filter) ([]Cause, error)
	// Fields returns a letter's entry.
	Fields(ctx context.Context, ref Ref) (wire.Fields, error)

	// Choose fixes the set of letters that match, oldest first.
	Choose(ctx context.Context, f Filter) ([]Choice, error)
	// Retry asks the letters' groups for another attempt at each, and returns how many were still there.
	Retry(ctx context.Context, chosen []Choice) (int64, error)
	// Delete deletes the letters, and returns how many were still there. Their events still count as processed.
	Delete(ctx context.Context, chosen []Choice) (int64, error)
	// Erase is Delete for letters of whose content nothing is to stay, not even a fingerprint.
	Erase(ctx context.Context, chosen []Choice) (int64, error)

	// Retries returns a group's oldest letters that are to be retried, of those with a higher Order.
	Retries(ctx context.Context, stream, group string, after int64, limit int) ([]Letter, error)
}

// Gone reports whether Fields failed because there is no such letter.
func Gone(err error) bool { return errors.Is(err, pgx.ErrNoRows) || errors.Is(err, redis.Nil) }

// Each <stream>:dlq is capped by count, and lower for large entries, so that it cannot fill Redis.
const copyEntries, copyBytes = 10_000, 8 << 20

// The trim comes first, because a full Redis allows a script's writes only if the first of them frees memory.
var copyScript = redisrun.NewScript(`
	local dead_stream = KEYS[1]
	local max_length = ARGV[1]
	local fields = {unpack(ARGV, 2)}
	redis.call('XTRIM', dead_stream, 'MAXLEN', max_length)
	return redis.call('XADD', dead_stream, 'MAXLEN', max_length, '*', unpack(fields))`)

// Copy shows the letter in <stream>:dlq, for tools that watch Redis.
func Copy(ctx context.Context, r *redisrun.Runner, l Letter) error {
	letterBytes := l.Fields.Size() + len(l.Error) + 1
	maxLength := min(copyBytes/letterBytes+1, copyEntries)
	call := copyScript.Call([]string{wire.DeadStream(l.Stream)}, maxLength).With(l.Fields...).With(
		"dlq_group", l.Group,
		"dlq_error", l.Error,
		"dlq_attempts", strconv.Itoa(l.Attempts),
		"dlq_entry_id", l.EntryID,
	)
	return r.One(ctx, call.Once()).Err()
}
