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

// Config configures a [Consumer]. It needs DB, Redis, Group, and either Stream or Streams. For [NewRedisOnly],
// leave DB nil. In every other field, the zero value means the default.
type Config struct {
	// DB is the database that the handler writes to. It must have Tailpost's schema. It does not have to be the
	// producer's database.
	DB *pgxpool.Pool
	// Redis is the server that has the stream.
	//
	// The consumer uses up to four of the client's connections to wait for events, and one more for each command
	// in progress. All the consumers that share a client use at most half of its pool for waiting. If they need
	// more, they poll instead, and see new events a little later.
	Redis redis.UniversalClient
	// Stream is the stream to read. Use the name that producers use, even if the stream is sharded.
	//
	// Group is the name of the consumer group, usually that of your service. Every group gets every event. A new
	// group starts at the oldest entry in the stream.
	Stream, Group string
	// Streams lists up to 100 streams to read, and is used instead of Stream. The streams take turns to use the
	// workers. The events of a key are in order within each stream, but not across streams.
	Streams []string
	// Namespace is the namespace of the producer's database, if `tailpost source namespace` has given it one.
	// Default: the namespace of DB, if DB has one. Use [NoNamespace] if DB has a namespace and the producer's
	// database does not.
	Namespace string

	// MaxAttempts is how many times the handler may fail on an event before the event becomes a dead letter.
	// Default: 5.
	//
	// Failures during an outage do not count. It is an outage if Postgres or Redis is down. It is also an outage
	// if all the events of one type are failing, on at least three keys.
	MaxAttempts int
	// Backoff returns how long to wait after a failed attempt. The first attempt is number 1. Default: 1 s, 5 s,
	// 30 s, and then 300 s, each with jitter.
	Backoff func(attempt int) time.Duration
	// SkipDeadLetters lets the later events of a key go ahead when one of its events becomes a dead letter. If you
	// then retry the dead letter, it is applied out of order. By default, the later events wait until the dead
	// letter is retried successfully or discarded.
	SkipDeadLetters bool
	// HandlerTimeout is how long one call of the handler may take before its context is cancelled. If the handler
	// has not returned a second after that, the consumer abandons it. The timeout also limits how long a frozen
	// process can block the replica that takes over from it. Default: 30 s.
	HandlerTimeout time.Duration
	// ShutdownTimeout is how long running handlers get to finish when Run's context ends. It also applies when
	// their shard moves to another replica. Default: 5 s.
	ShutdownTimeout time.Duration

	// Concurrency is how many handlers run at once. Whatever its value, all the consumers that share a pool keep
	// at most MaxConns - 1 transactions open.
	//
	// Default: the pool's MaxConns - 1, but no more than 16. For [NewTwoStep] and [NewTwoStepSQL] the default is
	// 16, and for [NewRedisOnly] it is 8.
	Concurrency int
	// RateLimit is the most events per second that the whole group starts to handle, including retries. Give all
	// of the group's consumers the same value. Default: no limit.
	RateLimit float64
	// EventsPerTx lets up to this many calls of the handler share one transaction, which is several times faster.
	// It is only for [New] and [NewSQL], and may be up to 1,000. Default: 1.
	//
	// The consumer never waits for more events to fill a transaction, and adds no more calls to it after 100 ms.
	// Sharing has three costs. Locks are held longer. All the calls see the same now(). If one call fails, the
	// others run again, so their effects outside the database are repeated more often.
	//
	// A call never inherits the role or settings of another call. If a call changes them, it is run again in a
	// transaction of its own, and each of the next 1,000 events also gets its own transaction. A handler that
	// often changes them therefore gains nothing from this option.
	EventsPerTx int
	// BatchSize is the most events that a [BatchHandler] gets in one call. It may be up to 10,000. Default: 500.
	BatchSize int
	// Unordered lets any number of replicas share the work of one shard. In return, the events of a key may be
	// handled out of order. Give all of the group's consumers the same value.
	Unordered bool
	// ClaimTimeout is how long an Unordered consumer may be silent before another consumer takes over its events.
	// A consumer whose handler is only slow keeps its event. The minimum is 1 s. Default: 10 s.
	ClaimTimeout time.Duration

	// Propagate names headers, such as "tenant", to copy from the event being handled to the events that the
	// handler writes. It covers events written from Go and from SQL. If a new event sets the header itself, it
	// keeps its own value. Propagate cannot be used with [NewBatch].
	Propagate []string
	// Decode turns a stream entry that another program wrote into a [Message]. It may be called more than once for
	// the same entry. If it leaves the ID empty, the entry's Redis id is used. If Decode is nil or returns an
	// error, the entry becomes a dead letter.
	Decode func(fields map[string]string) (Message, error)
	// Remember is how long the consumer keeps the id of an applied event, in order to recognize a duplicate. An id
	// in Postgres is kept longer if the relay could still send the event again to refill the stream. Default: 7
	// days.
	Remember time.Duration

	// Name identifies this consumer in Redis. Default: $POD_NAME if it is set, and otherwise the host name and
	// process id.
	Name string
	// Logger receives the consumer's log. Default: slog.Default().
	Logger *slog.Logger
	// Metrics is where the consumer registers its tailpost_consumer_* metrics. Several consumers may share one
	// registry. Default: no metrics are registered.
	Metrics prometheus.Registerer
	// TracerProvider creates the spans for calls of the handler. Default: OpenTelemetry's global provider.
	TracerProvider trace.TracerProvider

	// Timings shortens the timers in Tailpost's own tests. Leave it nil.
	Timings *wire.Timings
}

// NoNamespace is a value for Config.Namespace. It says that the producer's database has no namespace, although the
// consumer's database has one.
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
