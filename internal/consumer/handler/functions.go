package handler

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
)

// functions says which of a database's own functions change settings. It is not changed once it is made.
type functions struct {
	// version is what functionsVersionSQL returned before they were read.
	version string
	byName  map[string]reach
	// unnamed is the reach of those that a statement may run without naming them, as it does a trigger.
	unnamed reach
}

// functionsVersionSQL gives another result whenever a function has been created, replaced or dropped.
// Postgres's own have ids below 16384.
const functionsVersionSQL = `
	SELECT coalesce(sum(oid::bigint + xmin::text::bigint), 0)::text FROM pg_catalog.pg_proc WHERE oid >= 16384`

// functionsSQL lists the name and body of each function, and whether anything but another function depends on it.
// Tailpost's own functions are left out, because they leave nothing that a handler could notice.
const functionsSQL = `
	SELECT p.proname::text, coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), p.prosrc),
	       p.prorettype = 'pg_catalog.trigger'::regtype OR EXISTS (
	           SELECT FROM pg_catalog.pg_depend d
	           WHERE d.refclassid = 'pg_catalog.pg_proc'::regclass AND d.refobjid = p.oid
	             AND d.classid NOT IN ('pg_catalog.pg_proc'::regclass, 'pg_catalog.pg_event_trigger'::regclass))
	FROM pg_catalog.pg_proc p
	JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
	JOIN pg_catalog.pg_language l ON l.oid = p.prolang
	WHERE p.oid >= 16384 AND n.nspname NOT IN ('tailpost', 'information_schema') AND l.lanname NOT IN ('c', 'internal')`

type function struct {
	Name, Body string
	// RunsUnnamed is true of a trigger, and of a function in a view, a default or a policy.
	RunsUnnamed bool
}

func listFunctions(ctx context.Context, conn *pgx.Conn) ([]function, error) {
	rows, _ := conn.Query(ctx, functionsSQL)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[function])
}

// judgeFunctions gives each function the reach of its body, and so of the functions that it calls.
func judgeFunctions(version string, all []function) *functions {
	known := &functions{version: version, byName: map[string]reach{}}
	bodies := make([]tokens, len(all))
	for i, f := range all {
		bodies[i] = tokenize(f.Body)
	}
	// A function gets its reach from those that it calls, so go round until no reach grows any more.
	grown := true
	for grown {
		grown = false
		for i, f := range all {
			name := strings.ToLower(f.Name)
			found := bodies[i].reachOfBody(known)
			if found > known.byName[name] {
				known.byName[name] = found
				grown = true
			}
			// What a trigger sets for the session is the schema's doing, for every client. To undo it after
			// each event, whichever table that wrote, would cost too much.
			if f.RunsUnnamed && found > reachesNothing {
				known.unnamed = reachesTransaction
			}
		}
	}
	return known
}
