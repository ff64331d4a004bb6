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

// A Subscription says what Subscribe listens to. It needs Redis, and a channel or a pattern.
type Subscription struct {
	Redis redis.UniversalClient
	// Channels are the names of streams whose mode is pubsub or both.
	Channels []string
	// Patterns are as for PSUBSCRIBE, such as "cache.*".
	Patterns []string
	// Namespace is that of the producer's database, if `tailpost source namespace` has given it one.
	// Channels, Patterns and the channel that the handler is told leave it out.
	Namespace string
	// OnGap is called each time the subscription has begun, the first time too: whatever was
	// published while it was down is lost. A cache should empty itself here.
	OnGap func(ctx context.Context)
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Subscribe passes each Pub/Sub message to handle, one at a time, until ctx ends, and then returns
// nil. It reconnects by itself, also when a connection goes silent.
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
