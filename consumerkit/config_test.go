package consumerkit

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

func TestBadConfigNamesItsField(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"set Config.Redis":          func(c *Config) { c.Redis = nil },
		"stream is empty":           func(c *Config) { c.Stream = "" },
		`"tailpost:x" is reserved`:  func(c *Config) { c.Group = "tailpost:x" },
		"the RateLimit is NaN":      func(c *Config) { c.RateLimit = math.NaN() },
		`add "orders" to Streams`:   func(c *Config) { c.Streams = []string{"a"} },
		`"a" is in Streams twice`:   func(c *Config) { c.Stream, c.Streams = "", []string{"a", "b", "a"} },
		"the Concurrency is -1":     func(c *Config) { c.Concurrency = -1 },
		"the HandlerTimeout is 5ns": func(c *Config) { c.HandlerTimeout = 5 },
	} {
		cfg := Config{Redis: new(redis.Client), Stream: "orders", Group: "billing"}
		require.NoError(t, cfg.check())
		spoil(&cfg)
		require.ErrorContains(t, cfg.check(), want)
	}
}

func TestRedisOnlyRefusesWhatNeedsADatabase(t *testing.T) {
	for want, cfg := range map[string]Config{
		"set SkipDeadLetters or Unordered": {},
		"EventsPerTx is for New":           {SkipDeadLetters: true, EventsPerTx: 2},
	} {
		_, err := NewRedisOnly(cfg, func(context.Context, Message) error { return nil })
		require.ErrorContains(t, err, want)
	}
}

func TestDefaultBackoff(t *testing.T) {
	for attempt, least := range map[int]time.Duration{1: time.Second, 2: 5 * time.Second, 3: 30 * time.Second, 4: 5 * time.Minute, 99: 5 * time.Minute} {
		wait := defaultBackoff(attempt)
		require.True(t, wait >= least && wait <= least+least/5, "attempt %d waits %s", attempt, wait)
	}
}
