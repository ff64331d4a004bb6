package action

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A GroupDrop forgets a group, so that its stream no longer waits for it.
type GroupDrop struct {
	Stream string `json:"stream"`
	Group  string `json:"group"`
	// Unacknowledged counts the events that it has yet to acknowledge, in Redis and in all sources.
	Unacknowledged int64 `json:"unacknowledged"`
	// Consumers counts those that were heard from in the last 30 seconds.
	Consumers int `json:"consumers"`
	// Purge means that its processed ids, dead letters and parked events go too. Stored then counts them.
	Purge  bool  `json:"purge"`
	Stored int64 `json:"stored"`
	// Forgotten has those of its databases that are out of reach, and so keep what it has stored.
	Forgotten []string `json:"forgotten"`
	DryRun    bool     `json:"dry_run"`

	reach status.Reach
}

// PlanGroupDrop changes nothing. It refuses unless every source is within reach, since one that still knew the group
// would create it again after a loss in Redis. To purge, it needs the group's databases too.
func (a Admin) PlanGroupDrop(ctx context.Context, stream, name string, purge bool) (GroupDrop, error) {
	if err := cmp.Or(wire.CheckStream(stream), wire.CheckGroup(name)); err != nil {
		return GroupDrop{}, err
	}
	reach, err := a.Reach(ctx, status.Scope{Streams: []string{stream}, Group: name})
	if err != nil {
		return GroupDrop{}, err
	}
	needed := reach.SourceGaps()
	if purge {
		needed = reach.Gaps
	}
	if err := status.Refuse(needed); err != nil {
		return GroupDrop{}, err
	}

	d := GroupDrop{Stream: stream, Group: name, Purge: purge, Forgotten: []string{}, reach: reach}
	for _, gap := range reach.Gaps {
		if gap.Kind == status.MissingDatabase {
			d.Forgotten = append(d.Forgotten, gap.Database)
		}
	}
	inStatus, err := a.countUnacknowledged(ctx, &d)
	if err != nil {
		return GroupDrop{}, err
	}
	if purge {
		d.Stored, err = a.countStored(ctx, d)
		return d, err
	}
	if !inStatus && len(reach.Seen.Groups) == 0 {
		return GroupDrop{}, fmt.Errorf("stream %q has no group %q: see `tailpost group list`", stream, name)
	}
	return d, nil
}

// countUnacknowledged reports whether any source's status has the group.
func (a Admin) countUnacknowledged(ctx context.Context, d *GroupDrop) (bool, error) {
	var found bool
	var inRedis, backlog int64
	for _, s := range d.reach.Sources {
		current, err := status.Servers{DB: s.DB, Redis: a.Redis}.Status(ctx)
		if err != nil {
			return false, fmt.Errorf("database %q: %w", s.Name(), err)
		}
		stream := current.Stream(d.Stream)
		if stream == nil || stream.Group(d.Group) == nil {
			continue
		}
		g := stream.Group(d.Group)
		found = true
		inRedis = max(inRedis, g.Lag+g.Pending)
		backlog += stream.Backlog
		d.Consumers = max(d.Consumers, g.Consumers)
	}
	d.Unacknowledged = inRedis + backlog
	return found, nil
}

func (a Admin) countStored(ctx context.Context, d GroupDrop) (int64, error) {
	counts, err := deadletter.Redis{Redis: a.Redis}.Counts(ctx, deadletter.Filter{Stream: d.Stream, Group: d.Group})
	if err != nil {
		return 0, err
	}
	var total int64
	for _, count := range counts {
		total += count.Letters
	}
	for _, database := range d.reach.Databases {
		rows, err := database.Operator().CountStored(ctx, []string{d.Stream}, d.Group)
		if err != nil {
			return 0, fmt.Errorf("database %q: %w", database.Name(), err)
		}
		total += rows
	}
	return total, nil
}

// DropGroup carries a plan out. The group's places go last, so that running it again finishes what a failure has left.
func (a Admin) DropGroup(ctx context.Context, d GroupDrop) error {
	// Its reports are about to go, and may be all that tells of a database.
	own := d.reach.Sources[0]
	if err := places.Save(ctx, own.DB, own.Record, d.reach.Places); err != nil {
		return err
	}
	if err := a.removeGroup(ctx, d); err != nil {
		return err
	}
	if d.Purge {
		if err := a.purgeGroup(ctx, d); err != nil {
			return err
		}
	}
	return amend(ctx, d.reach, func(amending []pgx.Tx) error {
		for _, tx := range amending {
			if err := places.ForgetGroup(ctx, tx, d.Stream, d.Group); err != nil {
				return err
			}
		}
		return nil
	})
}

func (a Admin) removeGroup(ctx context.Context, d GroupDrop) error {
	g, err := a.findInRedis(ctx, d.Stream, d.Group)
	if err != nil {
		return err
	}
	for _, s := range d.reach.Sources {
		controls, err := catalog.LoadControls(ctx, s.DB)
		if err != nil {
			return err
		}
		if stored := controls[d.Stream][d.Group]; stored.Revision > g.control.Revision {
			g.control = stored
		}
	}
	return amend(ctx, d.reach, func(amending []pgx.Tx) error {
		for _, tx := range amending {
			if err := catalog.RemoveGroup(ctx, tx, d.Stream, d.Group); err != nil {
				return err
			}
		}
		if g.control.Revision > 0 {
			if err := a.clearControl(ctx, amending, g); err != nil {
				return err
			}
		}
		if err := window.DestroyGroup(ctx, a.Redis, g.keys, d.Group); err != nil {
			return err
		}
		return window.DeleteKeys(ctx, a.Redis, group.Keys(d.Stream, g.keys, d.Group))
	})
}

// clearControl gives the group an empty one. Its consumers remember a control until they see a later one, and the
// name may be used again.
func (a Admin) clearControl(ctx context.Context, amending []pgx.Tx, g groupInRedis) error {
	control, err := g.storeOrder(ctx, amending[0], catalog.Order{Paused: new(false), Start: &time.Time{}})
	if err != nil {
		return err
	}
	for _, tx := range amending[1:] {
		if err := catalog.Adopt(ctx, tx, g.name.Stream, g.name.Group, control); err != nil {
			return err
		}
	}
	return window.WriteControl(ctx, a.Redis, g.keys, g.name.Group, control)
}

func (a Admin) purgeGroup(ctx context.Context, d GroupDrop) error {
	for _, database := range d.reach.Databases {
		if err := database.Operator().Purge(ctx, []string{d.Stream}, d.Group); err != nil {
			return fmt.Errorf("database %q: %w", database.Name(), err)
		}
	}
	if err := window.DeleteKeys(ctx, a.Redis, deadletter.Keys(d.Stream, d.Group)); err != nil {
		return err
	}
	key := wire.DeadStream(d.Stream)
	return window.ScanAll(ctx, a.Redis, key, window.Match{Field: "dlq_group", Value: d.Group}, func(copies []window.Found) error {
		_, err := window.New(a.Redis, "").Delete(ctx, key, "", copies)
		return err
	})
}
