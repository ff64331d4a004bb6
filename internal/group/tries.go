package group

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// Tries is the history of a pending entry, kept in Redis so that it outlives its owner.
type Tries struct {
	Failures int       `json:"failures,omitzero"`
	Error    string    `json:"error,omitzero"`
	Due      time.Time `json:"due,omitzero"`
	// Running is set while a handler has the entry, so a successor that finds it set knows that
	// the process died then.
	Running Company `json:"running,omitzero"`
}

// Company says what else ran beside an entry's handler.
type Company string

// The kinds of Company.
const (
	WithOthers Company = "with others"
	Alone      Company = "alone"
)

func triesKey(key, group string) string { return wire.GroupKey(key, "tries", group) }

func (t Tries) encode() string {
	encoded, _ := json.Marshal(t) //nolint:errchkjson // its times are never out of range
	return string(encoded)
}

func parseTries(text string) (t Tries) {
	if text != "" {
		_ = json.Unmarshal([]byte(text), &t) // what cannot be read counts as no history
	}
	return t
}

// TriesOf returns a pending entry's history.
func TriesOf(ctx context.Context, r *redisrun.Runner, key, group string, id wire.EntryID) (Tries, error) {
	text, err := r.One(ctx, redisrun.Command("hget", triesKey(key, group), id.String())).Text()
	if errors.Is(err, redis.Nil) {
		err = nil
	}
	return parseTries(text), err
}

// Forget deletes what a group keeps beside the keys.
func Forget(ctx context.Context, r *redisrun.Runner, keys []string, group string) error {
	var calls []redisrun.Call
	for _, key := range keys {
		calls = append(calls, redisrun.Command("del", triesKey(key, group)))
	}
	return r.All(ctx, calls)
}
