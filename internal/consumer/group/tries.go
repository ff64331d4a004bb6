package group

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

func triesKey(key, group string) string  { return wire.GroupKey(key, "tries", group) }
func ownersKey(key, group string) string { return wire.GroupKey(key, "owners", group) }

// TriesOf returns a pending entry's history.
func TriesOf(ctx context.Context, r *redisrun.Runner, key, group string, id wire.EntryID) (wire.Tries, error) {
	text, err := r.One(ctx, redisrun.Command("hget", triesKey(key, group), id.String())).Text()
	if errors.Is(err, redis.Nil) {
		err = nil
	}
	return wire.ParseTries(text), err
}

// Keys lists what a group's consumers keep beside a stream's keys.
func Keys(stream string, keys []string, group string) []string {
	all := []string{membersKey(stream, group), rateKey(stream, group), reportsKey(stream, group)}
	for _, key := range keys {
		all = append(all, triesKey(key, group), ownersKey(key, group), wire.UnfinishedKey(key, group))
	}
	return all
}
