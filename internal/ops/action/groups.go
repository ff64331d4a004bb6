package action

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A group's control says whether it is paused, and from what time it starts. Each source stores it in Postgres, and
// consumers read it from Redis. Of two controls, the one with the higher revision counts.

// CreateGroup makes a stream keep its entries for a group that has no consumer yet. Given a start, the group skips
// the events that were written earlier. Other sources learn of both through Redis.
func (a Admin) CreateGroup(ctx context.Context, stream, name string, start *time.Time) error {
	if err := checkNames(stream, name); err != nil {
		return err
	}
	g, err := a.findInRedis(ctx, group.Name{Stream: stream, Group: name})
	if err != nil {
		return err
	}
	return catalog.Amend(ctx, a.DB, func(tx pgx.Tx) error {
		if err := recordNewGroup(ctx, tx, g.name); err != nil {
			return err
		}
		// The start reaches Redis before the group does, so that no consumer reads without it.
		if start != nil {
			control, err := g.storeOrder(ctx, tx, catalog.Order{Start: start})
			if err != nil {
				return err
			}
			if err := window.WriteControl(ctx, a.Redis, g.shardKeys, name, control); err != nil {
				return err
			}
		}
		return window.CreateGroup(ctx, a.Redis, g.shardKeys, name)
	})
}

// recordNewGroup adds the group to a source's catalog, and records that it has no database so far.
func recordNewGroup(ctx context.Context, tx pgx.Tx, name group.Name) error {
	if err := catalog.AddGroup(ctx, tx, name.Stream, name.Group); err != nil {
		return err
	}
	return places.AddGroup(ctx, tx, name.Stream, name.Group)
}

// ErrOnlyStored is the error of an order that Postgres has taken, and Redis has not.
var ErrOnlyStored = errors.New("it is stored, and takes effect when a relay can write it to Redis")

// Pause stops a group from starting events, or lets it go on. The order holds once Postgres has it: if Redis is out,
// the relay passes it on before any entry. The stream's other sources take it over from Redis, so that nobody needs
// their URLs to stop a group in a hurry.
func (a Admin) Pause(ctx context.Context, stream, name string, paused bool) error {
	// An error from Redis must not keep the order out of Postgres, so it is returned last.
	g, redisErr := a.findInRedis(ctx, group.Name{Stream: stream, Group: name})

	var control wire.Control
	err := catalog.Amend(ctx, a.DB, func(tx pgx.Tx) error {
		var err error
		control, err = g.storeOrder(ctx, tx, catalog.Order{Paused: &paused})
		return err
	})
	if err != nil {
		return err
	}

	if redisErr == nil {
		redisErr = window.WriteControl(ctx, a.Redis, g.shardKeys, name, control)
	}
	if redisErr != nil {
		return fmt.Errorf("%w: %w", ErrOnlyStored, redisErr)
	}
	return nil
}

// A groupInRedis is what Redis has for a group.
type groupInRedis struct {
	name      group.Name
	shardKeys []string
	// control is the latest that any source has written there. Its revision is zero if there is none.
	control wire.Control
}

// findInRedis fills in the name even if it fails, so that storeOrder can still be used.
func (a Admin) findInRedis(ctx context.Context, name group.Name) (groupInRedis, error) {
	shardKeys, err := status.ShardKeys(ctx, a.Redis, name.Stream)
	if err != nil {
		return groupInRedis{name: name}, err
	}
	controls, err := places.Controls(ctx, a.Redis, []places.Group{{Name: name, Keys: shardKeys}})
	return groupInRedis{name: name, shardKeys: shardKeys, control: controls[name]}, err
}

// storeOrder changes the group's control in one source, and returns the new one. It builds on the control in Redis.
// So it keeps the parts that another source has set, and gets a higher revision whatever the servers' clocks say.
func (g groupInRedis) storeOrder(ctx context.Context, tx pgx.Tx, order catalog.Order) (wire.Control, error) {
	if g.control.Revision > 0 {
		if err := catalog.Adopt(ctx, tx, g.name.Stream, g.name.Group, g.control); err != nil {
			return wire.Control{}, err
		}
	}
	return catalog.Tell(ctx, tx, g.name.Stream, g.name.Group, order)
}

// Now returns the time by Postgres's clock, which is the one that dates the events.
func (a Admin) Now(ctx context.Context) (time.Time, error) {
	return pg.One(ctx, a.DB, pgx.RowTo[time.Time], `SELECT clock_timestamp()`)
}
