package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/consumer/group"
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

// A full Redis refuses a script's first write unless it frees memory, and allows all that follow. Hence the DEL.
var recordScript = redisrun.NewScript(`
	local id_key = KEYS[1]
	local fingerprint, remember_ms = ARGV[1], ARGV[2]
	redis.call('DEL', id_key)
	return redis.call('SET', id_key, fingerprint, 'PX', remember_ms)`)

// idKey is the key that exists while the item's id is remembered. Its value is the fingerprint, or empty.
func (r Redis) idKey(item *Item) string {
	return wire.Reserved + "done:" + url.QueryEscape(r.Stream) + ":" + url.QueryEscape(r.Group) + ":" + item.Decoded.ID
}

func (r Redis) rememberMillis() int64 { return max(r.Remember.Milliseconds(), 1) }

func (r Redis) letters() deadletter.Redis { return deadletter.Redis{Redis: r.Redis} }

// inRedis makes an error name the server.
func inRedis(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("in Redis: %w", err)
}

// Look implements Store.
func (r Redis) Look(ctx context.Context, items []Item) ([]Verdict, error) {
	if items[0].Place != Dead {
		return r.lookUpIDs(ctx, items)
	}
	verdict, err := r.lookAtLetter(ctx, items[0])
	if err != nil {
		return nil, err
	}
	return []Verdict{verdict}, nil
}

func (r Redis) lookUpIDs(ctx context.Context, items []Item) ([]Verdict, error) {
	calls := column(items, func(item *Item) redisrun.Call { return redisrun.Command("get", r.idKey(item)) })
	verdicts := make([]Verdict, len(items))
	replies := r.Redis.Run(ctx, calls)
	for i, item := range items {
		recorded, err := replies[i].Text()
		if errors.Is(err, redis.Nil) {
			verdicts[i] = New
			continue
		}
		if err != nil {
			return nil, inRedis(err)
		}
		verdicts[i], err = r.judgeKnownID(ctx, item, recorded)
		if err != nil {
			return nil, inRedis(err)
		}
	}
	return verdicts, nil
}

// judgeKnownID returns the verdict on an item whose id is recorded with the given fingerprint.
func (r Redis) judgeKnownID(ctx context.Context, item Item, recorded string) (Verdict, error) {
	own := hexadecimal(item.Fingerprint)
	if recorded == "" || own == "" || recorded == own {
		return Known, nil
	}
	renamed := item.UnderOwnID()
	isRecorded, err := r.Redis.One(ctx, redisrun.Command("exists", r.idKey(&renamed))).Bool()
	if err != nil {
		return 0, err
	}
	if isRecorded {
		return Known, nil
	}
	return Reused, nil
}

// lookAtLetter says whether a letter is still to be retried. Its id was recorded when it was buried,
// so what counts is whether the letter is still there.
func (r Redis) lookAtLetter(ctx context.Context, item Item) (Verdict, error) {
	ref := r.Letter(item).Ref
	_, err := r.letters().Fields(ctx, ref)
	if deadletter.Gone(err) {
		return Known, nil
	}
	if err != nil {
		return 0, inRedis(err)
	}
	if item.Row.ID == item.Decoded.ID {
		return New, nil
	}

	// It was buried under its entry's name because it could not be decoded. Now it can, and
	// another entry with the same event id may have been handled in the meantime.
	verdicts, err := r.lookUpIDs(ctx, []Item{item})
	if err != nil {
		return 0, err
	}
	if verdicts[0] != Known {
		return verdicts[0], nil
	}
	return Known, inRedis(r.letters().Remove(ctx, ref))
}

// Apply implements Store. It only records the ids: there is no transaction, so the handler has run already.
func (r Redis) Apply(ctx context.Context, items []Item, _ Work) []Result {
	ctx = context.WithoutCancel(ctx)
	err := r.recordIDs(ctx, items)
	if err == nil && items[0].Place == Dead {
		err = r.letters().Remove(ctx, r.Letter(items[0]).Ref)
	}
	if err != nil {
		return forAll(items, interruptedBy(inRedis(err)))
	}
	return forAll(items, Result{Status: Applied})
}

func (r Redis) recordIDs(ctx context.Context, items []Item) error {
	calls := column(items, func(item *Item) redisrun.Call {
		return recordScript.Call([]string{r.idKey(item)}, hexadecimal(item.Fingerprint), r.rememberMillis())
	})
	return r.Redis.All(ctx, calls)
}

// Bury implements Store.
func (r Redis) Bury(ctx context.Context, item Item) (Verdict, error) {
	items := []Item{item}
	verdicts, err := r.Look(ctx, items)
	if err != nil {
		return 0, err
	}
	if verdicts[0] == Known {
		return Known, nil
	}
	if verdicts[0] == Reused {
		// Without the id, this event would pass for new if it came again.
		renew := redisrun.Command("pexpire", r.idKey(&item), r.rememberMillis())
		return Reused, inRedis(r.Redis.One(ctx, renew).Err())
	}
	// The letter comes first. A crash between the two buries it again; the other order would lose the event.
	if err := r.letters().Bury(ctx, r.Letter(item)); err != nil {
		return 0, inRedis(err)
	}
	return New, inRedis(r.recordIDs(ctx, items))
}

// SaveTries implements Store. Nothing is parked here, so the item is a dead letter.
func (r Redis) SaveTries(ctx context.Context, items []Item, isLast bool) error {
	return inRedis(r.letters().Update(ctx, r.Letter(items[0]), isLast))
}

// Park implements Store. Parking takes events out of Redis, so this store is never asked to do it.
func (Redis) Park(context.Context, []Item) ([]Verdict, error) {
	return nil, errors.ErrUnsupported
}

// Load implements Store.
func (r Redis) Load(ctx context.Context, request LoadRequest) ([]DueEvent, error) {
	events, err := loadLetters(ctx, r.letters(), r.Scope, request)
	return events, inRedis(err)
}

// Census implements Store.
func (r Redis) Census(ctx context.Context) (group.Census, error) {
	letters, retries, err := r.letters().Tally(ctx, r.Stream, r.Group)
	return group.Census{DeadLetters: letters, Retries: retries}, inRedis(err)
}

// Control implements Store. There is nowhere safer than Redis to keep it.
func (Redis) Control(_ context.Context, seen wire.Control) (wire.Control, error) { return seen, nil }
