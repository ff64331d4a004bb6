package group

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// These are for the operator, who has no session.

// TriesOf returns what has been saved of a pending entry's failures. It is zero if nothing has.
func TriesOf(ctx context.Context, r *redisrun.Runner, shardKey, group string, id wire.EntryID) (wire.Tries, error) {
	text, err := r.One(ctx, redisrun.Command("hget", triesKey(shardKey, group), id.String())).Text()
	if errors.Is(err, redis.Nil) {
		return wire.Tries{}, nil
	}
	if err != nil {
		return wire.Tries{}, err
	}
	return wire.ParseTries(text), nil
}

// ForgetTries deletes what has been saved of the entries' failures, since an error may quote its event.
func ForgetTries(ctx context.Context, r *redisrun.Runner, shardKey, group string, ids []wire.EntryID) error {
	call := redisrun.Command("hdel", triesKey(shardKey, group)).With(formatIDs(ids)...)
	return r.One(ctx, call).Err()
}
