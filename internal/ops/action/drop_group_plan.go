package action

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

// A GroupDrop is a plan to forget a group, so that its stream no longer waits for it.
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
	// LeftAlone describes what a purge leaves, because it is not known to be this group's.
	LeftAlone []string `json:"left_alone"`
	// KeptIn has the ids of the databases that keep what it has stored, when there is no purge. They remain places of
	// the stream.
	KeptIn []string `json:"kept_in"`
	// Unplaced means that it is unknown whether the group has a database.
	Unplaced bool `json:"unplaced"`
	DryRun   bool `json:"dry_run"`

	reach  status.Reach
	stored inventory
}

func (plan GroupDrop) name() group.Name {
	return group.Name{Stream: plan.Stream, Group: plan.Group}
}

// PlanGroupDrop changes nothing. It refuses unless every source is within reach, since one that still knew the group
// would create it again after a loss in Redis. To purge, it needs the group's databases too, and no running consumer.
func (a Admin) PlanGroupDrop(ctx context.Context, stream, name string, purge bool) (GroupDrop, error) {
	if err := checkNames(stream, name); err != nil {
		return GroupDrop{}, err
	}
	reach, err := a.Reach(ctx, status.Scope{Streams: []string{stream}, Group: name})
	if err != nil {
		return GroupDrop{}, err
	}
	gaps := reach.SourceGaps()
	if purge {
		gaps = reach.Gaps
	}
	if err := status.Refuse(gaps); err != nil {
		return GroupDrop{}, err
	}

	plan := GroupDrop{Stream: stream, Group: name, Purge: purge, LeftAlone: []string{}, KeptIn: []string{}, reach: reach}
	isInStatus, err := a.addUnacknowledged(ctx, &plan)
	if err != nil {
		return GroupDrop{}, err
	}
	plan.stored, err = a.takeInventory(ctx, reach, name)
	if err != nil {
		return GroupDrop{}, err
	}

	if purge {
		if err := a.refuseIfRunning(ctx, plan.name()); err != nil {
			return GroupDrop{}, fmt.Errorf("nothing was done, because %w", err)
		}
		plan.LeftAlone = plan.stored.leftAlone
		plan.Stored, err = countStored(ctx, plan.stored)
		return plan, err
	}
	if !isInStatus && len(reach.Seen.Groups) == 0 {
		return GroupDrop{}, fmt.Errorf("stream %q has no group %q: see `tailpost group list`", stream, name)
	}
	plan.addKeptIn()
	return plan, nil
}

// RecheckGroupDrop makes the plan again, once an operator has agreed to it. It refuses a purge if a consumer has
// started meanwhile, or there is now more to delete.
func (a Admin) RecheckGroupDrop(ctx context.Context, shown GroupDrop) (GroupDrop, error) {
	current, err := a.PlanGroupDrop(ctx, shown.Stream, shown.Group, shown.Purge)
	if err != nil {
		return GroupDrop{}, err
	}
	if !current.Purge {
		return current, nil
	}
	if current.Stored > shown.Stored {
		return GroupDrop{}, storedMoreError(current.name())
	}
	if err := current.stored.refuseGrowth(shown.stored); err != nil {
		return GroupDrop{}, err
	}
	return current, nil
}

func checkNames(stream, groupName string) error {
	if err := wire.CheckStream(stream); err != nil {
		return err
	}
	return wire.CheckGroup(groupName)
}

// refuseIfRunning guards a purge. A running consumer would create the group again at the start of the stream, find
// none of its ids, and apply every entry a second time.
func (a Admin) refuseIfRunning(ctx context.Context, name group.Name) error {
	running, err := a.runningConsumers(ctx, []group.Name{name})
	if err != nil {
		return err
	}
	if len(running) > 0 {
		return fmt.Errorf("consumer %q of group %q is running, and without its ids would apply events again: "+
			"stop the group's consumers. One that has crashed counts for 10 seconds", running[0], name.Group)
	}
	return nil
}

// addUnacknowledged fills in Unacknowledged and Consumers. It reports whether any source's status has the group.
func (a Admin) addUnacknowledged(ctx context.Context, plan *GroupDrop) (bool, error) {
	var found bool
	var inRedis, inPostgres int64
	for _, source := range plan.reach.Sources {
		current, err := status.Servers{DB: source.DB, Redis: a.Redis}.Status(ctx)
		if err != nil {
			return false, inDatabase(source.Database, err)
		}
		stream := current.Stream(plan.Stream)
		if stream == nil {
			continue
		}
		g := stream.Group(plan.Group)
		if g == nil {
			continue
		}
		found = true
		// Every source sees the same Redis, but each has a backlog of its own.
		inRedis = max(inRedis, g.Lag+g.Pending)
		inPostgres += stream.Backlog
		plan.Consumers = max(plan.Consumers, g.Consumers)
	}
	plan.Unacknowledged = inRedis + inPostgres
	return found, nil
}

// addKeptIn fills in KeptIn and Unplaced.
func (plan *GroupDrop) addKeptIn() {
	for _, place := range plan.stored.places {
		if !place.IsSource() && place.Database != "" {
			plan.KeptIn = append(plan.KeptIn, place.Database)
		}
	}
	slices.Sort(plan.KeptIn)
	plan.KeptIn = slices.Compact(plan.KeptIn)

	plan.Unplaced = slices.ContainsFunc(plan.reach.Gaps, func(gap status.Gap) bool {
		return gap.Kind == status.UnplacedGroup
	})
}

// countStored counts the processed ids, dead letters and parked events in an inventory.
func countStored(ctx context.Context, stored inventory) (int64, error) {
	total := stored.totalRedisLetters()
	for _, s := range stored.shares {
		rows, err := s.database.Operator().CountStored(ctx, []string{s.name.Stream}, s.name.Group)
		if err != nil {
			return 0, inDatabase(s.database, err)
		}
		total += rows
	}
	return total, nil
}
