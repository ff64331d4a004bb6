package tailposttest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// A receipt tells only whether all has been applied. To tell a stack that waits for retries from one that is at work,
// a survey asks package fate about each event, and each consumer about what it has in hand.

const (
	shortestRest  = 20 * time.Millisecond
	eventsPerLook = 1000
)

// A survey looks at a stack again and again, during one wait.
type survey struct {
	stack *Stack
	// finished has the events that need not be looked at again.
	finished map[eventName]bool
	lastTook time.Duration
}

type eventName struct{ source, id string }

func newSurvey(stack *Stack) *survey {
	return &survey{stack: stack, finished: map[eventName]bool{}}
}

// An openEvent is one that a group has not finished with. That includes a dead letter.
type openEvent struct {
	id, stream, key, eventType string
	fate.Verdict
}

// isInHand reports whether a consumer has read the event's entry, and has not acknowledged it.
func (e openEvent) isInHand() bool { return e.State == fate.Running || e.State == fate.Retrying }

// isGivenUp reports whether nothing more will happen to the event without an operator.
func (e openEvent) isGivenUp() bool { return e.State == fate.Dead || e.HeldBy != "" }

// isTravelling reports whether the event has yet to reach a consumer that would take it, or may have.
func (e openEvent) isTravelling() bool {
	return !e.IsPaused && (e.State == fate.Waiting || e.State == fate.Unread || e.State == fate.Unknown)
}

// A progress is the result of one look.
type progress struct {
	// isAtRest means that nothing will happen before some retry falls due. Only then is open complete.
	isAtRest bool
	open     []openEvent
}

func (p progress) hasFinished() bool {
	return p.isAtRest && !slices.ContainsFunc(p.open, func(e openEvent) bool { return !e.isGivenUp() })
}

// rest waits until the next look, and for longer if looks are slow, so that they leave the servers time to work.
func (v *survey) rest(ctx context.Context) {
	pause.For(ctx, max(shortestRest, 2*v.lastTook))
}

// look finds the stack at rest if the consumers rest both before and after the events are looked at, nothing is
// written meanwhile, and every open event is one that a consumer knows to be waiting.
func (v *survey) look(ctx context.Context) (progress, error) {
	began := time.Now()
	defer func() { v.lastTook = time.Since(began) }()

	before, err := v.stack.takeStock(ctx)
	if err != nil || !before.workload.IsResting || before.events.Due > 0 {
		return progress{}, err
	}
	open, err := v.findOpen(ctx)
	if err != nil {
		return progress{}, err
	}
	after, err := v.stack.takeStock(ctx)
	if err != nil || after != before {
		return progress{}, err
	}

	inHand := 0
	for _, event := range open {
		if event.isTravelling() {
			return progress{}, nil
		}
		if event.isInHand() {
			inHand++
		}
	}
	// Any more than the consumers hold have only just been read, or are about to be acknowledged.
	return progress{isAtRest: inHand <= after.workload.Events, open: open}, nil
}

// A stock is the sum over a stack's consumers and databases.
type stock struct {
	workload schedule.Workload
	events   eventCount
}

func (s *Stack) takeStock(ctx context.Context) (stock, error) {
	sum := schedule.Workload{IsResting: true}
	for _, c := range s.consumers {
		own, err := c.remote.Workload(ctx)
		if err != nil {
			return stock{}, fmt.Errorf("ask the consumer of group %q: %w", c.replica.Group, err)
		}
		sum.IsResting = sum.IsResting && own.IsResting
		sum.Events += own.Events
		sum.JobsBegun += own.JobsBegun
	}
	events, err := s.countEvents(ctx)
	return stock{workload: sum, events: events}, err
}

// An eventCount has the events in the outboxes, and the delayed events that are due to go there.
type eventCount struct{ Written, Due int64 }

func (s *Stack) countEvents(ctx context.Context) (eventCount, error) {
	const sql = `
		SELECT (SELECT count(*) FROM tailpost.outbox), (SELECT count(*) FROM tailpost.delayed WHERE deliver_at <= now())`
	var sum eventCount
	for _, from := range s.sources {
		own, err := pg.One(ctx, from.db, pgx.RowToStructByPos[eventCount], sql)
		if err != nil {
			return eventCount{}, fmt.Errorf("count the events: %w", err)
		}
		sum.Written += own.Written
		sum.Due += own.Due
	}
	return sum, nil
}

// findOpen returns the open events of the groups that the stack runs.
func (v *survey) findOpen(ctx context.Context) ([]openEvent, error) {
	subscriptions, err := v.stack.subscriptions(ctx)
	if err != nil {
		return nil, err
	}
	var open []openEvent
	for _, from := range v.stack.sources {
		rows, err := v.listUnfinished(ctx, from, subscriptions)
		if err != nil {
			return nil, err
		}
		for page := range slices.Chunk(rows, eventsPerLook) {
			some, err := v.judge(ctx, from, page)
			if err != nil {
				return nil, err
			}
			open = append(open, some...)
		}
	}
	return open, nil
}

// An outboxRow is an event, with the groups that are to get it.
type outboxRow struct {
	ID, Stream, Key, Type string
	groups                []string
}

func (v *survey) listUnfinished(ctx context.Context, from source, subscriptions []subscription) ([]outboxRow, error) {
	readers, err := readersOf(ctx, from, subscriptions)
	if err != nil {
		return nil, err
	}
	groupsOf := map[string][]string{}
	for _, reader := range readers {
		groupsOf[reader.name.Stream] = append(groupsOf[reader.name.Stream], reader.name.Group)
	}

	const sql = `SELECT event_id, stream, key, type FROM tailpost.outbox ORDER BY id`
	rows, err := pg.All(ctx, from.db, pgx.RowToStructByPos[outboxRow], sql)
	if err != nil {
		return nil, fmt.Errorf("list the events: %w", err)
	}
	var unfinished []outboxRow
	for _, row := range rows {
		row.groups = groupsOf[row.Stream]
		if len(row.groups) > 0 && !v.finished[eventName{source: from.identity, id: row.ID}] {
			unfinished = append(unfinished, row)
		}
	}
	return unfinished, nil
}

// judge returns those of the events that are open, and remembers the others as finished.
func (v *survey) judge(ctx context.Context, from source, rows []outboxRow) ([]openEvent, error) {
	subjects := make([]*fate.Subject, len(rows))
	for i, row := range rows {
		subjects[i] = &fate.Subject{EventID: row.ID, Groups: row.groups}
	}
	observer := fate.Observer{DB: from.db, Redis: v.stack.runner}
	if err := observer.Load(ctx, subjects); err != nil {
		return nil, err
	}
	observer.Look(ctx, subjects)

	var open []openEvent
	for i, row := range rows {
		isFinished := true
		for _, verdict := range subjects[i].Verdicts {
			if isOpen(verdict) {
				isFinished = false
				event := openEvent{id: row.ID, stream: row.Stream, key: row.Key, eventType: row.Type, Verdict: verdict}
				open = append(open, event)
			}
		}
		v.finished[eventName{source: from.identity, id: row.ID}] = isFinished
	}
	return open, nil
}

func isOpen(verdict fate.Verdict) bool {
	mayBecomeKnown := verdict.State == fate.Unknown && !verdict.IsLasting
	return verdict.State.IsOnItsWay() || verdict.State == fate.Dead || mayBecomeKnown
}
