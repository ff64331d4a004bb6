package consumerkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/pause"
)

// A Subscription says what [Subscribe] listens to. It needs Redis, and at least one channel or pattern.
type Subscription struct {
	Redis redis.UniversalClient
	// Channels are the names of the streams to listen to. Their mode must be "pubsub" or "both".
	Channels []string
	// Patterns match the names of channels in the same way as PSUBSCRIBE, for example "cache.*".
	Patterns []string
	// Namespace is the namespace of the producer's database, if `tailpost source namespace` has given it one. Do
	// not include it in Channels or Patterns. It is also left out of the channel name that the handler gets.
	Namespace string
	// OnGap tells you that messages may have been missed, because Pub/Sub loses whatever is published while a
	// subscriber is disconnected. It is called each time the subscription starts, including the first time. If you
	// keep a cache, empty it here.
	OnGap func(ctx context.Context)
	// Logger receives the subscription's log. Default: slog.Default().
	Logger *slog.Logger
}

// Subscribe listens to Redis Pub/Sub, and calls handle for each message, one at a time. Messages are delivered at
// most once, so use it for things that you can afford to miss, such as cache invalidations.
//
// It runs until ctx ends, and then returns nil. If the connection breaks or goes silent, it reconnects
// automatically.
func Subscribe(ctx context.Context, s Subscription, handle func(ctx context.Context, channel string, payload []byte)) error {
	switch {
	case s.Redis == nil:
		return errors.New("consumerkit: the Redis client is nil: set Subscription.Redis")
	case len(s.Channels)+len(s.Patterns) == 0:
		return errors.New("consumerkit: nothing to subscribe to: set Channels or Patterns")
	case handle == nil:
		return errors.New("consumerkit: the handler is nil")
	}
	if err := namespaceOf(s.Namespace).Check(); err != nil {
		return fmt.Errorf("consumerkit: %w", err)
	}
	retrier := &pause.Retrier{Log: cmp.Or(s.Logger, slog.Default()), What: "subscribe"}
	for ctx.Err() == nil {
		err := s.listen(ctx, retrier, handle)
		if ctx.Err() != nil {
			break
		}
		wait := retrier.Failed(err)
		pause.For(ctx, wait)
	}
	return nil
}

// listen gives up its connection at the first error. go-redis would reconnect, but without a word.
func (s Subscription) listen(ctx context.Context, retrier *pause.Retrier, handle func(context.Context, string, []byte)) error {
	conn := s.Redis.Subscribe(ctx)
	defer conn.Close()
	// Only closing the connection interrupts a read.
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	if len(s.Channels) > 0 {
		if err := conn.Subscribe(ctx, s.inNamespace(s.Channels)...); err != nil {
			return err
		}
	}
	if len(s.Patterns) > 0 {
		if err := conn.PSubscribe(ctx, s.inNamespace(s.Patterns)...); err != nil {
			return err
		}
	}

	wanted := distinct(s.Channels) + distinct(s.Patterns)
	// A silence is answered with a ping. A second silence in a row means that the connection is dead.
	pinged := false
	for {
		received, err := conn.ReceiveTimeout(ctx, 2*time.Second)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged {
			err = conn.Ping(ctx)
			pinged = true
		} else {
			pinged = false
		}
		if err != nil {
			return err
		}
		switch m := received.(type) {
		case *redis.Message:
			handle(ctx, strings.TrimPrefix(m.Channel, s.prefix()), []byte(m.Payload))
		case *redis.Subscription:
			if m.Count != wanted {
				continue // Redis has yet to confirm the other channels
			}
			retrier.Over()
			if s.OnGap != nil {
				s.OnGap(ctx)
			}
		}
	}
}

// prefix starts the name of each channel in Redis. It has nothing that a pattern would take for a wildcard.
func (s Subscription) prefix() string { return namespaceOf(s.Namespace).Key("") }

func (s Subscription) inNamespace(names []string) []string {
	prefixed := make([]string, len(names))
	for i, name := range names {
		prefixed[i] = s.prefix() + name
	}
	return prefixed
}

func distinct(names []string) int { return len(slices.Compact(slices.Sorted(slices.Values(names)))) }
