package status

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
)

// Doctor checks the setup, and what Status would report. It stops at the first fault that would make the other checks
// meaningless.
func (s Servers) Doctor(ctx context.Context) []Finding {
	return diagnose(s.examine(ctx))
}

// A checkup has the facts for the doctor's findings. They are collected in the order of the fields. If setupErr or
// statusErr is set, the fields below it are not.
type checkup struct {
	// setupErr says why this database cannot be used: its schema, or a row-level policy.
	setupErr error
	postgres postgresFacts
	grants   grantFacts

	statusErr error
	status    Status
	// viaCluster means that the Redis URL names a Cluster.
	viaCluster bool
	// redisDB is the database number in the Redis URL.
	redisDB int
	// missedRows counts the outbox rows that the relay has passed by.
	missedRows int64
	missedErr  error
}

type postgresFacts struct {
	version   string
	fsync     string
	isStandby bool
	err       error
}

type grantFacts struct {
	role string
	// missing has the privileges of a relay that the role lacks, each as GRANT spells it.
	missing []string
	// relayIsWorking is looked up only if some are missing.
	relayIsWorking bool
	err            error
}

func (s Servers) examine(ctx context.Context) checkup {
	var c checkup
	c.setupErr = schema.Check(ctx, s.DB)
	if c.setupErr == nil {
		c.setupErr = pg.CheckPolicies(ctx, s.DB)
	}
	if c.setupErr != nil {
		return c
	}
	c.postgres = s.examinePostgres(ctx)
	c.grants = s.examineGrants(ctx)

	c.status, c.statusErr = s.Status(ctx)
	if c.statusErr != nil {
		return c
	}
	topology := s.Redis.Topology()
	c.viaCluster = topology.Cluster
	c.redisDB = topology.DB
	c.missedRows, c.missedErr = batchlog.Missed(ctx, s.DB)
	return c
}

func (s Servers) examinePostgres(ctx context.Context) postgresFacts {
	const sql = `SELECT current_setting('server_version'), current_setting('fsync'), pg_is_in_recovery()`
	var p postgresFacts
	p.err = s.DB.QueryRow(ctx, sql).Scan(&p.version, &p.fsync, &p.isStandby)
	return p
}

// missingGrantsSQL compares the current role's privileges with those that the manual grants to the relay's role.
const missingGrantsSQL = `
	WITH need (name, privileges) AS (
	    VALUES ('outbox',          'SELECT INSERT DELETE'),
	           ('delayed',         'SELECT UPDATE DELETE'),
	           ('log',             'SELECT INSERT DELETE'),
	           ('published',       'SELECT INSERT DELETE'),
	           ('leftovers',       'SELECT INSERT DELETE'),
	           ('relay',           'SELECT UPDATE'),
	           ('lanes',           'SELECT INSERT UPDATE DELETE'),
	           ('beginnings',      'SELECT INSERT UPDATE DELETE'),
	           ('cleaned',         'SELECT INSERT UPDATE DELETE'),
	           ('places',          'SELECT INSERT'),
	           ('declared_groups', 'SELECT DELETE'),
	           ('timer_changes',   'SELECT DELETE'),
	           ('settings',        'SELECT'),
	           ('floors',          'SELECT'),
	           ('dead_letters',    'SELECT'),
	           ('inbox',           'SELECT'),
	           ('subscriptions',   'SELECT'),
	           ('outbox_id_seq',   'SELECT UPDATE'),
	           ('group_controls',  'SELECT INSERT UPDATE'),
	           ('waiting',         'SELECT'),
	           ('waiting_keys',    'SELECT'),
	           ('parked',          'SELECT')
	)
	SELECT privilege || ' ON tailpost.' || name
	FROM need, string_to_table(privileges, ' ') AS privilege
	WHERE NOT has_table_privilege('tailpost.' || name, privilege)
	UNION ALL
	SELECT 'EXECUTE ON ALL FUNCTIONS IN SCHEMA tailpost'
	WHERE EXISTS (
	    SELECT FROM pg_proc
	    WHERE pronamespace = 'tailpost'::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')
	)`

func (s Servers) examineGrants(ctx context.Context) grantFacts {
	g := grantFacts{role: s.DB.Config().ConnConfig.User}
	g.missing, g.err = pg.All(ctx, s.DB, pgx.RowTo[string], missingGrantsSQL)
	if len(g.missing) > 0 {
		// A role that may not even read this has a problem either way.
		relay, _ := catalog.Worker(ctx, s.DB)
		g.relayIsWorking = relay != ""
	}
	return g
}
