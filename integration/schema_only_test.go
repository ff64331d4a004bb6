package integration

import (
	"context"
	"io/fs"
	"testing"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/migrations"
)

// withSchemaOnlyCopy returns an env whose database has this one's schema, and none of its rows.
func (e *env) withSchemaOnlyCopy() *env {
	dump := e.postgresTool("pg_dump", "", "--schema-only", e.dbURL)
	other := e.withEmptyDatabase()
	other.postgresTool("psql", dump, "--set=ON_ERROR_STOP=1", other.dbURL)
	return other
}

func TestLocalSchemaOnlyCopyWorksAfterMigrateUp(t *testing.T) {
	original := newEnv(t)
	e := original.withSchemaOnlyCopy()
	e.emit("orders", 3)
	for _, command := range [][]string{{"relay", "--listen", e.freeAddress()}, {"status"}, {"doctor"}, {"migrate", "status"}} {
		e.wantRefusal("tailpost migrate up", command...)
	}

	e.tailpost("migrate", "up")
	e.startRelay()
	e.wantStream("orders")
	e.NotEqual(value[string](original, `SELECT tailpost.identity()`), value[string](e, `SELECT tailpost.identity()`))
	e.Equal(schema.Latest, value[int](e, `SELECT max(version_id) FROM tailpost.goose_version`))
}

func TestLocalSchemaOnlyCopyServesAConsumer(t *testing.T) {
	e := newEnv(t)
	own := e.withSchemaOnlyCopy()
	consumer, err := consumerkit.New(own.config(consumerkit.Config{}), apply)
	e.NoError(err)
	bounded, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	e.ErrorContains(consumer.Run(bounded), "tailpost migrate up")

	e.NoError(migrations.Up(e.ctx, own.db))
	own.consume(consumerkit.Config{}, apply)
	e.startRelay()
	e.emit("orders", 3)
	own.wantApplied("orders")
}

func TestSchemaOnlyCopyOfAnEarlierVersionIsUpgraded(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	names, err := fs.Glob(migrations.FS(), "0000[1-6]_*.sql")
	e.NoError(err)
	for _, name := range names {
		script, err := fs.ReadFile(migrations.FS(), name)
		e.NoError(err)
		e.exec(string(script))
	}
	for _, table := range seededTables {
		e.emptyTable(table)
	}
	e.exec(`CREATE TABLE tailpost.goose_version (id serial, version_id bigint, is_applied boolean, tstamp timestamp DEFAULT now())`)

	e.migrated().startRelay()
	e.wantStream("orders")
}

func TestMigrateUpRepairsEachTruncatedTable(t *testing.T) {
	t.Parallel()
	for _, table := range seededTables {
		t.Run(table, func(t *testing.T) {
			e := newEnv(t)
			r := e.startRelay()
			e.wantStream("orders")
			r.stop()
			e.emit("later", 2)
			e.emptyTable(table)
			e.ErrorIs(schema.Check(e.ctx, e.db), schema.ErrOutdated)

			e.NoError(migrations.Up(e.ctx, e.db))
			e.startRelay()
			e.wantStream("later")
		})
	}
}
