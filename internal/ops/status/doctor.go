package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
)

// Doctor checks the setup, and what Status would report. It stops at the first fault that would
// make the other checks meaningless.
func (a Servers) Doctor(ctx context.Context) []Finding {
	switch err := schema.Check(ctx, a.DB); {
	case errors.Is(err, schema.ErrOutdated):
		return []Finding{{"schema", Problem, strings.TrimSuffix(err.Error(), ": "+schema.ErrOutdated.Error()), "Run `tailpost migrate up`"}}
	case err != nil:
		return []Finding{failed("postgres", err)}
	}
	if err := pg.CheckPolicies(ctx, a.DB); err != nil {
		return []Finding{failed("postgres", err)}
	}
	found := []Finding{{"schema", OK, "up to date", ""}, a.checkPostgres(ctx), a.checkGrants(ctx)}
	status, err := a.Status(ctx)
	if err != nil {
		return append(found, failed("status", err))
	}
	// A refused write is gone from memory by now, so the figures alone may not show it.
	refusing := slices.ContainsFunc(status.Streams, func(s *Stream) bool { return s.Reason == catalog.NoMemory })
	for _, node := range status.Redis {
		found = append(found, a.checkNode(node, refusing && len(status.Redis) == 1)...)
	}
	if status.nodesErr != nil {
		found = append(found, Finding{"redis", Warning, "its version, memory, eviction policy and persistence are unknown: " + status.nodesErr.Error(),
			"Allow this user INFO, or check those with the service's own tools"})
	}
	found = slices.Concat(found, status.Problems, status.Notes, a.checkPubSub(status), []Finding{a.checkMissed(ctx)})
	for _, pass := range []Finding{
		{"relay", OK, status.Relay + " is working", ""},
		{"held_streams", OK, "none", ""}, {"abandoned_groups", OK, "none", ""}, {"dead_letters", OK, "none", ""}, {"parked", OK, "none", ""},
	} {
		if cause := cmp.Or(status.surveyErr, status.storedErr); cause != nil && pass.Check != "relay" && pass.Check != "held_streams" {
			pass.Level, pass.Text = Warning, "unknown: "+cause.Error()
		}
		if !slices.ContainsFunc(found, func(f Finding) bool { return f.Check == pass.Check }) {
			found = append(found, pass)
		}
	}
	return found
}

func failed(check string, err error) Finding {
	return Finding{check, Problem, err.Error(), "Check the server, --database-url and the role's grants"}
}

func (a Servers) checkPostgres(ctx context.Context) Finding {
	var version, fsync string
	var standby bool
	err := a.DB.QueryRow(ctx, `SELECT current_setting('server_version'), current_setting('fsync'), pg_is_in_recovery()`).Scan(&version, &fsync, &standby)
	switch {
	case err != nil:
		return failed("postgres", err)
	case standby:
		return Finding{"postgres", Problem, "this server is a standby", "Point --database-url at the primary"}
	case fsync == "off":
		return Finding{"postgres", Warning, version + ", with fsync off: a power cut can lose committed events", "Set fsync = on. On Neon it is off by design, and commits are safe all the same"}
	}
	return Finding{"postgres", OK, version, ""}
}

// relayNeeds is what the manual grants to the relay's role.
const relayNeeds = `
	SELECT privilege || ' ON tailpost.' || name FROM (VALUES
	    ('outbox', 'SELECT INSERT DELETE'), ('delayed', 'SELECT UPDATE DELETE'), ('log', 'SELECT INSERT DELETE'),
	    ('published', 'SELECT INSERT DELETE'), ('leftovers', 'SELECT INSERT DELETE'), ('relay', 'SELECT UPDATE'),
	    ('lanes', 'SELECT INSERT UPDATE DELETE'), ('declared_groups', 'SELECT DELETE'), ('settings', 'SELECT'),
	    ('floors', 'SELECT'), ('dead_letters', 'SELECT'), ('inbox', 'SELECT'), ('outbox_id_seq', 'SELECT UPDATE'),
	    ('group_controls', 'SELECT'), ('waiting', 'SELECT'), ('waiting_keys', 'SELECT'), ('parked', 'SELECT')
	) need (name, privileges), string_to_table(privileges, ' ') privilege
	WHERE NOT has_table_privilege('tailpost.' || name, privilege)
	UNION ALL
	SELECT 'EXECUTE ON ALL FUNCTIONS IN SCHEMA tailpost' WHERE EXISTS (
	    SELECT FROM pg_proc WHERE pronamespace = 'tailpost'::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE'))`

func (a Servers) checkGrants(ctx context.Context) Finding {
	missing, err := pg.All(ctx, a.DB, pgx.RowTo[string], relayNeeds)
	switch {
	case err != nil:
		return failed("grants", err)
	case len(missing) > 0:
		role := pgx.Identifier{a.DB.Config().ConnConfig.User}.Sanitize()
		level := Problem
		if worker, _ := catalog.Worker(ctx, a.DB); worker != "" {
			level = Warning // some other role does
		}
		return Finding{"grants", level, "role " + role + " could not run the relay",
			"GRANT " + strings.Join(missing, " TO "+role+"; GRANT ") + " TO " + role}
	}
	return Finding{"grants", OK, "this role can run the relay", ""}
}

func (a Servers) checkNode(n redisrun.Node, refusing bool) []Finding {
	version := Finding{"redis", OK, n.Version, ""}
	major, minor, _ := strings.Cut(n.Version, ".")
	asCluster := a.Redis.Topology().Cluster
	if number, _ := strconv.Atoi(major); number < 6 || number == 6 && strings.HasPrefix(minor, "0.") {
		version = Finding{"redis", Problem, n.Version + " is too old", "Upgrade to Redis 6.2 or later, or Valkey"}
	} else if n.Clustered && !asCluster {
		version = Finding{"redis", Problem, "this is one node of a Cluster", "Start the URL with redis+cluster://"}
	}

	eviction := Finding{"eviction", OK, n.Policy, ""}
	if strings.HasPrefix(n.Policy, "allkeys") {
		eviction = Finding{"eviction", Warning, n.Policy + " can evict whole streams, which are then refilled, perhaps again and again",
			"Set maxmemory-policy noeviction"}
	}
	persistence := Finding{"persistence", OK, "append-only file", ""}
	if !n.AppendOnly {
		persistence = Finding{"persistence", Warning, "no append-only file: a restart loses no event, but the relay has to send the streams again",
			"To spare it that, set appendonly yes or, where there is no such setting, as on ElastiCache, add a replica"}
	}
	used := fmt.Sprintf("%d of %d MiB used", n.UsedMemory>>20, n.MaxMemory>>20)
	memory := Finding{"memory", OK, used, ""}
	if n.MaxMemory == 0 {
		memory = Finding{"memory", Warning, fmt.Sprintf("%d MiB used, with no limit but each stream's max-len", n.UsedMemory>>20),
			"Set maxmemory, so that a backlog waits in Postgres before the system kills Redis"}
	} else if n.Short() || refusing {
		memory = Finding{"memory", Problem, "Redis is nearly full: " + used, "Let lagging groups catch up, lower a --max-len, or raise maxmemory"}
	}
	return []Finding{version, eviction, persistence, memory}
}

func (a Servers) checkMissed(ctx context.Context) Finding {
	switch missed, err := batchlog.Missed(ctx, a.DB); {
	case err != nil:
		return failed("unsequenced", err)
	case missed > 0:
		return Finding{"unsequenced", Problem, fmt.Sprintf("%d outbox row(s) were copied in with foreign transaction ids, and never sequenced", missed),
			"Run `tailpost source rescan`"}
	}
	return Finding{"unsequenced", OK, "the relay has missed no outbox row", ""}
}
