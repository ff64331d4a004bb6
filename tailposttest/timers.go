package tailposttest

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// FireTimers sends every delayed event now, so that a test does not have to wait for it. It sends them in the
// order of their delivery times, and returns how many it sent. Call [Stack.Settle] to wait for their effects.
//
// FireTimers first lets the handlers finish the work that they can, so it includes any timers that they were about
// to set. If a handler sets a new timer in response to one that fired, the new timer stays pending. A repeating
// timer therefore fires once for each call.
func (s *Stack) FireTimers() int {
	s.tb.Helper()
	return s.sendDelayed(func(ctx context.Context, tx pgx.Tx) (pgconn.CommandTag, error) {
		return tx.Exec(ctx, `SELECT FROM tailpost.undelay(ARRAY(SELECT event_id FROM tailpost.delayed))`)
	})
}

// AdvanceTimers is like [Stack.FireTimers], but sends only the events that would fall due within d. It brings the
// delivery time of the other delayed events forward by d. It does not change any clock, so time.Now and Postgres's
// now() still return the real time.
func (s *Stack) AdvanceTimers(d time.Duration) int {
	s.tb.Helper()
	if d < 0 {
		s.tb.Fatalf("tailposttest: AdvanceTimers was given %s: use a time that is not negative", d)
	}
	return s.sendDelayed(func(ctx context.Context, tx pgx.Tx) (pgconn.CommandTag, error) {
		const advance = `UPDATE tailpost.delayed SET deliver_at = deliver_at - $1::float8 * interval '1 s'`
		const sendDue = `
			SELECT FROM tailpost.undelay(ARRAY(SELECT event_id FROM tailpost.delayed WHERE deliver_at <= now()))`
		if _, err := tx.Exec(ctx, advance, d.Seconds()); err != nil {
			return pgconn.CommandTag{}, err
		}
		return tx.Exec(ctx, sendDue)
	})
}

// sendDelayed calls send for each database. It is to move delayed events to the outbox, and select a row for each.
func (s *Stack) sendDelayed(send func(context.Context, pgx.Tx) (pgconn.CommandTag, error)) int {
	s.tb.Helper()
	s.wait(s.awaitRest)
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
	defer cancel()

	// All the transactions end together. Otherwise a timer in one database could set another in the next, in time to be
	// sent with it.
	total := 0
	var transactions []pgx.Tx
	for _, from := range s.sources {
		tx, err := from.db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
		s.must("send the delayed events", err)
		defer tx.Rollback(ctx) //nolint:errcheck // it has usually been committed
		transactions = append(transactions, tx)
		sent, err := send(ctx, tx)
		s.must("send the delayed events", err)
		total += int(sent.RowsAffected())
	}
	for _, tx := range transactions {
		s.must("send the delayed events", tx.Commit(ctx))
	}
	return total
}
