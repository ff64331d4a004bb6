package status

import (
	"context"
	"maps"
	"slices"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

func (r report) addBacklogs(ctx context.Context) error {
	// Streams that are far behind are counted apart, so that they cannot use up the others' scan.
	var level, behind []batchlog.Place
	starts := map[string]map[int]wire.Position{}
	for _, s := range r.streams {
		if len(s.lanes) == 0 {
			continue
		}
		at, late := s.places(r.state)
		if level = append(level, at); len(late) > 0 {
			behind = append(behind, batchlog.Place{Stream: s.Name, Position: slices.MinFunc(slices.Collect(maps.Values(late)), wire.Position.Compare)})
			starts[s.Name] = late
		}
	}
	unsequenced, err := batchlog.Unsequenced(ctx, r.DB)
	if err != nil {
		return err
	}
	recent, err := batchlog.After(ctx, r.DB, level, r.state.Checkpoint.Batch)
	if err != nil {
		return err
	}
	old, err := batchlog.After(ctx, r.DB, behind, batchlog.End.Batch)
	if err != nil {
		return err
	}
	for i, b := range old {
		if s := r.stream(b.Stream); s.Shards > 1 {
			spans := make([][2]wire.Position, s.Shards)
			for shard, start := range starts[s.Name] {
				spans[shard] = [2]wire.Position{start, batchlog.End}
			}
			if *r.samples--; *r.samples < 0 {
				old[i].Complete, s.Unknown = false, s.Unknown.with(Figures{Backlog})
			} else if old[i].Events, old[i].Complete, err = batchlog.CountByShard(ctx, r.DB, s.Name, spans); err != nil {
				return err
			}
		}
	}
	for _, b := range slices.Concat(unsequenced, recent, old) {
		s := r.stream(b.Stream)
		s.Backlog, s.BacklogExact, s.BacklogSeconds = s.Backlog+b.Events, s.BacklogExact && b.Complete, max(s.BacklogSeconds, b.Age.Seconds())
	}

	rates, err := batchlog.Rates(ctx, r.DB)
	for name, rate := range rates {
		if s := r.streams[name]; s != nil { // or it has been dropped
			s.Rate = rate
		}
	}
	return err
}

// places says where the stream's backlog begins: at one place if all its lanes are on the main
// path, and otherwise at one for each lane that is not. Markers are fresher than the catalog.
func (s *Stream) places(state catalog.State) (level batchlog.Place, behind map[int]wire.Position) {
	level, behind = batchlog.Place{Stream: s.Name, Position: state.Checkpoint}, map[int]wire.Position{}
	for i, lane := range s.lanes {
		at := lane.Head
		if lane.Shards > 0 && i < len(s.surveys) && !Unanswered(s.surveys[i]) {
			at = wire.Later(markerOf(s.surveys[i], state.Source, lane), lane.Floor)
		}
		if lane.Behind || at.Before(lane.Head) {
			behind[i] = at
		}
		level.Position = wire.Later(level.Position, at)
	}
	if level.ID = wire.EndOfBatch; len(behind) > 0 {
		level.Position = batchlog.End
	}
	return level, behind
}

func (r report) addDelayed(ctx context.Context) error {
	delayed, err := batchlog.Delayed(ctx, r.DB)
	for _, d := range delayed {
		r.stream(d.Stream).Delayed = d.Events
	}
	if len(delayed) > 0 && !delayed[0].Complete {
		for _, s := range r.streams {
			s.Unknown = append(s.Unknown, DelayedSize)
		}
	}
	return err
}

// addLags has the log count a large lag where Redis cannot: from each shard's oldest unread event up to its marker.
func (r report) addLags(ctx context.Context) error {
	for _, s := range r.streams {
		for _, g := range s.Groups {
			next, counted := map[int]string{}, int64(0)
			for shard, survey := range s.surveys {
				for _, found := range survey.Groups {
					if found.Name == g.Name && (found.Quality == window.Floor || found.Quality == window.Estimate && s.Settings.OnFull == "trim") {
						next[shard], counted = wire.MakeStorable(found.NextEvent, wire.MaxName+1), counted+found.Unread
					}
				}
			}
			if len(next) == 0 {
				continue
			}
			lag, known, err := r.lagInLog(ctx, s, next)
			if err != nil {
				return err
			}
			if known {
				g.Lag += lag - counted
			} else {
				g.Unknown = append(g.Unknown, Lag)
			}
		}
	}
	return nil
}

func (r report) lagInLog(ctx context.Context, s *Stream, next map[int]string) (lag int64, known bool, err error) {
	if *r.samples--; *r.samples < 0 || len(s.Sources) != 1 || s.Shards == 0 {
		return 0, false, nil
	}
	positions, err := batchlog.Positions(ctx, r.DB, slices.Collect(maps.Values(next)))
	spans := make([][2]wire.Position, s.Shards)
	for shard, eventID := range next {
		p, logged := positions[eventID]
		if !logged {
			return 0, false, err
		}
		p.ID--
		spans[shard] = [2]wire.Position{p, markerOf(s.surveys[shard], r.state.Source, s.lanes[shard])}
	}
	lag, _, err = batchlog.CountByShard(ctx, r.DB, s.Name, spans)
	return lag, lag > 0, err
}
