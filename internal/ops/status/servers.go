// Package status is what the operator's commands, the dashboard and the gauges show. It changes nothing. It asks
// the servers and never a relay, so it works when no relay does.
//
// A Status is made in two steps. collect.go asks the servers for facts. summarize.go, problems.go and notes.go then
// turn those into figures and findings, and do no I/O. The doctor has the same two steps, in doctor.go and diagnose.go.
//
// The JSON names in this package are public: scripts read them.
package status

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// Servers are those that hold one database's outbox and its streams.
type Servers struct {
	DB    *pgxpool.Pool
	Redis *redisrun.Runner
	// Consumers are other databases, in which consumers keep their ids and dead letters.
	Consumers []*pgxpool.Pool
	// Sources are other databases that feed the same streams. Consumers may use them too.
	Sources []*pgxpool.Pool

	// redisIsSilent leaves Redis out of the places that can hold dead letters.
	redisIsSilent bool
	// sourceIsSilent means that Answering has left a source out.
	sourceIsSilent bool
}

// InNamespace returns Servers whose Redis is in the database's namespace. Every method needs that, except for Status
// and Doctor.
func (s Servers) InNamespace(ctx context.Context) (Servers, error) {
	namespace, err := namespaceOf(ctx, s.DB)
	s.Redis = s.Redis.In(namespace)
	return s, err
}

func namespaceOf(ctx context.Context, db *pgxpool.Pool) (wire.Namespace, error) {
	return pg.One(ctx, db, pgx.RowTo[wire.Namespace], `SELECT namespace FROM tailpost.relay`)
}

// SourceID returns this database's id as a source.
func (s Servers) SourceID(ctx context.Context) (string, error) {
	return pg.One(ctx, s.DB, pgx.RowTo[string], `SELECT source FROM tailpost.relay`)
}

// databases returns this database, then the other sources, and then the consumers' databases.
func (s Servers) databases() []*pgxpool.Pool {
	return slices.Concat([]*pgxpool.Pool{s.DB}, s.Sources, s.Consumers)
}

// Letters returns every place that can hold dead letters.
func (s Servers) Letters() []deadletter.Store {
	var stores []deadletter.Store
	for _, db := range s.databases() {
		stores = append(stores, deadletter.Postgres{DB: db, Namespace: s.Redis.Namespace})
	}
	if !s.redisIsSilent {
		stores = append(stores, deadletter.Redis{Redis: s.Redis})
	}
	return stores
}

// Parking returns every place that can hold parked events.
func (s Servers) Parking() []store.Operator {
	var operators []store.Operator
	for _, db := range s.databases() {
		operators = append(operators, store.Operator{DB: db, Namespace: s.Redis.Namespace})
	}
	return operators
}
