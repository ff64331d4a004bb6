package handler

import (
	"context"
	"database/sql"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/lineage"
)

// MaxTransactions is how many handlers' transactions a pool can bear. One connection is left over,
// or handlers that also query the pool would wait for each other until their time was up.
func MaxTransactions(db *pgxpool.Pool) int { return max(int(db.Config().MaxConns)-1, 1) }

// A Pool begins handlers' transactions on the user's pool.
type Pool struct {
	db *pgxpool.Pool
	// view is nil unless the handlers take an *sql.Tx.
	view *sql.DB
	// hasHooks means that the user's code prepares each connection, in ways that the kit cannot repeat.
	hasHooks bool
	// allowsChains means that a transaction may begin in the round trip that commits another.
	allowsChains bool
	habit        habit
	*common
}

// NewPool returns a Pool whose handlers get a pgx.Tx. Given a view from OpenSQL, they get an *sql.Tx too.
func NewPool(db *pgxpool.Pool, view *sql.DB) *Pool {
	cfg := db.Config()
	hasHooks := cfg.AfterConnect != nil || cfg.ConnConfig.AfterConnect != nil || cfg.PrepareConn != nil ||
		cfg.BeforeAcquire != nil //nolint:staticcheck // it is deprecated, but users may have it
	return &Pool{db: db, view: view, hasHooks: hasHooks, allowsChains: allowsChains(cfg), common: commonOf(db)}
}

// Enter waits until the pool can bear one more transaction. Unless it fails, call Leave afterwards.
func (p *Pool) Enter(ctx context.Context) error { return p.gate.Acquire(ctx, 1) }

// Leave makes room for another transaction.
func (p *Pool) Leave() { p.gate.Release(1) }

// A Use says how many calls a transaction may be lent to.
type Use int

// The uses of a transaction.
const (
	OneCall Use = iota
	ManyCalls
)

// COMMIT runs the query of every open WITH HOLD cursor, and this one raises an error. So only the kit,
// which closes it first, can commit. If it is missing then, the transaction is not the one that was begun.
const (
	guardSQL   = `DECLARE tailpost_guard NO SCROLL CURSOR WITH HOLD FOR SELECT tailpost.refuse_commit()`
	unguardSQL = `CLOSE tailpost_guard;`
)

// An Opening is the one statement of the kit's own that comes before the first call.
// It is a SELECT with no clause after its list, to which the Pool adds. Its first value is text.
type Opening struct {
	SQL  string
	Args []any
}

// Begin begins a transaction and runs the opening, in one round trip.
// The cause is that of the first call. It is nil if none of the user's code is to run.
func (p *Pool) Begin(ctx context.Context, use Use, cause *lineage.Cause, opening Opening) (*Transaction, error) {
	t, err := p.acquire(ctx)
	if err != nil {
		return nil, err
	}
	t.use = use
	t.cause = cause
	var batch pgx.Batch
	batch.Queue(`BEGIN`)
	p.queueOpening(&batch, t, opening)
	err = t.conn.SendBatch(ctx, &batch).Close()
	if err == nil {
		err = p.learnFunctions(ctx, t)
	}
	if err != nil {
		t.RollBack(ctx)
		t.Release()
		return nil, err
	}
	return t, nil
}

// queueOpening adds the statements that follow the transaction's BEGIN. Call learnFunctions once they have run.
func (p *Pool) queueOpening(batch *pgx.Batch, t *Transaction, opening Opening) {
	opening = t.withCause(opening)
	batch.Queue(opening.SQL, opening.Args...).Query(t.readAnswer)
	if t.runsUsersCode() {
		batch.Queue(guardSQL)
	}

	// A function that sets something would leak it to the next call in a shared transaction, so one of those
	// always checks for new functions. Any other checks once a second, or if none have been read yet.
	t.known = p.functions.Load()
	t.functionsVersion = t.known.version
	mustCheck := t.use == ManyCalls || t.known.version == ""
	if !mustCheck {
		mustCheck = p.functionChecks.Allow()
	}
	if mustCheck {
		batch.Queue(functionsVersionSQL).QueryRow(func(row pgx.Row) error { return row.Scan(&t.functionsVersion) })
	}
}

// learnFunctions reads the database's functions again, if the transaction has found that they have changed.
func (p *Pool) learnFunctions(ctx context.Context, t *Transaction) error {
	if t.functionsVersion == t.known.version {
		return nil
	}
	all, err := listFunctions(ctx, t.conn)
	if err != nil {
		return err
	}
	t.known = judgeFunctions(t.functionsVersion, all)
	p.functions.Store(t.known)
	return nil
}

func (p *Pool) acquire(ctx context.Context) (*Transaction, error) {
	t := &Transaction{hasHooks: p.hasHooks, habit: &p.habit}
	var err error
	if p.view == nil {
		t.pooled, err = pg.Acquire(ctx, p.db)
		if err != nil {
			return nil, err
		}
		t.conn = t.pooled.Conn()
	} else {
		t.view, err = p.view.Conn(ctx)
		if err != nil {
			return nil, err
		}
		t.conn = Beneath(t.view)
	}
	t.startup = startupSettingsOf(t.conn)
	t.borrowedAt = time.Now()
	return t, nil
}

// common is what all the consumers on one pool share.
type common struct {
	// gate has room for MaxTransactions.
	gate      *semaphore.Weighted
	functions atomic.Pointer[functions]
	// functionChecks spares most transactions of one call the statement that looks for new functions.
	functionChecks *rate.Limiter
}

// commons has an entry for each pool. The keys are weak, so that an entry keeps no pool alive and goes with it.
var commons = struct {
	sync.Mutex
	byPool map[weak.Pointer[pgxpool.Pool]]*common
}{byPool: map[weak.Pointer[pgxpool.Pool]]*common{}}

func commonOf(db *pgxpool.Pool) *common {
	commons.Lock()
	defer commons.Unlock()
	key := weak.Make(db)
	if c, ok := commons.byPool[key]; ok {
		return c
	}
	c := &common{
		gate:           semaphore.NewWeighted(int64(MaxTransactions(db))),
		functionChecks: rate.NewLimiter(rate.Every(time.Second), 1),
	}
	c.functions.Store(&functions{})
	commons.byPool[key] = c
	runtime.AddCleanup(db, forgetCommon, key)
	return c
}

func forgetCommon(key weak.Pointer[pgxpool.Pool]) {
	commons.Lock()
	defer commons.Unlock()
	delete(commons.byPool, key)
}
