// Package status is what the operator's commands, the dashboard and the gauges show. It changes nothing. It
// asks the two servers and never a relay, so it works when no relay does.
//
// The JSON names in this package are public: scripts read them.
package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// Servers are those of one database's outbox.
type Servers struct {
	DB    *pgxpool.Pool
	Redis *redisrun.Runner
	// Consumers are other databases, in which consumers keep their ids and dead letters.
	Consumers []*pgxpool.Pool
	// Sources are other databases that feed the same streams. Consumers may use them too.
	Sources []*pgxpool.Pool

	// redisIsSilent leaves Redis out of the places that can hold dead letters.
	redisIsSilent bool
}

// InNamespace returns Servers whose Redis is in the database's namespace, as all but Status and Doctor need.
func (a Servers) InNamespace(ctx context.Context) (Servers, error) {
	namespace, err := pg.One(ctx, a.DB, pgx.RowTo[wire.Namespace], `SELECT namespace FROM tailpost.relay`)
	a.Redis = a.Redis.In(namespace)
	return a, err
}

func (a Servers) databases() []*pgxpool.Pool {
	return slices.Concat([]*pgxpool.Pool{a.DB}, a.Sources, a.Consumers)
}

// Letters returns every place that can hold dead letters.
func (a Servers) Letters() (stores []deadletter.Store) {
	for _, db := range a.databases() {
		stores = append(stores, deadletter.Postgres{DB: db})
	}
	if a.redisIsSilent {
		return stores
	}
	return append(stores, deadletter.Redis{Redis: a.Redis})
}

// ShardKeys returns the Redis keys that a stream's consumers read.
func ShardKeys(ctx context.Context, r *redisrun.Runner, stream string) ([]string, error) {
	layout := window.Layouts(ctx, r, []string{stream})[0]
	if layout.Err != nil {
		return nil, fmt.Errorf("read the shard count from Redis: %w", layout.Err)
	}
	return wire.ShardKeys(stream, layout.Shards()), nil
}

func (a Servers) keys(ctx context.Context, stream string) ([]string, error) {
	return ShardKeys(ctx, a.Redis, stream)
}

// SourceID returns this database's id as a source.
func (a Servers) SourceID(ctx context.Context) (string, error) { return sourceID(ctx, a.DB) }

func sourceID(ctx context.Context, db *pgxpool.Pool) (string, error) {
	return pg.One(ctx, db, pgx.RowTo[string], `SELECT source FROM tailpost.relay`)
}

func LanesOf(state catalog.State, stream string) []catalog.Lane {
	return slices.DeleteFunc(slices.Clone(state.Lanes), func(l catalog.Lane) bool { return l.Stream != stream })
}

// markerOf returns how far a source has appended to a lane: zero unless its key says so.
func markerOf(survey window.Survey, source string, lane catalog.Lane) (p wire.Position) {
	for _, s := range survey.Sources {
		if s.ID == source {
			p, _ = s.Marker.Position(lane.Era())
		}
	}
	return p
}

func surveyAll(ctx context.Context, r *redisrun.Runner, keys []string, countUpTo int) (all []window.Survey) {
	for some := range slices.Chunk(keys, 200) {
		all = append(all, window.Surveys(ctx, r, some, countUpTo)...)
	}
	return all
}

// Settled reports whether a stream is on the keys that its settings ask for and, if not, why.
func Settled(ctx context.Context, db *pgxpool.Pool, stream string) (settled bool, cause string, err error) {
	state, err := catalog.Load(ctx, db)
	lanes := LanesOf(state, stream)
	for _, lane := range lanes {
		cause = cmp.Or(cause, lane.Hold.Cause)
	}
	return len(lanes) > 0 && lanes[0].Shards == state.Settings.Of(stream).Keys(), cause, err
}
