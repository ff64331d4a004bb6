package handler

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/lineage"
)

// The kit names the event that is being handled in a setting of the transaction. From that, the trigger
// tailpost.inherit gives the handler's events their ids and headers, and notes what has been written.
const (
	// firstCauseSQL continues the list of an Opening, and needs the number of its parameter. It first reads what the
	// connection's previous transaction wrote, which saves a chain the statement wroteSQL.
	firstCauseSQL = `, pg_catalog.current_setting('tailpost.wrote', true) AS ` + wroteColumn + `,
		pg_catalog.set_config('tailpost.wrote', 'nothing', false),
		pg_catalog.set_config('tailpost.cause', $%d, true)`
	wroteColumn  = "wrote"
	nextCauseSQL = `SELECT pg_catalog.set_config('tailpost.cause', $1, true),
		pg_catalog.set_config('tailpost.counts', '', true)`
	// endCallsSQL fails the commit of a shared transaction if an event is written whose cause was not named.
	endCallsSQL = `SELECT tailpost.end_calls();`
	wroteSQL    = `SHOW tailpost.wrote;`
)

// Values of those settings.
const (
	causeUnnamed = "unnamed"
	wroteNothing = "nothing"
	wroteDerived = "derived"
)

// trialCalls is how many calls a handler has to commit without writing an event before it is taken to write none.
const trialCalls = 1000

// A habit says whether a handler writes events.
//
// In a shared transaction each call's cause takes a round trip to name, which would nearly halve the rate. So a handler
// that writes no event is spared that. If it does write one after all, that transaction is run again.
type habit struct {
	hasWritten atomic.Bool
	calls      atomic.Int64
}

func (h *habit) mayWrite() bool { return h.hasWritten.Load() || h.calls.Load() < trialCalls }

// withCause returns an opening that also names the cause of the first call.
func (t *Transaction) withCause(opening Opening) Opening {
	if !t.runsUsersCode() {
		return opening
	}
	t.isUnnamed = t.use == ManyCalls && !t.habit.mayWrite()
	setting := causeUnnamed
	if !t.isUnnamed {
		setting = t.cause.Setting()
	}
	args := append(slices.Clip(opening.Args), setting)
	return Opening{SQL: opening.SQL + fmt.Sprintf(firstCauseSQL, len(args)), Args: args}
}

// nameCause names the cause of the next call, if that is still to be done.
func (t *Transaction) nameCause(ctx context.Context, cause *lineage.Cause) error {
	if t.isUnnamed || cause == t.cause {
		return nil
	}
	// To cancel the statement at a shutdown would lose the work of the earlier calls.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if _, err := t.conn.Exec(ctx, nextCauseSQL, cause.Setting()); err != nil {
		return fmt.Errorf("name the event that is handled: %w", err)
	}
	t.cause = cause
	return nil
}

// noteCommit takes note of what the transaction has written, given the answer to wroteSQL and the commit's error.
func (t *Transaction) noteCommit(wrote string, err error) {
	switch {
	case !t.runsUsersCode():
	case t.use == ManyCalls && pg.SQLState(err) == pgerrcode.AssertFailure:
		t.refusedSharing = true
		t.habit.hasWritten.Store(true)
	case err != nil, wrote == "" && t.IsLost():
		// It may have committed, and nothing can say what it wrote. It is taken to be like the handler's earlier ones.
		if t.cause.Tally.Underivable() > 0 {
			t.cause.Tally.NoteUnderivable()
		}
	case wrote == wroteNothing:
		t.habit.calls.Add(t.calls)
	case wrote == wroteDerived:
		t.habit.hasWritten.Store(true)
	default:
		// An answer that is missing, as after the handler's RESET ALL, counts as the worst.
		t.habit.hasWritten.Store(true)
		t.cause.Tally.NoteUnderivable()
	}
}
