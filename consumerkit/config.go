package consumerkit

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/support/identity"
	"github.com/tailpost/tailpost/internal/support/lineage"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// Config configures a Consumer. DB, Redis, Stream and Group are required; elsewhere zero means
// the default.
type Config struct {
	// DB is the consumer's own database, migrated. It need not be the producer's.
	DB *pgxpool.Pool
	// Redis lends the consumer up to four connections for waiting, and one for each call. All the consumers
	// on one client wait on at most half of its pool. Beyond that they poll, and see new events a little later.
	Redis redis.UniversalClient
	// Stream is the name that producers use, sharded or not. A new Group starts at its oldest entry.
	Stream, Group string
	// Streams takes the place of Stream, for up to 100 that share the workers in turn. Each key's
	// order holds within a stream.
	Streams []string
	// Namespace is that of the producer's database, if `tailpost source namespace` has given it one.
	// NoNamespace says that it has none. Default: the namespace of DB, if that has one.
	Namespace string

	// MaxAttempts is how many failures make an event a dead letter. A failure does not count while
	// Postgres or Redis is out, or while the events of its type all fail, on three keys or more. Default: 5.
	MaxAttempts int
	// Backoff is the wait after the given failed attempt, counting from 1. Default: 1 s, 5 s,
	// 30 s, then 300 s, with jitter.
	Backoff func(attempt int) time.Duration
	// SkipDeadLetters lets a key's later events go ahead of its dead letter, so a retry of the letter
	// applies it out of order. By default they wait until it is retried with success or discarded.
	SkipDeadLetters bool
	// HandlerTimeout ends the handler's context. A second later, a handler that has not returned is
	// abandoned. It also bounds how long a frozen process can hold up its successor. Default: 30 s.
	HandlerTimeout time.Duration
	// ShutdownTimeout is how long running handlers get to finish when Run's context ends, or
	// their shard moves to another replica. Default: 5 s.
	ShutdownTimeout time.Duration

	// Concurrency is how many handlers run at once. All the consumers on one pool have at most its
	// MaxConns - 1 transactions open. Default: that number, up to 16; without a DB, 8; for NewTwoStep, 16.
	Concurrency int
	// RateLimit is the most events that the whole group starts in a second, retries included. All of
	// its consumers should agree on it. Default: no limit.
	RateLimit float64
	// EventsPerTx lets New and NewSQL call the handler for up to this many events, at most 1,000, in
	// one transaction, which is several times as fast. It never waits to fill one, and takes no more
	// calls after 100 ms. In return locks are held longer, calls share now(), and
	// outside effects repeat more often, since one call's failure has the others run again.
	//
	// No call inherits another's role or settings. One that changes them is run again in a transaction
	// of its own, as are the next 1,000 events, so a handler that often does gains nothing. Default: 1.
	EventsPerTx int
	// BatchSize is the most events that a BatchHandler gets at once, up to 10,000. Default: 500.
	BatchSize int
	// Unordered gives up the order of keys, so that any number of replicas can share one shard.
	// All of a group's consumers must agree on it.
	Unordered bool
	// ClaimTimeout is how long the entries of a silent Unordered consumer wait before another
	// takes them. A slow handler keeps its entry. At least 1 s. Default: 10 s.
	ClaimTimeout time.Duration

	// Propagate names headers, such as "tenant", that the handler's events inherit from the event that it handles,
	// whether it writes them from Go or from SQL. An event's own header of that name wins. NewBatch cannot have it.
	Propagate []string
	// Decode reads the entries that Tailpost did not write. It may see an entry more than once.
	// If it leaves ID empty, the entry id serves. If it fails, or is nil, the entry is a dead letter.
	Decode func(fields map[string]string) (Message, error)
	// Remember is how long a processed id is kept. In Postgres it is kept longer if a refill could
	// still bring its event back. Default: 7 days.
	Remember time.Duration

	// Name is this consumer's name in Redis. Default: $POD_NAME, or host and process id.
	Name string
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// Metrics receives the tailpost_consumer_* metrics. Consumers may share it. Default: none.
	Metrics prometheus.Registerer
	// TracerProvider makes the handlers' spans. Default: OpenTelemetry's global one.
	TracerProvider trace.TracerProvider

	// Timings shortens the timers in Tailpost's own tests. Leave it nil.
	Timings *wire.Timings
}

// NoNamespace is the Namespace for a consumer whose own database has a namespace, while its producer's has none.
const NoNamespace = "(none)"

func namespaceOf(given string) wire.Namespace {
	if given == NoNamespace {
		return ""
	}
	return wire.Namespace(given)
}

func (c Config) check() error {
	if c.Redis == nil {
		return errors.New("the Redis client is nil: set Config.Redis")
	}
	return cmp.Or(
		c.checkStreams(),
		wire.CheckGroup(c.Group),
		lineage.CheckPropagate(c.Propagate),
		namespaceOf(c.Namespace).Check(),
		inRange("MaxAttempts", c.MaxAttempts, 1, 1<<30),
		inRange("Concurrency", c.Concurrency, 1, 10_000),
		inRange("RateLimit", c.RateLimit, 0.001, 1e9),
		inRange("EventsPerTx", c.EventsPerTx, 1, 1000),
		inRange("BatchSize", c.BatchSize, 1, 10_000),
		inRange("HandlerTimeout", c.HandlerTimeout, time.Millisecond, 24*time.Hour),
		inRange("ShutdownTimeout", c.ShutdownTimeout, time.Millisecond, 24*time.Hour),
		inRange("ClaimTimeout", c.ClaimTimeout, time.Second, 24*time.Hour),
		inRange("Remember", c.Remember, time.Second, 100*365*24*time.Hour),
	)
}

func (c Config) checkStreams() error {
	const most = 100
	if c.Stream != "" && len(c.Streams) > 0 {
		return fmt.Errorf("both Stream and Streams are set: add %q to Streams, and leave Stream empty", c.Stream)
	}
	streams := c.streams()
	if len(streams) > most {
		return fmt.Errorf("there are %d Streams: use at most %d in one consumer", len(streams), most)
	}
	for i, stream := range streams {
		if err := wire.CheckStream(stream); err != nil {
			return err
		}
		if i > 0 && stream == streams[i-1] {
			return fmt.Errorf("stream %q is in Streams twice: name it once", stream)
		}
	}
	return nil
}

func (c Config) streams() []string {
	if len(c.Streams) == 0 {
		return []string{c.Stream}
	}
	return slices.Sorted(slices.Values(c.Streams))
}

func inRange[T int | float64 | time.Duration](field string, value, least, most T) error {
	fits := value >= least && value <= most
	if value != 0 && !fits {
		return fmt.Errorf("the %s is %v: use %v to %v, or zero for the default", field, value, least, most)
	}
	return nil
}

func (c Config) withDefaults() Config {
	concurrency := 8
	if c.DB != nil {
		concurrency = min(handler.MaxTransactions(c.DB), 16)
	}
	c.Concurrency = cmp.Or(c.Concurrency, concurrency)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 5)
	c.HandlerTimeout = cmp.Or(c.HandlerTimeout, 30*time.Second)
	c.ShutdownTimeout = cmp.Or(c.ShutdownTimeout, 5*time.Second)
	c.BatchSize = cmp.Or(c.BatchSize, 500)
	c.ClaimTimeout = cmp.Or(c.ClaimTimeout, 10*time.Second)
	c.Remember = cmp.Or(c.Remember, 7*24*time.Hour)
	c.Name = cmp.Or(c.Name, identity.Process())
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Timings == nil {
		c.Timings = new(wire.DefaultTimings())
	}
	if c.Backoff == nil {
		c.Backoff = defaultBackoff
	}
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	return c
}

func defaultBackoff(attempt int) time.Duration {
	waits := [...]time.Duration{time.Second, 5 * time.Second, 30 * time.Second, 300 * time.Second}
	return pause.Jitter(waits[min(attempt, len(waits))-1])
}

// backoff keeps a Backoff that panics, as one that indexes a table may, from killing the process.
func (c Config) backoff(attempt int) (wait time.Duration) {
	defer func() {
		if cause := recover(); cause != nil {
			c.Logger.Error("Config.Backoff panicked; using the default wait", "attempt", attempt, "panic", fmt.Sprint(cause))
			wait = defaultBackoff(attempt)
		}
	}()
	return c.Backoff(attempt)
}
