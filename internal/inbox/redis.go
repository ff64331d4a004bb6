package inbox

import (
	"context"
	"fmt"
	"net/url"

	"github.com/tailpost/tailpost/internal/deadletter"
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

// Apply handles one event unless it is recorded.
func (r Redis) Apply(ctx context.Context, c Claim, handle Handle[struct{}]) error {
	id := c.IDs[0]
	known, err := r.Known(ctx, c.IDs)
	if err != nil {
		return outage(err)
	}
	if len(known) == 0 || c.Letter == id {
		limited, cancel := context.WithTimeout(ctx, r.Timeout)
		defer cancel()
		if err := handle(limited, struct{}{}, c.IDs); err != nil {
			return err
		}
	}
	ctx = context.WithoutCancel(ctx)
	if c.Letter != "" {
		if err := r.letters().Remove(ctx, deadletter.Ref{Stream: r.Stream, Group: r.Group, EventID: c.Letter}); err != nil {
			return outage(err)
		}
	}
	return outage(r.record(ctx, id))
}

func (r Redis) record(ctx context.Context, id string) error {
	return r.Redis.One(ctx, recordScript.Call([]string{r.key(id)}, max(r.Remember.Milliseconds(), 1))).Err()
}

func outage(err error) error {
	if err == nil {
		return nil
	}
	return Interruption{Err: fmt.Errorf("record the event in Redis: %w", err)}
}

// Known implements Inbox.
func (r Redis) Known(ctx context.Context, ids []string) (known []string, err error) {
	calls := make([]redisrun.Call, len(ids))
	for i, id := range ids {
		calls[i] = redisrun.Command("exists", r.key(id))
	}
	replies := r.Redis.Run(ctx, calls)
	for i, id := range ids {
		if exists, err := replies[i].Bool(); err != nil {
			return nil, err
		} else if exists {
			known = append(known, id)
		}
	}
	return known, nil
}

// Bury implements Inbox.
func (r Redis) Bury(ctx context.Context, l deadletter.Letter) (bool, error) {
	known, err := r.Known(ctx, []string{l.EventID})
	if err != nil || len(known) > 0 {
		return false, outage(err)
	}
	if err := r.letters().Bury(ctx, l); err != nil {
		return false, outage(err)
	}
	return true, outage(r.record(ctx, l.EventID))
}

func (r Redis) letters() deadletter.Redis { return deadletter.Redis{Redis: r.Redis} }

// Letters implements Inbox.
func (r Redis) Letters() deadletter.Store { return r.letters() }
