package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Replay sends a stream's retained events again, from some time up to the present. It is a
// refill from an earlier position, so it keeps order, respects max-len and survives crashes.
type Replay struct {
	Stream string `json:"stream"`
	Events int64  `json:"events"`
	// From is when the first of them was sequenced.
	From time.Time `json:"from,omitzero"`
	// Groups exist, and will be given the events again.
	Groups []string `json:"groups"`
	// NewGroup, if named, starts with the first of them.
	NewGroup string `json:"new_group"`

	// reach has only the sources that feed the stream, and starts has a position for each.
	reach  status.Reach
	starts []wire.Position
}

// PlanReplay says what a replay would send, and changes nothing. It refuses one that would send only a part of what
// is asked for: because a source is out of reach, or has cleaned some of it up.
func (a Admin) PlanReplay(ctx context.Context, stream string, since time.Time, newGroup string) (Replay, error) {
	if err := wire.CheckStream(stream); err != nil {
		return Replay{}, err
	}
	reach, err := a.Reach(ctx, status.Scope{Streams: []string{stream}})
	if err != nil {
		return Replay{}, err
	}
	if err := status.Refuse(reach.SourceGaps()); err != nil {
		return Replay{}, err
	}
	r := Replay{Stream: stream, NewGroup: newGroup, reach: reach}
	shards, err := r.keepFeedingSources(ctx)
	if err != nil {
		return Replay{}, err
	}
	r.Groups, err = a.groupsOn(ctx, wire.ShardKeys(stream, shards))
	if err != nil {
		return Replay{}, err
	}
	if err := r.checkNewGroup(ctx); err != nil {
		return Replay{}, err
	}
	// With neither, all that is asked for is whatever has been retained.
	if !since.IsZero() || newGroup != "" {
		if err := r.checkRetained(ctx, since); err != nil {
			return Replay{}, err
		}
	}

	for _, s := range r.reach.Sources {
		part, err := retainedSince(ctx, s.DB, stream, since)
		if err != nil {
			return Replay{}, fmt.Errorf("database %q: %w", s.Name(), err)
		}
		r.starts = append(r.starts, part.start)
		r.Events += part.events
		if part.events > 0 && (r.From.IsZero() || part.from.Before(r.From)) {
			r.From = part.from
		}
	}
	return r, nil
}

// keepFeedingSources leaves out the other sources that have never had the stream, and returns its shard count.
func (r *Replay) keepFeedingSources(ctx context.Context) (int, error) {
	var feeding []status.Source
	shards := 0
	for i, s := range r.reach.Sources {
		state, err := catalog.Load(ctx, s.DB)
		if err != nil {
			return 0, err
		}
		lanes := status.LanesOf(state, r.Stream)
		if len(lanes) == 0 && i == 0 {
			return 0, fmt.Errorf("no relay has recorded a stream %q yet: see `tailpost stream list`", r.Stream)
		}
		if len(lanes) == 0 {
			continue
		}
		if i == 0 {
			shards = lanes[0].Shards
		}
		if shards == 0 || lanes[0].Shards != shards || state.Settings.Of(r.Stream).Keys() != shards {
			return 0, fmt.Errorf("in database %q, stream %q only publishes, or is changing its shard count: see `tailpost status`",
				s.Name(), r.Stream)
		}
		feeding = append(feeding, s)
	}
	r.reach.Sources = feeding
	return shards, nil
}

func (a Admin) groupsOn(ctx context.Context, keys []string) ([]string, error) {
	groups := []string{}
	for _, survey := range window.Surveys(ctx, a.Redis, keys, 1) {
		if survey.Err != nil {
			return nil, survey.Err
		}
		for _, g := range survey.Groups {
			groups = append(groups, g.Name)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups), nil
}

// checkNewGroup also refuses the name of a group that Redis has lost or that was dropped, whose processed ids outlive it.
func (r Replay) checkNewGroup(ctx context.Context) error {
	if r.NewGroup == "" {
		return nil
	}
	if err := wire.CheckGroup(r.NewGroup); err != nil {
		return err
	}
	used := slices.Contains(r.Groups, r.NewGroup) || slices.Contains(r.reach.GroupsByStream()[r.Stream], r.NewGroup)
	for _, d := range r.reach.Databases {
		residents, err := d.Operator().Residents(ctx, []group.Name{{Stream: r.Stream, Group: r.NewGroup}})
		if err != nil {
			return fmt.Errorf("database %q: %w", d.Name(), err)
		}
		used = used || len(residents) > 0
	}
	if used {
		return fmt.Errorf("group %q exists or did, and would skip what it has applied: "+
			"name a new group, and start its consumers afterwards", r.NewGroup)
	}
	return nil
}

func (r Replay) checkRetained(ctx context.Context, since time.Time) error {
	var oldest time.Time
	for _, s := range r.reach.Sources {
		whole, err := wholeSince(ctx, s.DB, r.Stream)
		if err != nil {
			return fmt.Errorf("database %q: %w", s.Name(), err)
		}
		if whole.After(oldest) {
			oldest = whole
		}
	}
	if !since.Before(oldest) {
		return nil
	}
	return fmt.Errorf("nothing was done, because stream %q is retained only from %[2]s on, and earlier events may have been cleaned up. "+
		"To replay what is left, give --since %[2]s. To rebuild from further back, write the events again from your tables: "+
		"see the backfill in docs/producing.md", r.Stream, oldest.UTC().Format(time.RFC3339Nano))
}

// Replay starts a planned replay, which the relays then carry out. They are all held until every marker has gone
// back and the new group exists, so that it gets no source's later events before the earlier ones.
func (a Admin) Replay(ctx context.Context, r Replay) error {
	return amend(ctx, r.reach, func(amending []pgx.Tx) error {
		eras := make([]wire.Era, len(amending))
		for i, tx := range amending {
			var err error
			eras[i], err = r.lowerFloors(ctx, tx, r.starts[i])
			if err != nil {
				return err
			}
		}
		for i, s := range r.reach.Sources {
			newGroup := ""
			if i == len(r.reach.Sources)-1 {
				newGroup = r.NewGroup
			}
			// Before the commit, so that the relay cannot raise the floor again in between.
			keys := wire.ShardKeys(r.Stream, eras[i].Shards)
			if err := window.New(a.Redis, s.Identity).Rewind(ctx, keys, r.starts[i], eras[i], newGroup); err != nil {
				return err
			}
		}
		return nil
	})
}

// lowerFloors records the replay in one source, and returns the stream's new era there.
func (r Replay) lowerFloors(ctx context.Context, amending pgx.Tx, start wire.Position) (wire.Era, error) {
	var unchanged bool
	err := amending.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM tailpost.lanes WHERE stream = $1 AND shards > 0)
		   AND EXISTS (SELECT FROM tailpost.log WHERE batch = $2 AND token = $3)`, r.Stream, start.Batch, start.Token).Scan(&unchanged)
	if err != nil {
		return wire.Era{}, err
	}
	if !unchanged {
		return wire.Era{}, errors.New("the stream has changed, or its first events have been cleaned up, since the count: " +
			"run the command again")
	}
	if r.NewGroup != "" {
		if err := catalog.AddGroup(ctx, amending, r.Stream, r.NewGroup); err != nil {
			return wire.Era{}, err
		}
		if err := places.AddGroup(ctx, amending, r.Stream, r.NewGroup); err != nil {
			return wire.Era{}, err
		}
	}
	return catalog.Replay(ctx, amending, r.Stream, start)
}
