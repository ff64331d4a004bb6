// Package replica runs one replica of a group. Every decision is made by a schedule.Replica, called core here. This
// package starts what core's plans ask for, each operation in a goroutine, and tells core the results.
//
// Three slow tasks need no decisions, and run beside that loop: following the database's namespace, pruning
// processed ids, and warning of a stream that nobody writes.
package replica

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// These bound what a replica holds in memory, over all its shards. Beyond the bytes, it holds only the entries' ids.
const (
	maxHeldBytes  = 8 << 20
	maxHeldEvents = 500_000
)

// A Replica is a consumer's checked configuration, with the defaults filled in.
type Replica struct {
	wire.Timings
	Group, Name string
	// Streams are sorted by name.
	Streams []Stream
	Redis   *redisrun.Runner
	// Namespace is the one to consume from, unless UseDatabasesNamespace says to ask DB.
	Namespace             wire.Namespace
	UseDatabasesNamespace bool
	// DB is nil for a consumer that has none. SQL means that its handler takes an *sql.Tx.
	DB  *pgxpool.Pool
	SQL bool
	Log *slog.Logger
	// HasDefaultLog means that the user gave no logger.
	HasDefaultLog bool

	Handler execute.Handler
	// Foreign, unless nil, decodes the entries that Tailpost did not write.
	Foreign func(fields map[string]string) (wire.Event, error)

	Workers, Batch, MaxAttempts int
	Backoff                     func(attempt int) time.Duration
	Rate                        float64
	SkipDeadLetters             bool

	HandlerTimeout, ShutdownTimeout, Remember time.Duration
	// ClaimAfter is zero unless the group is unordered.
	ClaimAfter time.Duration

	// trouble is nil until Run, and then holds an empty string while all is well.
	trouble atomic.Pointer[string]
	// requests come from a Remote. It is nil outside tests.
	requests chan func(*loop)
}

// A Stream is one that a Replica consumes.
type Stream struct {
	Name      string
	Telemetry *execute.Telemetry
}

// Ready says why the replica cannot work, if it cannot.
func (r *Replica) Ready() error {
	trouble := r.trouble.Load()
	if trouble == nil {
		return errors.New("it is not running")
	}
	if *trouble != "" {
		return errors.New(*trouble)
	}
	return nil
}

// setTrouble sets what Ready says. It is called for every plan, so it allocates only for a change.
func (r *Replica) setTrouble(trouble string) {
	current := r.trouble.Load()
	if current == nil || *current != trouble {
		r.trouble.Store(new(trouble))
	}
}

// Run consumes until ctx ends. It fails only if the schema does not suit this program.
func (r *Replica) Run(ctx context.Context) error {
	defer r.trouble.Store(nil)
	// A handler that was abandoned outlives its loop, and counts against the next too.
	guard := &handler.Guard{Grace: r.HandlerGrace}
	for hasWorked := false; ctx.Err() == nil; hasWorked = true {
		namespace, err := r.awaitDatabase(ctx, hasWorked)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			return err
		}
		r.consume(ctx, namespace, guard)
	}
	return nil
}

// consume works until ctx ends, the database is given another namespace, or its ticket lapses. Nothing that it has
// learnt outlasts it.
func (r *Replica) consume(ctx context.Context, namespace wire.Namespace, guard *handler.Guard) {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if r.UseDatabasesNamespace {
		background.Go(func() {
			r.awaitOtherNamespace(ctx, namespace)
			stop()
		})
	}

	startAnew := sync.OnceFunc(func() {
		r.Log.Info("the database has been restarted, restored or replaced, so this consumer starts anew")
		stop()
	})
	subscriptions, err := r.subscribe(ctx, namespace, startAnew)
	if err != nil {
		return // ctx has ended
	}

	var sqlDB *sql.DB
	if r.SQL {
		sqlDB = handler.OpenSQL(r.DB)
		// In a goroutine, because Close would wait for a handler that was abandoned.
		defer func() { go sqlDB.Close() }()
	}
	l := r.newLoop(ctx, r.Redis.In(namespace), subscriptions, sqlDB, guard)
	l.keepRecords(ctx, &background)
	for stream := range r.Streams {
		background.Go(func() { awaitWriter(ctx, l.redis, l.groupName(stream), r.ShardLease, l.logFor(stream)) })
	}
	for stream, database := range l.databases {
		background.Go(func() { prune(ctx, l.redis, database, l.logFor(stream)) })
	}
	l.run()
}

// newLoop prepares a loop that stops when ctx ends. sqlDB is nil unless the handler takes an *sql.Tx.
func (r *Replica) newLoop(
	ctx context.Context, redis *redisrun.Runner, subscriptions []store.Subscription, sqlDB *sql.DB, guard *handler.Guard,
) *loop {
	var databases []*store.Postgres
	names := make([]string, len(r.Streams))
	executors := make([]*execute.Executor, len(r.Streams))
	for i, stream := range r.Streams {
		names[i] = stream.Name
		executors[i] = r.newExecutor(stream, subscriptions[i], redis, sqlDB, guard)
		if database, ok := executors[i].Store.(*store.Postgres); ok {
			databases = append(databases, database)
		}
	}
	return &loop{
		config:     r,
		redis:      redis,
		member:     group.Member{Redis: redis, Streams: names, Group: r.Group, ID: group.NewID(), Lease: r.ShardLease},
		guard:      guard,
		executors:  executors,
		databases:  databases,
		results:    make(chan result, 64),
		runCtx:     ctx,
		core:       schedule.NewReplica(r.policy(names, redis)),
		sessions:   map[schedule.Ownership]*group.Session{},
		unexamined: map[schedule.Ownership][]group.Entry{},
		handlers:   map[int]runningHandler{},
		offers:     map[int]*store.Handover{},
		censuses:   make([]group.Census, len(r.Streams)),
		retriers:   map[activity]*pause.Retrier{},
	}
}

func (r *Replica) isUnordered() bool { return r.ClaimAfter > 0 }

func (r *Replica) callsOutside() bool { return r.Handler.First != nil }

func (r *Replica) policy(streamNames []string, redis *redisrun.Runner) schedule.ReplicaPolicy {
	workers := r.Workers
	if !r.callsOutside() {
		// With no step outside the transaction, each worker needs a connection for its whole job.
		workers = min(workers, handler.MaxTransactions(r.DB))
	}
	return schedule.ReplicaPolicy{
		Policy: schedule.Policy{
			Timings:     r.Timings,
			Streams:     len(streamNames),
			Workers:     workers,
			Batch:       r.Batch,
			Shared:      r.Handler.One != nil,
			MaxAttempts: r.MaxAttempts,
			Backoff:     r.Backoff,
			CanPark:     r.DB != nil,
			Competing:   r.isUnordered(),
			Rate:        r.Rate,
			Events:      maxHeldEvents,
			Bytes:       maxHeldBytes,
		},
		StreamNames:     streamNames,
		HasDatabase:     r.DB != nil,
		CallsOutside:    r.callsOutside(),
		ShutdownTimeout: r.ShutdownTimeout,
		ClaimAfter:      r.ClaimAfter,
		AcksPerStep:     group.MaxIDs,
		ShardsPerWatch:  group.WaitsAtOnce(redis),
		ServerRetry: func(failures int) time.Duration {
			return pause.Jitter(wire.ServerBackoff.After(failures))
		},
	}
}

func (r *Replica) newExecutor(
	stream Stream, subscription store.Subscription, redis *redisrun.Runner, sqlDB *sql.DB, guard *handler.Guard,
) *execute.Executor {
	scope := store.Scope{
		Namespace:       redis.Namespace,
		Stream:          stream.Name,
		Group:           r.Group,
		Timeout:         r.HandlerTimeout,
		Statement:       r.Statement,
		Remember:        r.Remember,
		SkipDeadLetters: r.SkipDeadLetters,
		Unordered:       r.isUnordered(),
		CallsOutside:    r.callsOutside(),
	}
	executor := &execute.Executor{
		Scope:     scope,
		Handler:   r.Handler,
		Foreign:   r.Foreign,
		Redis:     redis,
		Guard:     guard,
		Telemetry: stream.Telemetry,
	}
	if r.DB != nil {
		executor.SubscriptionID = subscription.ID
		executor.Store = store.NewPostgres(scope, subscription, r.DB, sqlDB)
	} else {
		executor.Store = store.Redis{Scope: scope, Redis: redis}
	}
	return executor
}
