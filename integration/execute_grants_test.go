package integration

import (
	"testing"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
)

func TestGrantsAreEnoughWhereFunctionsAreClosedByDefault(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	e.exec(`ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC`)
	as := e.migrated().grant("../deploy")
	e.exec(`CREATE FUNCTION tailpost.of_a_later_migration() RETURNS int RETURN 1`)
	for _, role := range []*env{as.producer, as.relay, as.consumer, as.viewer, as.operator} {
		e.Empty(column[string](role, `SELECT proname::text FROM pg_proc
			WHERE pronamespace = 'tailpost'::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')`))
	}

	as.relay.startRelay()
	as.consumer.consume(consumerkit.Config{}, apply)
	as.producer.emit("orders", 3)
	e.wantApplied("orders")

	e.exec(`REVOKE EXECUTE ON FUNCTION tailpost.of_a_later_migration FROM ` + as.relay.db.Config().ConnConfig.User)
	e.Contains(as.relay.finding("grants", status.Warning).Cure, "GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA tailpost")
}

func TestFunctionsWithTheirOwnersRightsTrustNothingOfTheCallers(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	const ownersFunctions = `SELECT oid::regproc::text FROM pg_proc WHERE pronamespace = 'tailpost'::regnamespace AND prosecdef`
	e.Empty(column[string](e, ownersFunctions+` AND NOT 'search_path=pg_catalog, pg_temp' = ANY (proconfig)`),
		"a temporary type could stand in for one of Postgres's")

	triggers := column[string](e, ownersFunctions+` AND prorettype = 'trigger'::regtype`)
	e.NotEmpty(triggers)
	e.exec(`CREATE TABLE forged (LIKE tailpost.outbox INCLUDING DEFAULTS, earlier_ids bigint[], mode text)`)
	for _, function := range triggers {
		tx := e.begin()
		_, err := tx.Exec(e.ctx, `
			SET LOCAL tailpost.cause = '';
			CREATE TRIGGER borrowed AFTER INSERT ON forged FOR EACH ROW EXECUTE FUNCTION `+function+`();
			INSERT INTO forged (id, stream, payload) VALUES (-1, 'orders', '')`)
		e.ErrorContains(err, "this trigger is not for table", function)
		e.NoError(tx.Rollback(e.ctx))
	}
}
