package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/receipt"
)

// A witness asks what status, trace and wait would say while the faults go on, and holds each answer against what the
// tables had before the question and after it (P11). It calls the commands' code, since a process would cost too much.
type witness struct {
	*torture
	random *rand.Rand
	// source is the database that it asks, and subject a recent order of that source.
	source  *env
	subject ledgerEntry
	// earlier has some orders that the source had committed before the question.
	earlier []string
}

type ledgerEntry struct{ ID, Type string }

func (e ledgerEntry) mayDie() bool { return e.Type == "bad" || e.Type == "mendable" }

// A sighting is what the tables have at one moment.
type sighting struct {
	// postgresStart changes with each crash, which may take back effects and events that nobody has acknowledged.
	postgresStart time.Time
	pauseTurns    int64
	isInOutbox    bool
	isApplied     bool
	// unapplied counts those of the earlier orders that have no effect.
	unapplied       int
	letters, parked []string
}

// A verdict describes an answer that the sightings show to be false. Otherwise it returns the empty string.
type verdict func(before, after sighting) (falsehood string)

func (w *torture) questionTailpost(ctx context.Context) error {
	v := &witness{torture: w, random: rand.New(rand.NewPCG(w.setup.seed, 100))}
	for pause.For(ctx, 150*time.Millisecond) && !w.Failed() {
		// An error is no answer, and so cannot be a false one.
		_ = v.askOnce(ctx, pick(v.random, v.askTrace, v.askTrace, v.askWait, v.askWait, v.askStreamWait, v.askStatus))
	}
	return nil
}

func (v *witness) askOnce(ctx context.Context, question func(context.Context) (verdict, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	startedAt, err := v.pickSubject(ctx)
	if err != nil {
		return err
	}
	before, err := v.sight(ctx)
	if err != nil {
		return err
	}
	before.postgresStart = startedAt
	judge, err := question(ctx)
	if err != nil {
		return err
	}
	after, err := v.sight(ctx)
	if err != nil {
		return err
	}

	v.answers.Add(1)
	falsehood := judge(before, after)
	if falsehood != "" {
		v.note("a false answer")
		v.T.Errorf("P11 is broken: %s\nsubject %+v\nbefore %+v\nafter %+v", falsehood, v.subject, before, after)
	}
	return nil
}

// pickSubject prefers the newest orders, which are on their way. It returns when the server was started.
func (v *witness) pickSubject(ctx context.Context) (postgresStart time.Time, _ error) {
	v.source = pick(v.random, v.sources...)
	if err := v.source.db.QueryRow(ctx, `SELECT pg_postmaster_start_time()`).Scan(&postgresStart); err != nil {
		return postgresStart, err
	}
	const sql = `
		SELECT event_id, type FROM ledger
		WHERE stream = 'orders' AND type <> 'timer' AND NOT starts_with(key, $1) ORDER BY entered_at DESC LIMIT 200`
	rows, _ := v.source.db.Query(ctx, sql, erasedPrefix)
	recent, err := pgx.CollectRows(rows, pgx.RowToStructByPos[ledgerEntry])
	if err != nil || len(recent) == 0 {
		return postgresStart, errors.Join(err, pgx.ErrNoRows)
	}
	v.subject = recent[v.random.IntN(min(len(recent), pick(v.random, 5, 40, 200)))]
	v.earlier = nil
	for _, entry := range recent {
		if entry.Type != "bad" {
			v.earlier = append(v.earlier, entry.ID)
		}
	}
	return postgresStart, nil
}

func (v *witness) sight(ctx context.Context) (sighting, error) {
	s := sighting{pauseTurns: v.pauseTurns.Load()}
	const outboxSQL = `SELECT EXISTS (SELECT FROM tailpost.outbox WHERE event_id = $1)`
	if err := v.source.db.QueryRow(ctx, outboxSQL, v.subject.ID).Scan(&s.isInOutbox); err != nil {
		return s, err
	}
	const billingSQL = `
		SELECT pg_postmaster_start_time(),
		       EXISTS (SELECT FROM effects WHERE event_id = $1),
		       cardinality($2::text[]) - (SELECT count(DISTINCT event_id) FROM effects WHERE event_id = ANY ($2)),
		       ARRAY(SELECT event_id FROM ` + letterRows + `),
		       ARRAY(SELECT event_id FROM ` + parkedRows + `)`
	row := v.billing.db.QueryRow(ctx, billingSQL, v.subject.ID, v.earlier)
	err := row.Scan(&s.postgresStart, &s.isApplied, &s.unapplied, &s.letters, &s.parked)
	return s, err
}

func (s sighting) crashedSince(before sighting) bool {
	return !s.postgresStart.Equal(before.postgresStart)
}

// wasNeverPaused leaves the second source out, since that hears of a resumption only later.
func (v *witness) wasNeverPaused(before, after sighting) bool {
	return v.source == v.env && before.pauseTurns%2 == 0 && after.pauseTurns == before.pauseTurns
}

// servers has billing's own database only if that is asked for.
func (v *witness) servers(withBilling bool) status.Servers {
	servers := status.Servers{DB: v.source.db, Redis: redisrun.New(v.redis).In(v.setup.namespace)}
	if withBilling && v.billing != v.source {
		servers.Consumers = append(servers.Consumers, v.billing.db)
	}
	return servers
}

func (v *witness) askTrace(ctx context.Context) (verdict, error) {
	seesBilling := v.billing == v.source || pick(v.random, false, true)
	trace, err := v.servers(seesBilling).Trace(ctx, v.subject.ID)
	var state fate.State
	for _, g := range trace.Groups {
		state = g.State
	}
	return func(before, after sighting) string {
		// An endpoint has an event's effect before push knows of it.
		mustSayApplied := seesBilling && before.isApplied && v.setup.handler != pushHandler
		switch {
		case after.crashedSince(before):
			return ""
		case state == status.Applied && !after.isApplied,
			state != status.Applied && mustSayApplied,
			state == status.Dead && !v.subject.mayDie(),
			state == status.Discarded && v.subject.Type != "bad",
			state == status.Skipped,
			state == status.Acknowledged:
			return fmt.Sprintf("trace, with billing's database %t, says %+v", seesBilling, trace)
		default:
			return ""
		}
	}, err
}

// waitBriefly returns what the wait said, apart from an error that kept it from being asked.
func (v *witness) waitBriefly(ctx context.Context, wait func(context.Context, *receipt.Client) error) (said, err error) {
	client, err := receipt.New(receipt.Config{DB: v.source.db, Redis: v.redis})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	said = wait(ctx, client)
	if errors.Is(said, context.DeadlineExceeded) {
		return nil, said
	}
	return said, nil
}

// askWait requires an effect that wait has reported to outlast even a crash.
func (v *witness) askWait(ctx context.Context) (verdict, error) {
	said, err := v.waitBriefly(ctx, func(ctx context.Context, c *receipt.Client) error {
		return c.Wait(ctx, v.subject.ID, "billing")
	})
	return func(before, after sighting) string {
		switch {
		case said == nil && !after.isApplied,
			errors.Is(said, receipt.ErrDead) && !v.subject.mayDie(),
			errors.Is(said, receipt.ErrDiscarded) && v.subject.Type != "bad",
			errors.Is(said, receipt.ErrNoEvent) && after.isInOutbox,
			errors.Is(said, receipt.ErrPaused) && v.wasNeverPaused(before, after),
			errors.Is(said, receipt.ErrSkipped),
			errors.Is(said, receipt.ErrStopped) && !v.setup.cleansUp:
			return fmt.Sprintf("wait returns %v", said)
		default:
			return ""
		}
	}, err
}

func (v *witness) askStreamWait(ctx context.Context) (verdict, error) {
	said, err := v.waitBriefly(ctx, func(ctx context.Context, c *receipt.Client) error {
		return c.WaitForStream(ctx, "orders", "billing")
	})
	return func(before, after sighting) string {
		switch {
		case said == nil && after.unapplied > 0 && !after.crashedSince(before),
			errors.Is(said, receipt.ErrPaused) && v.wasNeverPaused(before, after),
			errors.Is(said, receipt.ErrStopped) && !v.setup.cleansUp:
			return fmt.Sprintf("the wait for the stream returns %v", said)
		default:
			return ""
		}
	}, err
}

// askStatus requires it to count whatever was there throughout, unless it says that the figure is unknown.
func (v *witness) askStatus(ctx context.Context) (verdict, error) {
	report, err := v.servers(true).Status(ctx)
	orders := report.Stream("orders")
	if err != nil || orders == nil || orders.Group("billing") == nil {
		return nil, errors.Join(err, errors.New("status has no group billing"))
	}
	g := orders.Group("billing")
	return func(before, after sighting) string {
		switch {
		case after.crashedSince(before):
			return ""
		case g.Paused && v.wasNeverPaused(before, after):
			return fmt.Sprintf("status says that the group is paused: %+v", *g)
		case g.ReportedSeconds > 0:
			return "" // The counts are those of an earlier time, and it says so.
		case g.DeadLetters < countCommon(before.letters, after.letters) && !g.Unknown.Has(status.DeadLetters),
			g.Parked < countCommon(before.parked, after.parked) && !g.Unknown.Has(status.ParkedSize):
			return fmt.Sprintf("status says %+v", *g)
		default:
			return ""
		}
	}, nil
}

func countCommon(some, others []string) (n int64) {
	for _, id := range some {
		if slices.Contains(others, id) {
			n++
		}
	}
	return n
}
