package pg

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/support/pause"
)

const (
	// queueTime is how long callers take turns after Postgres has refused their pool a connection.
	queueTime = 30 * time.Second
	// connectAgainAfter is how long the first in the queue waits before it asks for a new connection after all.
	connectAgainAfter = time.Second
	// idlePoll is how often it looks for an idle connection meanwhile.
	idlePoll = time.Millisecond
)

// queues has the pools that Postgres has lately refused a connection.
var queues = struct {
	sync.Mutex
	byPool map[*pgxpool.Pool]*queue
}{byPool: map[*pgxpool.Pool]*queue{}}

// A queue shares out the connections of a pool that cannot grow. The pool would open a new one
// whenever none is idle, and each refusal costs the server a process and a line in its log.
type queue struct {
	// turn is full while a caller is first. A channel serves its senders in order, so none starves.
	turn chan struct{}
	// refusal is the error that started the queue.
	refusal error
}

// Acquire takes a connection from the pool. If Postgres allows fewer connections than the pool has
// room for, it waits for one of those that the pool has, as if the pool were that small.
func Acquire(ctx context.Context, db *pgxpool.Pool) (*pgxpool.Conn, error) {
	if q := queueOf(db); q != nil {
		return q.acquire(ctx, db)
	}
	conn, err := db.Acquire(ctx)
	if !worthWaiting(db, err) {
		return conn, err
	}
	return startQueue(db, err).acquire(ctx, db)
}

func queueOf(db *pgxpool.Pool) *queue {
	queues.Lock()
	defer queues.Unlock()
	return queues.byPool[db]
}

// startQueue returns the pool's queue, which it makes if there is none.
func startQueue(db *pgxpool.Pool, refusal error) *queue {
	queues.Lock()
	defer queues.Unlock()
	if queues.byPool[db] == nil {
		queues.byPool[db] = &queue{turn: make(chan struct{}, 1), refusal: refusal}
		time.AfterFunc(queueTime, func() {
			queues.Lock()
			defer queues.Unlock()
			delete(queues.byPool, db)
		})
	}
	return queues.byPool[db]
}

// WithConn lends work a connection from Acquire.
func WithConn(ctx context.Context, db *pgxpool.Pool, work func(*pgxpool.Conn) error) error {
	conn, err := Acquire(ctx, db)
	if err != nil {
		return err
	}
	defer conn.Release()
	return work(conn)
}

// worthWaiting reports whether Postgres has refused a further connection to a pool that has some.
func worthWaiting(db *pgxpool.Pool, err error) bool {
	return SQLState(err) == pgerrcode.TooManyConnections && db.Stat().TotalConns() > 0
}

// acquire waits for the caller's turn, and then for a connection.
func (q *queue) acquire(ctx context.Context, db *pgxpool.Pool) (*pgxpool.Conn, error) {
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
	case <-ctx.Done():
		return nil, q.gaveUp(ctx)
	}
	for {
		waitForIdle(ctx, db)
		if ctx.Err() != nil {
			return nil, q.gaveUp(ctx)
		}
		conn, err := db.Acquire(ctx)
		if !worthWaiting(db, err) {
			return conn, err
		}
	}
}

// waitForIdle returns when the pool has an idle connection or none at all, or it is time to connect again.
func waitForIdle(ctx context.Context, db *pgxpool.Pool) {
	ctx, cancel := context.WithTimeout(ctx, connectAgainAfter)
	defer cancel()
	for ctx.Err() == nil {
		stat := db.Stat()
		if stat.IdleConns() > 0 || stat.TotalConns() == 0 {
			return
		}
		pause.For(ctx, idlePoll)
	}
}

func (q *queue) gaveUp(ctx context.Context) error {
	// The refusal is only quoted: this call ran out of time, and callers should treat it as that.
	return fmt.Errorf("wait for a connection, since Postgres allows no more (%s): %w", q.refusal.Error(), ctx.Err())
}
