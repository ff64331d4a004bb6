package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// tooManyConnections is how Postgres refuses one.
const tooManyConnections = "too many connections"

// limitedPool returns a pool with room for eight connections, of a role that may have two. It counts
// how often the pool tries to connect.
func (e *env) limitedPool() (db *pgxpool.Pool, connects *atomic.Int64) {
	limited, role := e.asNewRole()
	e.exec(`ALTER ROLE ` + role + ` CONNECTION LIMIT 2`)
	e.exec(`GRANT USAGE ON SCHEMA tailpost TO ` + role)
	e.exec(`GRANT ALL ON ALL TABLES IN SCHEMA tailpost TO ` + role)
	e.exec(`GRANT ALL ON ALL SEQUENCES IN SCHEMA tailpost TO ` + role)

	cfg, err := pgxpool.ParseConfig(limited.dbURL)
	e.NoError(err)
	connects = new(atomic.Int64)
	cfg.MaxConns = 8
	cfg.BeforeConnect = func(context.Context, *pgx.ConnConfig) error {
		connects.Add(1)
		return nil
	}
	db, err = pgxpool.NewWithConfig(context.WithoutCancel(e.ctx), cfg)
	e.NoError(err)
	e.Cleanup(db.Close)
	return db, connects
}

func TestRelayWhoseRoleMayHaveTwoConnectionsWorksSteadily(t *testing.T) {
	e := newEnv(t)
	db, connects := e.limitedPool()
	e.backlog("backlog", 20_000)
	r, err := relay.New(relay.Config{DB: db, Redis: e.redis, Logger: e.log.logger()})
	e.NoError(err)
	e.background(r.Run)

	stop := e.load("orders")
	e.write(outbox.Event{ID: "delayed", Stream: "later", DeliverAt: time.Now().Add(time.Second)})
	e.untilRenewed(3)
	e.wantNeverLogged(tooManyConnections)
	stop()
	e.wantStream("orders")
	e.wantBacklog("backlog", 20_000)
	e.wantEntries("later", "delayed")
	e.wantNeverLogged(tooManyConnections)
	e.Less(connects.Load(), int64(50), "the relay keeps asking for connections that it cannot have")
}

func TestWaitForAConnectionEndsInTimeAndNamesTheLimit(t *testing.T) {
	e := newEnv(t)
	db, _ := e.limitedPool()
	for range 2 {
		conn, err := pg.Acquire(e.ctx, db)
		e.NoError(err)
		defer conn.Release()
	}
	ctx, cancel := context.WithTimeout(e.ctx, 3*time.Second)
	defer cancel()
	_, err := pg.Acquire(ctx, db)
	e.ErrorIs(err, context.DeadlineExceeded)
	e.ErrorContains(err, tooManyConnections+" for role")

	// A limit that is lifted is noticed, though no connection comes back.
	e.exec(`ALTER ROLE ` + db.Config().ConnConfig.User + ` CONNECTION LIMIT 3`)
	conn, err := pg.Acquire(e.ctx, db)
	e.NoError(err)
	conn.Release()
}
