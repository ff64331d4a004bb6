package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// An Operator sees, and changes, what the groups of one namespace have stored in one database.
// That includes the migrated groups that no consumer has adopted yet.
type Operator struct {
	DB        *pgxpool.Pool
	Namespace wire.Namespace
}

// Letters returns their dead letters.
func (o Operator) Letters() deadletter.Postgres {
	return deadletter.Postgres{DB: o.DB, Namespace: o.Namespace}
}

// A Waiter is the event at the head of a key that waits. Its JSON is public.
type Waiter struct {
	deadletter.Ref
	Key      string `json:"key"`
	Type     string `json:"type"`
	Error    string `json:"error"`
	Attempts int    `json:"attempts"`
	// Unavailable counts the tries that used no attempt, and after which it waited alone.
	Unavailable int `json:"unavailable"`
	// Held means that it is a dead letter, for which its key waits. It then has no NextTry.
	Held bool `json:"held"`
	// AwaitsOutage means that it is tried when the outage of its type ends, or as a probe. It then has no NextTry.
	AwaitsOutage bool       `json:"awaits_outage"`
	NextTry      *time.Time `json:"next_try"`
	Since        time.Time  `json:"since"`
	// Behind counts the key's later events.
	Behind int64 `json:"behind"`
}

// Due reports whether its time has come. It may still wait for a consumer, or for the end of a pause or an outage.
func (w Waiter) Due() bool { return w.NextTry != nil && w.NextTry.Before(time.Now()) }

const (
	// waiters has a row for each key that waits. It describes the key's dead letter if it has one, and otherwise its
	// oldest parked event. The column died_at is there so that deadletter.Matching can filter the rows.
	waiters = `(
		SELECT w.id, w.n, w.holds, w.namespace, w.stream, w.group_name, w.since, awaits_outage,
		       CASE WHEN NOT awaits_outage THEN w.due END           AS due,
		       coalesce(w.letter, w.event_id)                       AS event_id,
		       coalesce(d.key, w.key, '')                           AS key,
		       coalesce(d.type, w.type, '')                         AS type,
		       coalesce(d.error, w.error, '')                       AS error,
		       coalesce(d.attempts, w.attempts, 0)                  AS attempts,
		       CASE WHEN w.letter IS NULL THEN w.strikes ELSE 0 END AS strikes,
		       w.letter IS NOT NULL                                 AS held,
		       w.since                                              AS died_at,
		       w.events - (w.letter IS NULL)::int                   AS behind
		FROM tailpost.waiting w
		CROSS JOIN LATERAL (SELECT (w.trouble IN ('untried', 'tried') AND w.due > now()) IS TRUE AS awaits_outage) o
		LEFT JOIN tailpost.dead_letters d ON (d.event_id, d.subscription + 0) = (w.letter, w.subscription)
		WHERE coalesce(w.letter, w.event_id) IS NOT NULL) w`
	waiterColumns = `
		stream, group_name, event_id, tailpost.readable(key), tailpost.readable(type), tailpost.readable(error),
		attempts, strikes, held, awaits_outage, due, since, behind, clock_timestamp()`
)

// scanWaiter gives NextTry by this machine's clock, which may be far from that of Postgres.
func scanWaiter(row pgx.CollectableRow) (Waiter, error) {
	scanned, err := pgx.RowToStructByPos[struct {
		Waiter
		PostgresNow time.Time
	}](row)
	if err != nil || scanned.NextTry == nil {
		return scanned.Waiter, err
	}
	difference := time.Since(scanned.PostgresNow).Truncate(time.Second)
	nextTry := scanned.NextTry.Add(difference)
	scanned.NextTry = &nextTry
	return scanned.Waiter, nil
}

// List returns up to limit waiters, those that have waited longest first.
func (o Operator) List(ctx context.Context, f deadletter.Filter, limit int) ([]Waiter, error) {
	sql := `SELECT ` + waiterColumns + ` FROM ` + waiters + deadletter.Matching + ` ORDER BY since LIMIT $11`
	return pg.All(ctx, o.DB, scanWaiter, sql, append(f.Args(o.Namespace), limit)...)
}

// Ahead returns, for each group that has parked the event, the head of its key. That may be itself.
func (o Operator) Ahead(ctx context.Context, eventID string) ([]Waiter, error) {
	const sql = `
		SELECT ` + waiterColumns + ` FROM ` + waiters + `
		WHERE coalesce(namespace, $1) = $1 AND id = ANY (ARRAY(SELECT key_id FROM tailpost.parked WHERE event_id = $2))`
	return pg.All(ctx, o.DB, scanWaiter, sql, string(o.Namespace), eventID)
}

// Waiting returns the groups that have keys waiting.
func (o Operator) Waiting(ctx context.Context) ([]group.Name, error) {
	// One look into the index for each group, however many keys it has. The ORDER BY keeps it there.
	const sql = `
		SELECT s.stream, s.group_name
		FROM tailpost.subscriptions s,
		     LATERAL (SELECT FROM tailpost.waiting_keys WHERE subscription = s.id ORDER BY due LIMIT 1) found
		WHERE coalesce(s.namespace, $1) = $1`
	return pg.All(ctx, o.DB, pgx.RowToStructByPos[group.Name], sql, string(o.Namespace))
}

// NewestID is a subquery that has one row if the subscription s has recorded an id, and else none.
// Its condition and its order keep it on the index of ages.
const NewestID = `(
	SELECT FROM tailpost.inbox WHERE subscription = s.id AND processed_at < 'infinity'
	ORDER BY tailpost.age_step(processed_at) DESC LIMIT 1)`

// Residents returns those of the groups that have recorded an id here.
func (o Operator) Residents(ctx context.Context, names []group.Name) ([]group.Name, error) {
	streams := make([]string, len(names))
	groups := make([]string, len(names))
	for i, name := range names {
		streams[i] = wire.MakeStorable(name.Stream, wire.MaxName)
		groups[i] = wire.MakeStorable(name.Group, wire.MaxName)
	}
	const sql = `
		SELECT s.stream, s.group_name
		FROM unnest($2::text[], $3::text[]) wanted (stream, group_name)
		JOIN tailpost.subscriptions s USING (stream, group_name), LATERAL ` + NewestID + ` found
		WHERE coalesce(s.namespace, $1) = $1`
	return pg.All(ctx, o.DB, pgx.RowToStructByPos[group.Name], sql, string(o.Namespace), streams, groups)
}

// Identity is what consumers of this database report as theirs.
func (o Operator) Identity(ctx context.Context) (string, error) {
	return pg.One(ctx, o.DB, pgx.RowTo[string], `SELECT tailpost.identity()`)
}

// Census counts what one group has stored.
func (o Operator) Census(ctx context.Context, name group.Name) (group.Census, error) {
	const sql = censusColumns + ` FROM tailpost.census(` + deadletter.SubscriptionID + `)`
	return pg.One(ctx, o.DB, scanCensus, sql, string(o.Namespace), name.Stream, name.Group)
}
