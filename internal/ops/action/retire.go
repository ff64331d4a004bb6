package action

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Retirement forgets a database that is gone for good. Until then commands ask for it and, if it was a source, it
// holds up changes of its streams' shard count, and the pruning of consumers' ids.
type Retirement struct {
	Source string `json:"source"`
	// Streams are those of this database that it fed.
	Streams []string `json:"streams"`
	// Groups counts those that kept their ids in it.
	Groups int  `json:"groups"`
	DryRun bool `json:"dry_run"`
	// Gaps are the other places that may go on remembering it. They are no reason to refuse: of two databases that
	// are gone, neither could be retired first.
	Gaps []status.Gap `json:"-"`

	reach status.Reach
}

// PlanRetirement finds the traces of the database with this id, and changes nothing.
func (a Admin) PlanRetirement(ctx context.Context, id string) (Retirement, error) {
	if id == "" {
		return Retirement{}, errors.New("the source id is empty: see `tailpost status`")
	}
	if err := wire.CheckText("source id", id, wire.MaxName); err != nil {
		return Retirement{}, err
	}
	reach, err := a.Reach(ctx, status.Scope{})
	if err != nil {
		return Retirement{}, err
	}
	if id == reach.Sources[0].Identity {
		return Retirement{}, fmt.Errorf("%s is this database's own id: run the command against one that stays", id)
	}
	if reach.Seen.Err != nil {
		return Retirement{}, status.Refuse([]status.Gap{{Kind: status.SilentRedis, Err: reach.Seen.Err}})
	}

	r := Retirement{Source: id, Streams: []string{}, reach: reach}
	isAffected := map[string]bool{}
	for _, place := range reach.Places {
		if place.Database != id {
			continue
		}
		isAffected[place.Stream] = true
		if place.IsSource() {
			r.Streams = append(r.Streams, place.Stream)
		} else {
			r.Groups++
		}
	}
	if err := r.addHorizons(ctx); err != nil {
		return Retirement{}, err
	}
	r.addGaps(isAffected)
	return r, nil
}

// addHorizons adds the streams of which only a consumer's database remembers that the source fed them.
func (r *Retirement) addHorizons(ctx context.Context) error {
	for _, d := range r.reach.Databases {
		streams, err := d.Operator().StreamsWithHorizon(ctx, r.Source)
		if err != nil {
			return fmt.Errorf("database %q: %w", d.Name(), err)
		}
		for _, stream := range streams {
			if r.reach.HasStream(stream) {
				r.Streams = append(r.Streams, stream)
			}
		}
	}
	slices.Sort(r.Streams)
	r.Streams = slices.Compact(r.Streams)
	return nil
}

// addGaps keeps the other sources of the streams in which it had a part, and the consumers' databases of those it fed.
func (r *Retirement) addGaps(isAffected map[string]bool) {
	for _, gap := range r.reach.Gaps {
		_, wasFed := slices.BinarySearch(r.Streams, gap.Stream)
		switch {
		case gap.Database == r.Source:
		case wasFed, gap.Kind == status.SilentDatabase, gap.Kind == status.MissingSource && isAffected[gap.Stream]:
			r.Gaps = append(r.Gaps, gap)
		}
	}
}

// Retire carries a plan out. The record goes last, so that running it again finishes what a failure has left.
func (a Admin) Retire(ctx context.Context, r Retirement) error {
	for _, stream := range r.Streams {
		keys, err := status.ShardKeys(ctx, a.Redis, stream)
		if err != nil {
			return err
		}
		if err := window.DestroyGroup(ctx, a.Redis, keys, wire.Reserved+r.Source); err != nil {
			return err
		}
	}
	for _, g := range r.reach.Seen.Groups {
		if g.Census == nil || g.Census.Database != r.Source {
			continue
		}
		if err := group.ForgetCensus(ctx, a.Redis, g.Name); err != nil {
			return err
		}
	}
	for _, d := range r.reach.Databases {
		if err := d.Operator().ForgetHorizons(ctx, r.Source, r.Streams); err != nil {
			return fmt.Errorf("database %q: %w", d.Name(), err)
		}
	}
	return amend(ctx, r.reach, func(amending []pgx.Tx) error {
		for _, tx := range amending {
			if err := places.ForgetDatabase(ctx, tx, r.Source); err != nil {
				return err
			}
		}
		return nil
	})
}
