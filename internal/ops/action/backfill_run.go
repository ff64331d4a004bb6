package action

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/pause"
)

const (
	firstChunk   = 64
	largestChunk = 2048
	// chunkTime is about the longest that a chunk should hold its rows, and so keep a writer waiting.
	chunkTime = 50 * time.Millisecond
	// chunkLimit ends a chunk whose rows turn out to be far slower than those before it.
	chunkLimit = time.Second
	// stepLimit bounds one row, and each of the other calls.
	stepLimit = 2 * time.Minute
	// lookPeriod is how often a backfill looks at the groups, and waitPeriod how often while it waits.
	lookPeriod = 2 * time.Second
	waitPeriod = 250 * time.Millisecond
)

// BackfillProgress is how far a backfill has got.
type BackfillProgress struct {
	// Events includes those of an earlier command that began the run, or of another that shares it.
	Events int64
	// Waiting says what holds it back, if anything does.
	Waiting string
}

// A storedRun is a row of tailpost.backfills.
type storedRun struct {
	ID       string
	LastKey  rowKey
	DoneKey  rowKey
	Events   int64
	BeganAt  time.Time
	Finished bool
}

func (run storedRun) remaining() keyRange { return keyRange{after: run.DoneKey, last: run.LastKey} }

func loadRun(ctx context.Context, db *pgxpool.Pool, name string) (storedRun, error) {
	const sql = `
		SELECT run::text, coalesce(last_key::text, ''), coalesce(done_key::text, ''), events, began_at, finished
		FROM tailpost.backfills WHERE name = $1`
	return pg.One(ctx, db, pgx.RowToStructByPos[storedRun], sql, name)
}

// A backfiller carries out a Backfill, one chunk of rows at a time.
type backfiller struct {
	admin  Admin
	plan   Backfill
	report func(BackfillProgress)

	run       storedRun
	chunkSize int
	// room is how many more rows it may take before it looks at the groups again, as it last did at lookedAt.
	room     int64
	lookedAt time.Time
}

// Backfill carries a plan out, and returns how many events its run has written. It calls report after every step.
//
// Each chunk is one transaction, which locks its rows, writes their events and records how far the run has got. Commit
// order then puts each event in its place among the row's live events, and the command may stop at any moment.
func (a Admin) Backfill(ctx context.Context, plan Backfill, report func(BackfillProgress)) (int64, error) {
	b := &backfiller{admin: a, plan: plan, report: report, chunkSize: firstChunk}
	if err := b.checkGrants(ctx); err != nil {
		return 0, err
	}
	if plan.skipsEarlierEvents {
		if err := b.awaitOpenWriters(ctx); err != nil {
			return 0, err
		}
	}
	if err := b.begin(ctx); err != nil {
		return 0, err
	}
	for !b.run.Finished {
		waiting, err := b.step(ctx)
		if ctx.Err() != nil {
			err = errors.New("it was stopped")
		}
		if err != nil {
			return b.run.Events, fmt.Errorf("after %d event(s), %w. Run the same command to continue", b.run.Events, err)
		}
		report(BackfillProgress{Events: b.run.Events, Waiting: waiting})
	}
	return b.run.Events, nil
}

func (b *backfiller) checkGrants(ctx context.Context) error {
	if !b.plan.rows.table.CanLock {
		return fmt.Errorf("this role may not lock the rows of %s: grant it UPDATE on any one column, "+
			"which Postgres asks for although nothing is changed", b.plan.Table)
	}
	const sql = `
		SELECT has_any_column_privilege('tailpost.outbox', 'INSERT') AND has_table_privilege('tailpost.backfills', 'INSERT')`
	canWrite, err := pg.One(ctx, b.admin.DB, pgx.RowTo[bool], sql)
	if err == nil && !canWrite {
		return errors.New("this role may not run a backfill: give it the grants of both a producer and an operator, " +
			"from deploy/grants.sql")
	}
	return err
}

// awaitOpenWriters is for a group that starts from a time. A transaction that is still open may have inserted a row
// before then. The group will skip that row's event, so the backfill must see the row.
func (b *backfiller) awaitOpenWriters(ctx context.Context) error {
	type writer struct {
		Name        string
		Description string
	}
	const sql = `
		SELECT name, coalesce('the transaction of process ' || pid, 'a prepared transaction')
		FROM tailpost.writers() WHERE $1::text[] IS NULL OR name = ANY ($1)`
	var names []string
	for {
		open, err := pg.All(ctx, b.admin.DB, pgx.RowToStructByPos[writer], sql, names)
		if err != nil || len(open) == 0 {
			return err
		}
		names = nil
		for _, w := range open {
			names = append(names, w.Name)
		}
		b.report(BackfillProgress{Events: b.plan.Earlier, Waiting: open[0].Description + " has written an event, and is open"})
		if !pause.For(ctx, waitPeriod) {
			return ctx.Err()
		}
	}
}

// beginSQL stores a new run, unless there is an unfinished one to go on with.
const beginSQL = `
	INSERT INTO tailpost.backfills AS earlier (name, stream, group_name, table_name, last_key, finished)
	VALUES (@name, @stream, @group, @table, nullif(@last_key::text, '')::jsonb, @last_key::text = '')
	ON CONFLICT (name) DO UPDATE
	SET run = DEFAULT, last_key = excluded.last_key, done_key = NULL, events = 0, began_at = DEFAULT,
	    finished = excluded.finished
	WHERE earlier.finished OR @restart::boolean`

// begin fixes where a new run ends. A row that is added later has an event of its own.
func (b *backfiller) begin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	lastKey, err := b.plan.rows.lastKey(ctx)
	if err != nil {
		return err
	}
	_, err = pg.Exec(ctx, b.admin.DB, beginSQL, pgx.StrictNamedArgs{
		"name":     b.plan.name,
		"stream":   b.plan.Stream,
		"group":    b.plan.Group,
		"table":    b.plan.Table,
		"last_key": lastKey,
		"restart":  b.plan.restart,
	})
	if err != nil {
		return err
	}
	b.run, err = loadRun(ctx, b.admin.DB, b.plan.name)
	return err
}

// step tries to write one chunk. If something holds it back, it waits for a moment and says what that is.
func (b *backfiller) step(ctx context.Context) (waiting string, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()

	keys, err := b.plan.rows.nextKeys(ctx, b.run.remaining(), b.chunkSize)
	if err != nil {
		return "", err
	}
	if len(keys) == 0 {
		return "", b.finish(ctx)
	}
	waiting, err = b.findRoom(ctx)
	if waiting != "" || err != nil {
		return waiting, err
	}
	keys = keys[:min(int64(len(keys)), b.room)]

	err = b.writeChunk(ctx, keys)
	state := pg.SQLState(err)
	isLocked := state == pgerrcode.LockNotAvailable || state == pgerrcode.DeadlockDetected
	switch {
	case err == nil:
		return "", nil
	case state == pgerrcode.SerializationFailure:
		return "", b.catchUp(ctx)
	case len(keys) == 1 && isLocked:
		return "another transaction has locked the row " + keys[0] + ", or a whole table", nil
	case len(keys) == 1:
		return "", fmt.Errorf("the row %s failed: %w", keys[0], err)
	case state != "":
		// Smaller chunks close in on the row that is locked, slow or at fault.
		b.chunkSize = max(len(keys)/4, 1)
		return "", nil
	default:
		return "", err
	}
}

// findRoom looks at the groups if that is due. Unless it says what it waits for, there is room for a row afterwards.
func (b *backfiller) findRoom(ctx context.Context) (waiting string, err error) {
	if b.room > 0 && time.Since(b.lookedAt) < lookPeriod {
		return "", nil
	}
	// A look asks much of the servers, so looks never follow each other closely.
	pause.For(ctx, time.Until(b.lookedAt.Add(waitPeriod)))
	current, err := b.admin.Status(ctx)
	if err != nil {
		return "", err
	}
	b.lookedAt = time.Now()
	b.room, waiting = roomIn(streamOrDefault(current, b.plan.Stream))
	return waiting, nil
}

// limitsSQL has a chunk give up on any lock long before Postgres would look for a deadlock, which might end the other
// transaction. Its statements may take $1 ms.
const limitsSQL = `
	SELECT set_config('lock_timeout', greatest(least(setting::int / 4, 250), 1)::text, true),
	       set_config('statement_timeout', $1::bigint::text, true)
	FROM (SELECT extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1000) deadlock (setting)`

// writeChunk sends the whole transaction at once, so a command that freezes or is killed leaves no row locked.
func (b *backfiller) writeChunk(ctx context.Context, keys []rowKey) error {
	limit := chunkLimit
	if len(keys) == 1 {
		limit = stepLimit
	}
	rows := b.plan.rows
	doneKey := keys[len(keys)-1]
	var events, nanos int64
	var batch pgx.Batch
	batch.Queue(pg.Begin)
	batch.Queue(pg.SeeAllRows)
	batch.Queue(byPrimaryKeySQL)
	batch.Queue(limitsSQL, limit.Milliseconds())
	batch.Queue(`SELECT tailpost.claim_chunk($1::text::uuid, nullif($2::text, '')::jsonb)`, b.run.ID, b.run.DoneKey)
	batch.Queue(rows.lockSQL(len(keys)), "["+strings.Join(keys, ",")+"]")
	write := batch.Queue(rows.writeSQL(), rows.stream, rows.eventType, rows.group, b.run.ID, doneKey)
	write.QueryRow(func(row pgx.Row) error { return row.Scan(&events, &nanos) })
	batch.Queue(`COMMIT`)

	// Chunks often fail on a lock, and pg.Run would lose its connection each time.
	err := pg.WithConn(ctx, b.admin.DB, func(conn *pgxpool.Conn) error {
		err := conn.SendBatch(ctx, &batch).Close()
		if err != nil {
			_, _ = conn.Exec(ctx, `ROLLBACK`) // If this fails too, the pool drops the connection.
		}
		return err
	})
	if err != nil {
		return err
	}

	b.room -= events - b.run.Events
	b.run.Events = events
	b.run.DoneKey = doneKey
	b.chunkSize = nextChunkSize(len(keys), time.Duration(nanos))
	return nil
}

// catchUp learns what another command has done to the run.
func (b *backfiller) catchUp(ctx context.Context) error {
	stored, err := loadRun(ctx, b.admin.DB, b.plan.name)
	if errors.Is(err, pgx.ErrNoRows) {
		return errors.New("its stream or group was dropped")
	}
	if err != nil {
		return err
	}
	if stored.ID == b.run.ID {
		b.room -= stored.Events - b.run.Events
	}
	b.run = stored
	return nil
}

// finish ends the run only if it is where this command left it. Postgres may have gone back meanwhile.
//
// It empties the run's keys, which may be personal data that no erasure would reach. A done_key of NULL would let
// another command that shares the run claim the first chunk again.
func (b *backfiller) finish(ctx context.Context) error {
	const sql = `
		UPDATE tailpost.backfills SET finished = true, last_key = '[]', done_key = '[]'
		WHERE run = $1::text::uuid AND done_key IS NOT DISTINCT FROM nullif($2::text, '')::jsonb`
	if _, err := pg.Exec(ctx, b.admin.DB, sql, b.run.ID, b.run.DoneKey); err != nil {
		return err
	}
	return b.catchUp(ctx)
}

// forgetBackfills is for a drop. Whatever takes the name later has none of the events, so no run may go on from
// where it stopped. An empty group stands for all.
func forgetBackfills(ctx context.Context, tx pgx.Tx, streams []string, group string) error {
	const sql = `DELETE FROM tailpost.backfills WHERE stream = ANY ($1::text[]) AND $2::text IN ('', group_name)`
	_, err := tx.Exec(ctx, sql, streams, group)
	return err
}
