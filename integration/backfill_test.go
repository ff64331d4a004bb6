package integration

import (
	"regexp"
	"testing"
)

func TestBackfillOfTheManualOverwritesNoNewerEvent(t *testing.T) {
	e := newEnv(t)
	recipe := regexp.MustCompile(`SELECT count\(tailpost.emit.*`).FindString(e.readFile("../docs/producing.md"))
	e.exec(`CREATE TABLE orders (id int PRIMARY KEY, status text); INSERT INTO orders VALUES (1, 'paid')`)
	writer := e.begin()
	e.execIn(writer, `UPDATE orders SET status = 'cancelled'; SELECT tailpost.emit('orders', to_jsonb(o), key => '1') FROM orders o`)

	done := make(chan error, 1)
	go func() {
		_, err := e.db.Exec(e.ctx, recipe)
		done <- err
	}()
	e.until("the backfill waits for the writer, or has not waited", func() bool {
		return len(done) > 0 || e.count(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) > 0
	})
	e.NoError(writer.Commit(e.ctx))
	e.NoError(<-done)
	e.Equal([]string{"cancelled", "cancelled"},
		column[string](e, `SELECT convert_from(payload, 'UTF8')::jsonb->>'status' FROM tailpost.outbox ORDER BY id`))
}
