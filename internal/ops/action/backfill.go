package action

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// A backfill writes an event for each row that a table has already. This file plans one, backfill_table.go finds the
// table, backfill_rows.go has the statements, backfill_run.go runs them, and backfill_pace.go says when.

// A BackfillRequest is what the operator has typed.
type BackfillRequest struct {
	Stream string
	Table  string
	// Key is a column or an SQL expression.
	Key  string
	Type string
	// Payload is an SQL expression. Empty means the whole row as JSON.
	Payload string
	// Headers is an SQL expression for a JSON object. Empty means none.
	Headers string
	// Where is an SQL condition. Empty means every row.
	Where string
	// Group, unless empty, is the only one of the kit's groups that is to handle the events.
	Group string
	// Restart starts from the first row, even if an earlier run has stopped part of the way.
	Restart bool
}

// A Backfill is a plan to write an event for each of a table's rows.
type Backfill struct {
	Stream string `json:"stream"`
	Table  string `json:"table"`
	Group  string `json:"group"`
	// Rows counts those that are yet to be done.
	Rows int64 `json:"rows"`
	// Earlier counts the events of the unfinished run that this one goes on with. EarlierBegan is when that began.
	Earlier      int64     `json:"earlier_events"`
	EarlierBegan time.Time `json:"earlier_began,omitzero"`
	// Sample is the first row's event, if there is a row.
	Sample *SampleEvent `json:"sample,omitempty"`
	// Groups are all that the stream has. PlainGroups are those of them that other clients than the kit are reading.
	Groups      []string `json:"groups"`
	PlainGroups []string `json:"plain_groups"`
	// Publishes means that the stream's subscribers get the events too.
	Publishes bool `json:"publishes"`

	rows    backfillRows
	name    string
	restart bool
	// skipsEarlierEvents means that a group which is to get the events starts from a time.
	skipsEarlierEvents bool
}

// A SampleEvent shows what a backfill makes of a row.
type SampleEvent struct {
	Key     string `json:"key"`
	Type    string `json:"type"`
	Payload string `json:"payload"`
	// Headers are those that the request has asked for.
	Headers map[string]string `json:"headers,omitempty"`
}

// PlanBackfill checks a request, counts its rows and makes a sample. It changes nothing.
func (a Admin) PlanBackfill(ctx context.Context, request BackfillRequest) (Backfill, error) {
	if err := request.check(); err != nil {
		return Backfill{}, err
	}
	table, err := findTable(ctx, a.DB, request.Table)
	if err != nil {
		return Backfill{}, err
	}
	rows, err := newBackfillRows(ctx, a.DB, table, request)
	if err != nil {
		return Backfill{}, err
	}
	plan := Backfill{
		Stream:      request.Stream,
		Table:       table.Name,
		Group:       request.Group,
		Groups:      []string{},
		PlainGroups: []string{},
		rows:        rows,
		name:        rows.name(),
		restart:     request.Restart,
	}
	if err := a.addGroups(ctx, &plan); err != nil {
		return Backfill{}, err
	}

	var remaining keyRange
	earlier, err := loadRun(ctx, a.DB, plan.name)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return Backfill{}, err
	}
	if err == nil && !earlier.Finished && !request.Restart {
		plan.Earlier = earlier.Events
		plan.EarlierBegan = earlier.BeganAt
		remaining = earlier.remaining()
	}

	plan.Rows, err = rows.count(ctx, remaining)
	if err != nil {
		return Backfill{}, err
	}
	plan.Sample, err = rows.sample(ctx, remaining)
	return plan, err
}

func (r BackfillRequest) check() error {
	if r.Table == "" || r.Key == "" {
		return errors.New("give the --table to read, and the --key that your own events about its rows have")
	}
	var groupErr error
	if r.Group != "" {
		groupErr = wire.CheckGroup(r.Group)
	}
	return cmp.Or(wire.CheckStream(r.Stream), groupErr, wire.CheckText("type", r.Type, wire.MaxName))
}

// name is the same for every command that would write the same events in the same order.
func (r backfillRows) name() string {
	parts := []string{r.stream, r.group, r.eventType, r.table.Name, r.primaryKey(), r.key, r.payload, r.headers, r.where}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// addGroups says who will get the events. It refuses a plan whose group would not.
func (a Admin) addGroups(ctx context.Context, plan *Backfill) error {
	if err := a.Redis.Ping(ctx); err != nil {
		return fmt.Errorf("reach Redis, to see how far the groups are behind: %w", err)
	}
	current, err := a.Status(ctx)
	if err != nil {
		return err
	}
	now, err := a.Now(ctx)
	if err != nil {
		return err
	}
	stream := streamOrDefault(current, plan.Stream)
	mode := wire.Mode(stream.Settings.Mode)
	plan.Publishes = mode.Publishes()

	if plan.Group != "" && !mode.Appends() {
		return fmt.Errorf("stream %q only publishes, so no group would get the events: "+
			"see --mode in `tailpost stream set --help`", plan.Stream)
	}
	if plan.Group != "" && stream.Group(plan.Group) == nil {
		return fmt.Errorf("stream %q has no group %q: check both with `tailpost group list`, "+
			"or add it with `tailpost group create`", plan.Stream, plan.Group)
	}

	for _, g := range stream.Groups {
		plan.Groups = append(plan.Groups, g.Name)
		// Only the kit's consumers make reports.
		if g.Consumers > 0 && len(g.Members) == 0 {
			plan.PlainGroups = append(plan.PlainGroups, g.Name)
		}
		if g.Name == plan.Group && g.Start.After(now) {
			return fmt.Errorf("group %q skips all that is written before %s: run the backfill after that",
				g.Name, g.Start.UTC().Format(time.RFC3339))
		}
		getsEvents := plan.Group == "" || g.Name == plan.Group
		if getsEvents && !g.Start.IsZero() {
			plan.skipsEarlierEvents = true
		}
	}
	return nil
}

// streamOrDefault also describes a stream that has never been used, since a backfill may write its first event.
func streamOrDefault(current status.Status, name string) *status.Stream {
	if stream := current.Stream(name); stream != nil {
		return stream
	}
	return &status.Stream{Name: name, Settings: status.NewSettings(wire.DefaultSettings)}
}

// explainExpression says which flag has the SQL that Postgres has refused.
func explainExpression(flag, sql string, err error) error {
	if pg.SQLState(err) == "" {
		return err
	}
	return fmt.Errorf("%s is %q: %w. Write it as you would in a SELECT from the table", flag, sql, err)
}
