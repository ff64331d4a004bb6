package status

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Timer is a delayed event that has a name, and has not fired yet.
type Timer struct {
	Stream    string    `json:"stream"`
	Name      string    `json:"name"`
	DeliverAt time.Time `json:"deliver_at"`
	EventID   string    `json:"event_id"`
	Key       string    `json:"key"`
	Type      string    `json:"type"`
}

// A TimerFilter picks timers. An empty Stream or Prefix picks all.
type TimerFilter struct {
	Stream string
	// Prefix is how the name begins.
	Prefix string
	Limit  int
}

// The order is that of the index, so that a short list does not read every timer. A time beyond those that JSON can
// hold shows as the last that it can.
const (
	selectTimersSQL = `
		SELECT stream, tailpost.readable(timer), least(deliver_at, '9999-12-31 00:00+00'),
		       tailpost.readable(event_id), tailpost.readable(key), tailpost.readable(type)
		FROM tailpost.delayed
		WHERE timer IS NOT NULL AND timer ^@ ANY (ARRAY(SELECT tailpost.spellings(@prefix)))`
	ofStreamSQL     = ` AND stream = @stream`
	inTimerOrderSQL = ` ORDER BY stream, timer LIMIT @limit`
)

// Timers lists this database's pending timers, by stream and then by name.
func (s Servers) Timers(ctx context.Context, filter TimerFilter) ([]Timer, error) {
	for _, text := range []string{filter.Stream, filter.Prefix} {
		if err := wire.CheckText("the text to search for", text, wire.MaxName); err != nil {
			return nil, err
		}
	}
	sql := selectTimersSQL
	if filter.Stream != "" {
		sql += ofStreamSQL
	}
	args := pgx.NamedArgs{"stream": filter.Stream, "prefix": filter.Prefix, "limit": filter.Limit}
	return pg.All(ctx, s.DB, pgx.RowToStructByPos[Timer], sql+inTimerOrderSQL, args)
}
