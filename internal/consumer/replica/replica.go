// Package replica runs one replica of a group. Its loop tells the scheduler what has happened, and
// starts what the scheduler asks for. It does no I/O itself: each operation runs in a goroutine, and
// comes back as a value.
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

// What a replica holds in memory, over all its shards: entries up to a size, and ids beyond it.
const heldBytes, heldEvents = 8 << 20, 500_000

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

	Handler execute.Handler
	Foreign func(map[string]string) (wire.Event, error)

	Workers, Batch, MaxAttempts int
	Backoff                     func(attempt int) time.Duration
	Rate                        float64
	SkipDeadLetters             bool
	// ClaimAfter is zero unless the group is unordered.
	HandlerTimeout, ShutdownTimeout, ClaimAfter, Remember time.Duration

	// trouble is nil until Run, and then holds an empty string while all is well.
	trouble atomic.Pointer[string]
}

// A Stream is one that a Replica consumes.
type Stream struct {
	Name      string
	Telemetry *execute.Telemetry
}

// Ready says why the replica cannot work, if it cannot.
func (r *Replica) Ready() error {
	if trouble := r.trouble.Load(); trouble == nil {
		return errors.New("it is not running")
	} else if *trouble != "" {
		return errors.New(*trouble)
	}
	return nil
}

// Run consumes until ctx ends. It fails only if the schema does not suit this program.
func (r *Replica) Run(ctx context.Context) error {
	defer r.trouble.Store(nil)
	for ctx.Err() == nil {
		namespace, err := r.awaitDatabase(ctx)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			return err
		}
		r.consume(ctx, namespace)
	}
	return nil
}

// consume works in one namespace, until ctx ends or the database is given another.
func (r *Replica) consume(ctx context.Context, namespace wire.Namespace) {
	var chores sync.WaitGroup
	defer chores.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if r.UseDatabasesNamespace {
		chores.Go(func() {
			r.awaitOtherNamespace(ctx, namespace)
			stop()
		})
	}

	var view *sql.DB
	if r.SQL {
		view = handler.OpenSQL(r.DB)
		defer func() { go view.Close() }() // it would wait for a handler that was abandoned
	}
	l := r.newLoop(ctx, r.Redis.In(namespace), view)
	for _, st := range l.streams {
		chores.Go(func() {
			awaitWriter(ctx, l.Redis, group.Name{Stream: st.Stream, Group: r.Group}, l.ShardLease, st.Telemetry.Log)
		})
		if postgres, ok := st.Store.(*store.Postgres); ok {
			chores.Go(func() { prune(ctx, l.Redis, postgres, st.Telemetry.Log) })
		}
	}
	l.run()
}

func (r *Replica) outage(what string) *pause.Outage { return &pause.Outage{Log: r.Log, What: what} }

func (r *Replica) newLoop(ctx context.Context, redis *redisrun.Runner, view *sql.DB) *loop {
	l := &loop{
		Replica: r, Redis: redis, running: ctx, guard: &handler.Guard{Grace: r.HandlerGrace},
		results: make(chan result, 64), bySource: map[schedule.Ownership]*tenure{}, jobs: map[int]*job{},
		member:  group.Member{Redis: redis, Group: r.Group, ID: group.NewID(), Lease: r.ShardLease},
		sharing: sharing{outage: r.outage("reach the stream in Redis")},
		reading: reading{width: leastWidth, outage: r.outage("read from Redis")},
		health:  health{aside: starting, applying: r.outage("apply events"), reporting: r.outage("report to Redis")},
		pacing:  r.outage("reserve the group's rate in Redis"),
	}
	workers := r.Workers
	if r.Handler.First == nil {
		workers = min(workers, handler.MaxTransactions(r.DB))
	}
	l.scheduler = schedule.New(schedule.Policy{
		Timings: r.Timings, Streams: len(r.Streams), Workers: workers, Batch: r.Batch, Shared: r.Handler.One != nil, MaxAttempts: r.MaxAttempts, Backoff: r.Backoff,
		CanPark: r.DB != nil, Competing: r.ClaimAfter > 0, Rate: r.Rate, Events: heldEvents, Bytes: heldBytes,
	})
	for i, s := range r.Streams {
		scope := store.Scope{
			Stream: s.Name, Group: r.Group, Timeout: r.HandlerTimeout, Statement: r.Statement, Remember: r.Remember,
			SkipDeadLetters: r.SkipDeadLetters, Unordered: r.ClaimAfter > 0,
		}
		var kept store.Store = store.Redis{Scope: scope, Redis: redis}
		if r.DB != nil {
			kept = store.NewPostgres(scope, r.DB, view)
		}
		l.member.Streams = append(l.member.Streams, s.Name)
		l.streams = append(l.streams, &stream{
			index: i, look: true,
			Executor: &execute.Executor{
				Scope: scope, Handler: r.Handler, Foreign: r.Foreign,
				Store: kept, Redis: redis, Guard: l.guard, Telemetry: s.Telemetry,
			},
			taking:   &pause.Outage{Log: s.Telemetry.Log, What: "take a shard in Redis"},
			loading:  &pause.Outage{Log: s.Telemetry.Log, What: "load parked events and retries"},
			checking: &pause.Outage{Log: s.Telemetry.Log, What: "read what the group has stored"},
		})
	}
	return l
}
