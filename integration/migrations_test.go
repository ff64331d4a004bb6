package integration

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/pressly/goose/v3"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func TestMigrationsRunSideBySide(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase()
	var g errgroup.Group
	for range 6 {
		db := e.pool(e.dbURL + "&pool_max_conns=1")
		g.Go(func() error { return migrations.Up(e.ctx, db) })
	}
	e.NoError(g.Wait())
	e.NoError(schema.Check(e.ctx, e.db))
	e.Equal(schema.Latest, e.count(`tailpost.goose_version WHERE version_id > 0`))
}

// An application registers its Go migrations globally, where every provider would find them.
func init() {
	goose.AddNamedMigrationContext("00002_app.go", func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `CREATE TABLE from_go ()`)
		return err
	}, nil)
}

func TestApplicationsOwnMigrationsAreLeftAlone(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase()
	app, err := goose.NewProvider(goose.DialectPostgres, e.sqlDB(),
		fstest.MapFS{"00001_app.sql": {Data: []byte("-- +goose Up\nCREATE TABLE from_sql ();")}})
	e.NoError(err)
	_, err = app.UpTo(e.ctx, 1)
	e.NoError(err)

	e.NoError(migrations.Up(e.ctx, e.db))
	e.NoError(schema.Check(e.ctx, e.db))
	e.Zero(e.count(`pg_tables WHERE tablename = 'from_go'`))

	_, err = app.Up(e.ctx)
	e.NoError(err)
	e.Equal(2, e.count(`pg_tables WHERE tablename IN ('from_sql', 'from_go')`))
	e.Equal([]int{0, 1, 2}, column[int](e, `SELECT version_id FROM goose_db_version ORDER BY 1`))
}

func TestUpFinishesWhatPlainGooseBegan(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase()
	dir := filepath.Join(t.TempDir(), "sql")
	e.tailpost("migrate", "print", "--dir", dir)
	plain, err := goose.NewProvider(goose.DialectPostgres, e.sqlDB(), os.DirFS(dir), goose.WithDisableGlobalRegistry(true))
	e.NoError(err)
	_, err = plain.UpTo(e.ctx, 2)
	e.NoError(err)

	behind := e.try("migrate", "status")
	e.Equal(1, behind.code)
	e.Contains(behind.out, fmt.Sprintf("version 2 of %d: run `tailpost migrate up`", schema.Latest))
	e.Contains(e.try("relay", "--listen", "off", "--redis-url", e.withNewRedis().redisURL).errors, fmt.Sprintf("at version 2, need %d: run `tailpost migrate up`", schema.Latest))
	e.Contains(e.tailpost("migrate", "up"), "up to date")
}

// The goose command goes by these functions, and wants every version in its table.
func TestGooseTakesOverFromUp(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase()
	all := e.tailpost("migrate", "print")
	later := e.tailpost("migrate", "print", "--from", "2")
	e.exec(strings.TrimSuffix(all, later))
	e.tailpost("migrate", "up")

	dir := t.TempDir()
	for range 2 {
		e.tailpost("migrate", "print", "--dir", dir)
	}
	e.writeFile(filepath.Join(dir, "00099_next.sql"), "-- +goose Up\nCREATE TABLE next ();")
	plain, err := goose.NewProvider(goose.DialectPostgres, e.sqlDB(), os.DirFS(dir),
		goose.WithTableName("tailpost.goose_version"), goose.WithDisableGlobalRegistry(true))
	e.NoError(err)
	applied, err := plain.Up(e.ctx)
	e.NoError(err)
	e.Len(applied, 1)

	e.writeFile(filepath.Join(dir, "00001_outbox.sql"), "mine")
	e.Contains(e.try("migrate", "print", "--dir", dir).errors, "00001_outbox.sql is there already, and differs")
	e.Contains(e.try("migrate", "print", "--from", "99").errors, "--from is 99")
}

func TestPrintedMigrationsAreAPlainScript(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase()
	e.exec(e.tailpost("migrate", "print"))
	e.Contains(e.tailpost("migrate", "status"), "up to date")
}

func TestMissingSchemaNamesTheCommand(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	r, err := relay.New(relay.Config{DB: e.db, Redis: e.redis})
	e.NoError(err)
	c, err := consumerkit.New(e.config(consumerkit.Config{}), apply)
	e.NoError(err)
	for _, err := range []error{r.Run(e.ctx), c.Run(e.ctx), outbox.Write(e.ctx, e.begin(), outbox.Event{Stream: "orders"})} {
		e.ErrorContains(err, "run `tailpost migrate up`")
	}
}
