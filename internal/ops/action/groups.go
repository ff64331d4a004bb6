package action

import (
	"cmp"
	"context"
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

// CreateGroup makes a stream keep its entries for a group that has no consumer yet. Given a start,
// the group skips the events that were written earlier. Other sources learn of both through Redis.
func (a Admin) CreateGroup(ctx context.Context, stream, name string, start *time.Time) error {
	if err := cmp.Or(wire.CheckStream(stream), wire.CheckGroup(name)); err != nil {
		return err
	}
	g, err := a.findInRedis(ctx, stream, name)
	if err != nil {
		return err
	}
	return catalog.Amend(ctx, a.DB, func(tx pgx.Tx) error {
		if err := catalog.AddGroup(ctx, tx, stream, name); err != nil {
			return err
		}
		if err := places.AddGroup(ctx, tx, stream, name); err != nil {
			return err
		}
		if start != nil {
			control, err := g.storeOrder(ctx, tx, catalog.Order{Start: start})
			if err != nil {
				return err
			}
			if err := window.WriteControl(ctx, a.Redis, g.keys, name, control); err != nil {
				return err
			}
		}
		return window.CreateGroup(ctx, a.Redis, g.keys, name)
	})
}

// Pause stops a group from starting events, or lets it go on. It holds once Postgres has it: if
// Redis is out, the relay passes it on before any entry. The stream's other sources take it over from Redis, so
// that nobody needs their URLs to stop a group in a hurry.
func (a Admin) Pause(ctx context.Context, stream, name string, paused bool) error {
	g, redisErr := a.findInRedis(ctx, stream, name)
	var control wire.Control
	err := catalog.Amend(ctx, a.DB, func(tx pgx.Tx) (err error) {
		control, err = g.storeOrder(ctx, tx, catalog.Order{Paused: &paused})
		return err
	})
	if err != nil {
		return err
	}
	if redisErr == nil {
		redisErr = window.WriteControl(ctx, a.Redis, g.keys, name, control)
	}
	if redisErr != nil {
		return fmt.Errorf("it is stored, and takes effect when a relay can write it to Redis: %w", redisErr)
	}
	return nil
}

// A groupInRedis is a group with its stream's keys, and the latest control that any source has given it.
type groupInRedis struct {
	name    group.Name
	keys    []string
	control wire.Control
}

// findInRedis returns the name even with an error.
func (a Admin) findInRedis(ctx context.Context, stream, name string) (groupInRedis, error) {
	g := groupInRedis{name: group.Name{Stream: stream, Group: name}}
	var err error
	g.keys, err = status.ShardKeys(ctx, a.Redis, stream)
	if err != nil {
		return g, err
	}
	controls, err := places.Controls(ctx, a.Redis, []places.Group{{Name: g.name, Keys: g.keys}})
	g.control = controls[g.name]
	return g, err
}

// storeOrder builds on the control in Redis. So it keeps the parts that another source has set, and comes after them
// whatever the servers' clocks say.
func (g groupInRedis) storeOrder(ctx context.Context, amending pgx.Tx, order catalog.Order) (wire.Control, error) {
	if g.control.Revision > 0 {
		if err := catalog.Adopt(ctx, amending, g.name.Stream, g.name.Group, g.control); err != nil {
			return wire.Control{}, err
		}
	}
	return catalog.Tell(ctx, amending, g.name.Stream, g.name.Group, order)
}

// Now is the time by the clock that dates the events.
func (a Admin) Now(ctx context.Context) (time.Time, error) {
	return pg.One(ctx, a.DB, pgx.RowTo[time.Time], `SELECT clock_timestamp()`)
}
