package action

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// timeToReport is how long a running consumer may take to show in Redis. It reports every second.
const timeToReport = 2 * time.Second

// DropGroup carries a plan out. The group's places go last, so that running it again finishes what a failure has left.
func (a Admin) DropGroup(ctx context.Context, plan GroupDrop) error {
	if err := plan.stored.recordPlaces(ctx, plan.reach); err != nil {
		return err
	}
	if err := a.removeGroup(ctx, plan); err != nil {
		return err
	}
	for _, s := range plan.stored.shares {
		if err := s.database.Operator().ForgetProgress(ctx, []string{s.name.Stream}, s.name.Group); err != nil {
			return inDatabase(s.database, err)
		}
	}
	if plan.Purge {
		if err := a.purgeGroup(ctx, plan); err != nil {
			return err
		}
	}
	// While a database keeps the group's rows, erase has to ask for it, and replay has to refuse the group's name.
	if len(plan.KeptIn) > 0 {
		return nil
	}
	return amendEach(ctx, plan.reach.Sources, func(tx pgx.Tx) error {
		return places.ForgetGroup(ctx, tx, plan.Stream, plan.Group)
	})
}

// removeGroup takes the group out of every catalog and out of Redis. It holds the relays meanwhile, so that none
// creates the group again.
func (a Admin) removeGroup(ctx context.Context, plan GroupDrop) error {
	g, err := a.findInRedis(ctx, plan.name())
	if err != nil {
		return err
	}
	// A source may have a later control than Redis, if its relay has yet to pass it on.
	for _, source := range plan.reach.Sources {
		controls, err := catalog.LoadControls(ctx, source.DB)
		if err != nil {
			return err
		}
		stored := controls[plan.Stream][plan.Group]
		if stored.Revision > g.control.Revision {
			g.control = stored
		}
	}

	return amendAll(ctx, plan.reach.Sources, func(transactions []pgx.Tx) error {
		for _, tx := range transactions {
			if err := catalog.RemoveGroup(ctx, tx, plan.Stream, plan.Group); err != nil {
				return err
			}
			if err := forgetBackfills(ctx, tx, []string{plan.Stream}, plan.Group); err != nil {
				return err
			}
		}
		if g.control.Revision > 0 {
			if err := a.clearControl(ctx, transactions, g); err != nil {
				return err
			}
		}
		if err := window.DestroyGroup(ctx, a.Redis, g.shardKeys, plan.Group); err != nil {
			return err
		}
		keys := group.Keys(plan.Stream, g.shardKeys, plan.Group)
		keys = append(keys, window.ResendKeys(g.shardKeys, plan.Group)...)
		return window.DeleteKeys(ctx, a.Redis, keys)
	})
}

// clearControl gives the group a later control, with no pause and no start. Deleting the old one would not do:
// consumers remember a control until they see a later one, and the group's name may be used again.
func (a Admin) clearControl(ctx context.Context, transactions []pgx.Tx, g groupInRedis) error {
	cleared, err := g.storeOrder(ctx, transactions[0], catalog.Order{Paused: new(false), Start: &time.Time{}})
	if err != nil {
		return err
	}
	for _, tx := range transactions[1:] {
		if err := catalog.Adopt(ctx, tx, g.name.Stream, g.name.Group, cleared); err != nil {
			return err
		}
	}
	return window.WriteControl(ctx, a.Redis, g.shardKeys, g.name.Group, cleared)
}

// purgeGroup deletes what the group has stored: in its databases, in Redis, and the copies of its dead letters.
func (a Admin) purgeGroup(ctx context.Context, plan GroupDrop) error {
	// The plan misses a consumer that had only just started, or whose report an earlier drop had just deleted.
	if len(plan.stored.shares) > 0 {
		pause.For(ctx, timeToReport)
		if err := a.refuseIfRunning(ctx, plan.name()); err != nil {
			return fmt.Errorf("nothing was purged, because %w", err)
		}
	}
	if err := plan.stored.purgeDatabases(ctx); err != nil {
		return err
	}
	if err := window.DeleteKeys(ctx, a.Redis, deadletter.Keys(plan.Stream, plan.Group)); err != nil {
		return err
	}

	copiesKey := wire.DeadStream(plan.Stream)
	ofGroup := window.Match{Field: "dlq_group", Value: plan.Group}
	return window.ScanAll(ctx, a.Redis, copiesKey, ofGroup, func(copies []window.Found) error {
		return a.deleteFoundCopies(ctx, copiesKey, copies)
	})
}
