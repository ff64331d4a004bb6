package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// Redis records an id after its handler has succeeded. A crash between the two, or a loss in
// Redis, runs the handler again; recording first would lose the event instead.
type Redis struct {
	Scope
	Redis *redisrun.Runner
}

// The deletion lets the write through in a full Redis.
var recordScript = redisrun.NewScript(`redis.call('DEL', KEYS[1]) return redis.call('SET', KEYS[1], '', 'PX', ARGV[1])`)

func (r Redis) key(id string) string {
	return wire.Reserved + "done:" + url.QueryEscape(r.Stream) + ":" + url.QueryEscape(r.Group) + ":" + id
}

func (r Redis) letters() deadletter.Redis { return deadletter.Redis{Redis: r.Redis} }

func inRedis(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("in Redis: %w", err)
}

// Look implements Store.
func (r Redis) Look(ctx context.Context, items []Item) ([]schedule.Kind, error) {
	found := make([]schedule.Kind, len(items))
	if first := items[0]; first.Place == schedule.Dead {
		if _, err := r.letters().Fields(ctx, r.Letter(first).Ref); deadletter.Gone(err) {
			return []schedule.Kind{schedule.Duplicate}, nil
		} else if err != nil || first.Row.ID == first.Decoded.ID {
			return found, inRedis(err)
		}
	}
	calls := column(items, func(it *Item) redisrun.Call { return redisrun.Command("exists", r.key(it.Decoded.ID)) })
	for i, reply := range r.Redis.Run(ctx, calls) {
		if exists, err := reply.Bool(); err != nil {
			return nil, inRedis(err)
		} else if exists {
			found[i] = schedule.Duplicate
		}
	}
	if items[0].Place == schedule.Dead && found[0] == schedule.Duplicate {
		return found, inRedis(r.letters().Remove(ctx, r.Letter(items[0]).Ref))
	}
	return found, nil
}

// Apply implements Store for items whose handler has run already.
func (r Redis) Apply(ctx context.Context, items []Item, _ Work) []schedule.Outcome {
	ctx = context.WithoutCancel(ctx)
	err := r.record(ctx, items...)
	if err == nil && items[0].Place == schedule.Dead {
		err = r.letters().Remove(ctx, r.Letter(items[0]).Ref)
	}
	if err != nil {
		return all(items, Interrupted(inRedis(err)))
	}
	return all(items, schedule.Outcome{Kind: schedule.Done})
}

func (r Redis) record(ctx context.Context, items ...Item) error {
	return r.Redis.All(ctx, column(items, func(it *Item) redisrun.Call {
		return recordScript.Call([]string{r.key(it.Decoded.ID)}, max(r.Remember.Milliseconds(), 1))
	}))
}

// Bury implements Store.
func (r Redis) Bury(ctx context.Context, item Item) (schedule.Kind, error) {
	if found, err := r.Look(ctx, []Item{item}); err != nil || found[0] == schedule.Duplicate {
		return schedule.Duplicate, err
	}
	if err := r.letters().Bury(ctx, r.Letter(item)); err != nil {
		return schedule.NotRun, inRedis(err)
	}
	return schedule.Done, inRedis(r.record(ctx, item))
}

// Note implements Store.
func (r Redis) Note(ctx context.Context, items []Item, last bool) error {
	return inRedis(r.letters().Update(ctx, r.Letter(items[0]), last))
}

// Park implements Store. Redis is what parking spares, so it is never asked to.
func (Redis) Park(context.Context, []Item) ([]schedule.Kind, error) {
	return nil, errors.ErrUnsupported
}

// Load implements Store.
func (r Redis) Load(ctx context.Context, load schedule.Load, share Share) ([]schedule.Event, error) {
	events, err := loadLetters(ctx, r.letters(), r.Scope, load, share)
	return events, inRedis(err)
}

// Census implements Store.
func (r Redis) Census(ctx context.Context) (c group.Census, err error) {
	c.DeadLetters, c.Retries, err = r.letters().Tally(ctx, r.Stream, r.Group)
	return c, inRedis(err)
}

// Control implements Store. There is nowhere safer than Redis to keep it.
func (Redis) Control(_ context.Context, seen wire.Control) (wire.Control, error) { return seen, nil }
