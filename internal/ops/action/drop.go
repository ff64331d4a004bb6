package action

import (
	"context"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Drop removes streams, with all that is stored for them.
type Drop struct {
	Streams []string `json:"streams"`
	// Events counts their rows in the outbox, and their delayed events, in all their sources.
	Events int64 `json:"events"`
	DryRun bool  `json:"dry_run"`

	reach status.Reach
	// counted has what each of reach.Sources had.
	counted []tally
}

// A tally counts one source's events of some streams.
type tally struct {
	events, delayed int64
	// lastID is the highest id among those in the outbox.
	lastID int64
}

// PlanDrop finds the streams with these names. In a name that no stream has, * stands for any text. It refuses
// unless all their places are within reach: another source would send its events again, to groups that had
// forgotten their ids.
func (a Admin) PlanDrop(ctx context.Context, names []string, progress func(float64)) (Drop, error) {
	own, err := tallyStreams(ctx, a.DB, progress)
	if err != nil {
		return Drop{}, err
	}
	streams, err := matchStreams(names, own)
	if err != nil {
		return Drop{}, err
	}
	reach, err := a.Reach(ctx, status.Scope{Streams: streams})
	if err != nil {
		return Drop{}, err
	}
	if err := status.Refuse(reach.Gaps); err != nil {
		return Drop{}, err
	}

	d := Drop{Streams: streams, reach: reach, counted: []tally{sumOf(own, streams)}}
	for _, s := range reach.Sources[1:] {
		tallies, err := tallyStreams(ctx, s.DB, progress)
		if err != nil {
			return Drop{}, fmt.Errorf("database %q: %w", s.Name(), err)
		}
		d.counted = append(d.counted, sumOf(tallies, streams))
	}
	for _, t := range d.counted {
		d.Events += t.events + t.delayed
	}
	return d, nil
}

// CheckDrop refuses a plan whose streams have been written to since it was made.
func (a Admin) CheckDrop(ctx context.Context, d Drop, progress func(float64)) error {
	for i, s := range d.reach.Sources {
		tallies, err := tallyStreams(ctx, s.DB, progress)
		if err != nil {
			return err
		}
		then, now := d.counted[i], sumOf(tallies, d.Streams)
		if now.lastID > then.lastID || now.events > then.events || now.delayed > then.delayed {
			return fmt.Errorf("nothing was done, because events have been written to database %q since the count: "+
				"stop the producers, and run the command again", s.Name())
		}
	}
	return nil
}

// tallyStreams returns a tally for every stream of which a source has any trace.
func tallyStreams(ctx context.Context, db *pgxpool.Pool, progress func(float64)) (map[string]tally, error) {
	type row struct {
		Stream         string
		Events, LastID int64
	}
	known, err := pg.All(ctx, db, pgx.RowToStructByPos[row], `
		SELECT stream, 0, 0 FROM tailpost.lanes
		UNION SELECT stream, 0, 0 FROM tailpost.settings
		UNION SELECT stream, 0, 0 FROM tailpost.declared_groups
		UNION SELECT stream, 0, 0 FROM tailpost.places
		UNION ALL SELECT stream, count(*), 0 FROM tailpost.delayed GROUP BY stream`)
	if err != nil {
		return nil, err
	}
	tallies := map[string]tally{}
	for _, r := range known {
		tallies[r.Stream] = tallies[r.Stream].plus(tally{delayed: r.Events})
	}

	const inStep = `SELECT stream, count(*), max(id) FROM tailpost.outbox WHERE id >= $1 AND id < $2 GROUP BY stream`
	err = batchlog.Walk(ctx, db, math.MaxInt64, idsPerStep, func(ctx context.Context, step batchlog.Step) (bool, error) {
		rows, err := pg.All(ctx, db, pgx.RowToStructByPos[row], inStep, step.Low, step.High)
		for _, r := range rows {
			tallies[r.Stream] = tallies[r.Stream].plus(tally{events: r.Events, lastID: r.LastID})
		}
		progress(step.Done)
		return true, err
	})
	return tallies, err
}

func (t tally) plus(u tally) tally {
	return tally{events: t.events + u.events, delayed: t.delayed + u.delayed, lastID: max(t.lastID, u.lastID)}
}

func sumOf(tallies map[string]tally, streams []string) tally {
	var sum tally
	for _, stream := range streams {
		sum = sum.plus(tallies[stream])
	}
	return sum
}

func matchStreams(names []string, known map[string]tally) ([]string, error) {
	var chosen []string
	for _, name := range names {
		if _, ok := known[name]; ok {
			chosen = append(chosen, name)
			continue
		}
		quoted := regexp.QuoteMeta(strings.ToValidUTF8(name, ""))
		pattern := regexp.MustCompile(`(?s)^` + strings.ReplaceAll(quoted, `\*`, `.*`) + `$`)
		before := len(chosen)
		for stream := range known {
			if pattern.MatchString(stream) {
				chosen = append(chosen, stream)
			}
		}
		if len(chosen) == before {
			return nil, fmt.Errorf("no stream matches %q: see `tailpost stream list`", name)
		}
	}
	slices.Sort(chosen)
	return slices.Compact(chosen), nil
}

// Drop carries a plan out. The rows go first, so that no relay opens a stream again, and the lanes and places
// last, so that running it again finishes what a failure has left.
func (a Admin) Drop(ctx context.Context, d Drop, progress func(float64)) error {
	if err := a.Redis.Ping(ctx); err != nil {
		return fmt.Errorf("reach Redis: %w", err)
	}
	for _, s := range d.reach.Sources {
		if err := deleteRows(ctx, s.DB, d.Streams, func(done float64) { progress(done / 2) }); err != nil {
			return fmt.Errorf("database %q: %w", s.Name(), err)
		}
	}
	for _, database := range d.reach.Databases {
		if err := database.Operator().Purge(ctx, d.Streams, ""); err != nil {
			return fmt.Errorf("database %q: %w", database.Name(), err)
		}
	}
	keys, err := d.redisKeys(ctx)
	if err != nil {
		return err
	}

	done := 0
	for some := range slices.Chunk(d.Streams, 5000) {
		if err := a.forgetStreams(ctx, d.reach, some, keys); err != nil {
			return err
		}
		done += len(some)
		progress(0.5 + float64(done)/float64(len(d.Streams))/2)
	}
	return nil
}

func deleteRows(ctx context.Context, db *pgxpool.Pool, streams []string, progress func(float64)) error {
	const theirs = ` WHERE stream IN (SELECT unnest($1::text[]))`
	if _, err := pg.Exec(ctx, db, `DELETE FROM tailpost.delayed`+theirs, streams); err != nil {
		return err
	}
	return batchlog.Walk(ctx, db, math.MaxInt64, idsPerStep/4, func(ctx context.Context, step batchlog.Step) (bool, error) {
		_, err := pg.Exec(ctx, db, `DELETE FROM tailpost.outbox`+theirs+` AND id >= $2 AND id < $3`, streams, step.Low, step.High)
		progress(step.Done)
		return true, err
	})
}

// forgetStreams deletes the keys before the commit: until then no relay can put one back, and afterwards none has a
// lane to.
func (a Admin) forgetStreams(ctx context.Context, reach status.Reach, streams []string, keysByStream map[string][]string) error {
	var keys []string
	for _, stream := range streams {
		keys = append(keys, keysByStream[stream]...)
	}
	return amend(ctx, reach, func(amending []pgx.Tx) error {
		for _, tx := range amending {
			if err := catalog.Forget(ctx, tx, streams); err != nil {
				return err
			}
			if err := places.ForgetStreams(ctx, tx, streams); err != nil {
				return err
			}
		}
		return window.DeleteKeys(ctx, a.Redis, keys)
	})
}

// redisKeys returns each stream's keys, as any of its sources has them. It leaves out a key that belongs to another
// stream, as "orders:1" may.
func (d Drop) redisKeys(ctx context.Context) (map[string][]string, error) {
	groups := d.reach.GroupsByStream()
	shardCounts := map[string][]int{}
	owners := map[string]string{}
	for _, s := range d.reach.Sources {
		state, err := catalog.Load(ctx, s.DB)
		if err != nil {
			return nil, err
		}
		for _, lane := range state.Lanes {
			groups[lane.Stream] = append(groups[lane.Stream], lane.Groups...)
			if lane.Shard == 0 {
				shardCounts[lane.Stream] = append(shardCounts[lane.Stream], lane.Shards)
			}
			if lane.Shards > 0 {
				owners[lane.Key()] = lane.Stream
			}
		}
		for stream, controls := range state.Controls {
			groups[stream] = slices.AppendSeq(groups[stream], maps.Keys(controls))
		}
	}

	keys := map[string][]string{}
	for _, stream := range d.Streams {
		counts := shardCounts[stream]
		if len(counts) == 0 {
			counts = []int{1}
		}
		var all []string
		for _, shards := range slices.Compact(counts) {
			all = append(all, keysOf(stream, shards, groups[stream])...)
		}
		keys[stream] = slices.DeleteFunc(all, func(key string) bool {
			owner, isOwned := owners[key]
			return isOwned && owner != stream
		})
	}
	return keys, nil
}

// keysOf lists all that Redis may have of a stream, but for keys that expire by themselves.
func keysOf(stream string, shardCount int, groups []string) []string {
	shards := wire.ShardKeys(stream, shardCount)
	keys := append([]string{wire.ShardsKey(stream), wire.DeadStream(stream)}, shards...)
	slices.Sort(groups)
	for _, name := range slices.Compact(slices.Clone(groups)) {
		keys = append(keys, group.Keys(stream, shards, name)...)
		keys = append(keys, deadletter.Keys(stream, name)...)
		for _, key := range shards {
			keys = append(keys, wire.ControlKey(key, name))
		}
	}
	return keys
}
