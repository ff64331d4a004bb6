package pg

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ErrRowSecurity means that a role may not see every row of one of Tailpost's tables. Tailpost would take a
// hidden row for one that does not exist, so it does not work through policies at all.
var ErrRowSecurity = errors.New("row-level security could hide rows from Tailpost")

// policiesSQL describes each of Tailpost's tables on which row-level security applies to this role, except for
// the tables in $1.
const policiesSQL = `
	SELECT format(
	    'on tailpost.%I, role %I is under %s',
	    class.relname,
	    current_user,
	    coalesce(
	        'the policy ' || string_agg(quote_ident(policy.polname), ' and the policy ' ORDER BY policy.polname),
	        'row-level security with no policy'
	    )
	)
	FROM pg_class class
	LEFT JOIN pg_policy policy ON policy.polrelid = class.oid
	WHERE class.oid = ANY (ARRAY(
	          -- Unlike pg_class, pg_depend has an index that finds the tables of a schema.
	          SELECT objid FROM pg_depend
	          WHERE classid = 'pg_class'::regclass
	            AND refclassid = 'pg_namespace'::regclass
	            AND refobjid = to_regnamespace('tailpost')
	      ))
	  AND class.relname <> ALL (coalesce($1::text[], '{}'))
	  AND row_security_active(class.oid)
	  AND has_table_privilege(class.oid, 'SELECT')  -- the role does not work with a table that it cannot read
	GROUP BY class.relname
	ORDER BY class.relname`

// CheckPolicies returns an error that names the policies, if row-level security applies to the pool's role on any of
// Tailpost's tables but those that are exempt.
func CheckPolicies(ctx context.Context, db *pgxpool.Pool, exempt ...string) error {
	var found []string
	err := WithConn(ctx, db, func(conn *pgxpool.Conn) (err error) {
		rows, _ := conn.Query(ctx, policiesSQL, exempt) // CollectRows returns the error
		found, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	if err != nil {
		return fmt.Errorf("look for row-level security: %w", err)
	}
	if len(found) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s. Give the role BYPASSRLS, or run ALTER TABLE ... DISABLE ROW LEVEL SECURITY",
		ErrRowSecurity, strings.Join(found, "; "))
}

// NamePolicies replaces the error of a statement that row-level security stopped, since Postgres names no policy.
// It returns any other error as it is.
func NamePolicies(ctx context.Context, db *pgxpool.Pool, err error) error {
	// The SQLSTATE is that of any missing privilege. Only the name of the routine tells this case apart.
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || refusal.Routine != "check_enable_rls" {
		return err
	}
	named := CheckPolicies(ctx, db)
	if errors.Is(named, ErrRowSecurity) {
		return named
	}
	return fmt.Errorf("%w: %w", ErrRowSecurity, err)
}
