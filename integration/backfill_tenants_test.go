package integration

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
)

func TestBackfilledHeadersTakeEachEventThroughItsTenantsPolicy(t *testing.T) {
	e := newEnv(t)
	as := e.grant("../deploy")
	operator := as.operator.db.Config().ConnConfig.User
	consumer := as.consumer.db.Config().ConnConfig.User
	e.exec(`CREATE TABLE notes (name text PRIMARY KEY, author int);
		CREATE TABLE authors (id int PRIMARY KEY, tenant text);
		CREATE TABLE search (name text, tenant text);
		INSERT INTO notes VALUES ('a', 1), ('b', 2), ('c', 1);
		INSERT INTO authors VALUES (1, 'acme'), (2, 'zenith');
		ALTER TABLE authors ENABLE ROW LEVEL SECURITY;
		CREATE POLICY own_tenant ON authors USING (tenant = current_setting('app.tenant', true));
		GRANT SELECT, UPDATE ON notes, authors TO ` + operator + `;
		GRANT INSERT ON tailpost.outbox TO ` + operator + `;
		GRANT SELECT ON notes, authors TO ` + consumer + `;
		GRANT INSERT ON search TO ` + consumer)
	backfill := []string{
		"backfill", "orders", "--table", "notes", "--key", "name", "--yes",
		"--headers=(SELECT jsonb_build_object('tenant', tenant) FROM authors WHERE id = notes.author)",
	}

	// The policy hides every author from this role, so its events would have no tenant.
	as.operator.wantRefusal("row-level", backfill...)
	e.Zero(e.count("tailpost.outbox"))

	e.exec(`ALTER ROLE ` + operator + ` BYPASSRLS`)
	e.startRelay()
	as.consumer.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if _, err := tx.Exec(ctx, `SELECT set_config('app.tenant', $1, true)`, m.Headers["tenant"]); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `INSERT INTO search SELECT $1, string_agg(tenant, ' ') FROM authors`, m.Key)
		return err
	})
	as.operator.tailpost(backfill...)
	e.untilRows("search", 3)
	e.Equal([]string{"a acme", "b zenith", "c acme"},
		column[string](e, `SELECT concat_ws(' ', name, tenant) FROM search ORDER BY name`))
}
