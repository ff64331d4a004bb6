package action

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/batchlog"
)

// A Drop is a plan to remove streams, with all that is stored for them.
type Drop struct {
	Streams []string `json:"streams"`
	// Events counts their rows in the outbox, and their delayed events, in all their sources.
	Events int64 `json:"events"`
	// DeadLetters and Parked count those of all their groups.
	DeadLetters int64 `json:"dead_letters"`
	Parked      int64 `json:"parked"`
	// LeftAlone describes what is stored under their names, but is not known to be theirs.
	LeftAlone []string `json:"left_alone"`
	DryRun    bool     `json:"dry_run"`

	reach  status.Reach
	stored inventory
	// tallies has the streams' events in each source, by its id.
	tallies map[string]tally
}

// PlanDrop finds the streams with these names, and changes nothing. In a name that no stream has, * stands for any
// text. It refuses unless all their places are within reach: another source would send its events again, to groups
// that had forgotten their ids.
func (a Admin) PlanDrop(ctx context.Context, names []string, progress func(float64)) (Drop, error) {
	own, err := tallyStreams(ctx, a.DB, progress)
	if err != nil {
		return Drop{}, err
	}
	streams, err := matchStreams(names, own)
	if err != nil {
		return Drop{}, err
	}
	return a.planDropOf(ctx, streams, sumOf(own, streams), progress)
}

// RecheckDrop makes the plan again, once an operator has agreed to it. It refuses if there is now more to delete.
func (a Admin) RecheckDrop(ctx context.Context, shown Drop, progress func(float64)) (Drop, error) {
	own, err := tallyStreams(ctx, a.DB, progress)
	if err != nil {
		return Drop{}, err
	}
	current, err := a.planDropOf(ctx, shown.Streams, sumOf(own, shown.Streams), progress)
	if err != nil {
		return Drop{}, err
	}
	for _, source := range current.reach.Sources {
		if current.tallies[source.Identity].exceeds(shown.tallies[source.Identity]) {
			return Drop{}, fmt.Errorf("nothing was done, because events have been written to database %q since the count: "+
				"stop the producers, and run the command again", source.Name())
		}
	}
	if err := current.stored.refuseGrowth(shown.stored); err != nil {
		return Drop{}, err
	}
	return current, nil
}

// planDropOf takes exact names. own is their tally in this database.
func (a Admin) planDropOf(ctx context.Context, streams []string, own tally, progress func(float64)) (Drop, error) {
	reach, err := a.Reach(ctx, status.Scope{Streams: streams})
	if err != nil {
		return Drop{}, err
	}
	if err := status.Refuse(reach.Gaps); err != nil {
		return Drop{}, err
	}
	plan := Drop{Streams: streams, reach: reach, tallies: map[string]tally{reach.Sources[0].Identity: own}}

	for _, source := range reach.Sources[1:] {
		byStream, err := tallyStreams(ctx, source.DB, progress)
		if err != nil {
			return Drop{}, inDatabase(source.Database, err)
		}
		plan.tallies[source.Identity] = sumOf(byStream, streams)
	}
	for _, t := range plan.tallies {
		plan.Events += t.events + t.delayed
	}

	plan.stored, err = a.takeInventory(ctx, reach, "")
	if err != nil {
		return Drop{}, err
	}
	plan.LeftAlone = plan.stored.leftAlone
	plan.DeadLetters = plan.stored.totalRedisLetters()
	for _, s := range plan.stored.shares {
		plan.DeadLetters += s.letters
		plan.Parked += s.parked
	}
	return plan, nil
}

// matchStreams returns the known streams that the names or patterns pick, sorted.
func matchStreams(names []string, known map[string]tally) ([]string, error) {
	var chosen []string
	for _, name := range names {
		if _, isExact := known[name]; isExact {
			chosen = append(chosen, name)
			continue
		}
		pattern := compileWildcards(name)
		matched := false
		for stream := range known {
			if pattern.MatchString(stream) {
				chosen = append(chosen, stream)
				matched = true
			}
		}
		if !matched {
			return nil, fmt.Errorf("no stream matches %q: see `tailpost stream list`", name)
		}
	}
	slices.Sort(chosen)
	return slices.Compact(chosen), nil
}

// compileWildcards lets * stand for any text, and every other character for itself.
func compileWildcards(name string) *regexp.Regexp {
	literal := regexp.QuoteMeta(strings.ToValidUTF8(name, ""))
	return regexp.MustCompile(`(?s)^` + strings.ReplaceAll(literal, `\*`, `.*`) + `$`)
}

// A tally counts one source's events of some streams.
type tally struct {
	events  int64
	delayed int64
	// lastID is the highest id in the outbox. It shows a new event even if clean-up has removed an old one.
	lastID int64
}

func (t tally) plus(other tally) tally {
	return tally{events: t.events + other.events, delayed: t.delayed + other.delayed, lastID: max(t.lastID, other.lastID)}
}

func (t tally) exceeds(earlier tally) bool {
	return t.lastID > earlier.lastID || t.events > earlier.events || t.delayed > earlier.delayed
}

func sumOf(byStream map[string]tally, streams []string) tally {
	var sum tally
	for _, stream := range streams {
		sum = sum.plus(byStream[stream])
	}
	return sum
}

const (
	// The places count as a trace, so that a drop which failed after it had removed the lanes can be run again.
	knownStreamsSQL = `
		SELECT stream, 0 AS delayed FROM tailpost.lanes
		UNION SELECT stream, 0 FROM tailpost.settings
		UNION SELECT stream, 0 FROM tailpost.declared_groups
		UNION SELECT stream, 0 FROM tailpost.places
		UNION ALL SELECT stream, count(*) FROM tailpost.delayed GROUP BY stream`
	tallyStepSQL = `SELECT stream, count(*), max(id) FROM tailpost.outbox WHERE id >= $1 AND id < $2 GROUP BY stream`
)

// tallyStreams returns a tally for every stream of which a source has any trace.
func tallyStreams(ctx context.Context, db *pgxpool.Pool, progress func(float64)) (map[string]tally, error) {
	type knownStream struct {
		Stream  string
		Delayed int64
	}
	known, err := pg.All(ctx, db, pgx.RowToStructByPos[knownStream], knownStreamsSQL)
	if err != nil {
		return nil, err
	}
	byStream := map[string]tally{}
	for _, row := range known {
		byStream[row.Stream] = byStream[row.Stream].plus(tally{delayed: row.Delayed})
	}

	type outboxCount struct {
		Stream string
		Events int64
		LastID int64
	}
	err = walkOutbox(ctx, db, idsPerStep, progress, func(ctx context.Context, step batchlog.Step) error {
		counts, err := pg.All(ctx, db, pgx.RowToStructByPos[outboxCount], tallyStepSQL, step.Low, step.High)
		for _, row := range counts {
			byStream[row.Stream] = byStream[row.Stream].plus(tally{events: row.Events, lastID: row.LastID})
		}
		return err
	})
	return byStream, err
}

// walkOutbox calls visit for each range of the outbox's ids, so that no one statement runs for long.
func walkOutbox(
	ctx context.Context, db *pgxpool.Pool, stepSize int64, progress func(float64),
	visit func(context.Context, batchlog.Step) error,
) error {
	return batchlog.Walk(ctx, db, math.MaxInt64, stepSize, func(ctx context.Context, step batchlog.Step) (bool, error) {
		err := visit(ctx, step)
		progress(step.Done)
		return true, err
	})
}
