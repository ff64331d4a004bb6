package handler

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/support/lineage"
)

// A Nested is a Transaction within a test's own. It is a savepoint, whose Commit does by hand what the end
// of a transaction would: it checks the deferred constraints, and undoes what the handler has set.
type Nested struct {
	lent Transaction
	// settings has the values from before the call.
	settings map[string]string
	// temporary has the ids of the temporary objects from before the call.
	temporary string
}

// Nest begins a Nested on a connection that is in a transaction. The view may be nil.
func Nest(ctx context.Context, conn *pgx.Conn, view *sql.Conn) (*Nested, error) {
	// What the test itself has deferred must not be taken for the handler's.
	if _, err := conn.Exec(ctx, runDeferredSQL+";"+deferAgainSQL); err != nil {
		return nil, err
	}
	all, err := listFunctions(ctx, conn)
	if err != nil {
		return nil, err
	}
	n := &Nested{settings: map[string]string{}}
	n.lent = Transaction{conn: conn, view: view, known: judgeFunctions("", all), beforeChange: n.rememberCustomSettings}

	var custom []string
	for _, f := range all {
		custom = append(custom, customSetting.FindAllString(f.Body, -1)...)
	}
	rows, _ := conn.Query(ctx, `SELECT name FROM pg_catalog.pg_settings WHERE context IN ('user', 'superuser')`)
	builtIn, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, err
	}
	names := slices.Concat(builtIn, custom, []string{"session_authorization", "role", "tailpost.cause"})
	if err := n.remember(ctx, conn, names); err != nil {
		return nil, err
	}
	const temporaryIDsSQL = `SELECT ARRAY(SELECT objid FROM (` + temporaryObjectsSQL + `) object)::text`
	if err := conn.QueryRow(ctx, temporaryIDsSQL).Scan(&n.temporary); err != nil {
		return nil, err
	}
	_, err = conn.Exec(ctx, `SAVEPOINT tailpost_nested;`+guardSQL)
	return n, err
}

// Lend is Transaction.Lend.
func (n *Nested) Lend(ctx context.Context, cause *lineage.Cause, call func(Tx) Result) (Result, error) {
	return n.lent.Lend(ctx, cause, call)
}

// customSetting matches whatever may be the name of a setting like app.tenant. Postgres lists none of those.
var customSetting = regexp.MustCompile(`[\pL_][\pL\d_$]*(\.[\pL_][\pL\d_$]*)+`)

// rememberCustomSettings runs before a statement, and remembers each custom setting that it may name.
func (n *Nested) rememberCustomSettings(ctx context.Context, conn *pgx.Conn, sql string, args []any) {
	names := customSetting.FindAllString(strings.ReplaceAll(sql, `"`, ""), -1)
	for _, arg := range args {
		if text, ok := arg.(string); ok {
			names = append(names, customSetting.FindAllString(text, -1)...)
		}
	}
	_ = n.remember(ctx, conn, names) // the handler's statement is about to meet the same error
}

// remember keeps the current values of the settings, unless it has earlier ones, for Commit to restore.
func (n *Nested) remember(ctx context.Context, conn *pgx.Conn, names []string) error {
	rows, _ := conn.Query(ctx, `
		SELECT lower(name), coalesce(pg_catalog.current_setting(name, true), '') FROM unnest($1::text[]) name`, names)
	var name, value string
	_, err := pgx.ForEachRow(rows, []any{&name, &value}, func() error {
		if _, ok := n.settings[name]; !ok {
			n.settings[name] = value
		}
		return nil
	})
	return err
}

const (
	runDeferredSQL = `SET CONSTRAINTS ALL IMMEDIATE`
	// deferAgainSQL gives each constraint the mode with which a transaction begins.
	deferAgainSQL = `DO $$
		DECLARE
		    name text;
		BEGIN
		    SET CONSTRAINTS ALL DEFERRED;
		    FOR name IN SELECT format('%s.%I', connamespace::regnamespace, conname) FROM pg_catalog.pg_constraint
		                WHERE condeferrable AND NOT condeferred AND has_schema_privilege(connamespace, 'USAGE')
		                  AND NOT pg_is_other_temp_schema(connamespace) LOOP
		        EXECUTE 'SET CONSTRAINTS ' || name || ' IMMEDIATE';
		    END LOOP;
		END $$`
	temporaryObjectsSQL = `
		SELECT classid, objid FROM pg_catalog.pg_depend
		WHERE refclassid = 'pg_catalog.pg_namespace'::regclass AND refobjid = pg_my_temp_schema()`
	restoreSQL = `
		SELECT pg_catalog.set_config(name, value, true) FROM unnest($1::text[], $2::text[]) setting (name, value)
		WHERE coalesce(pg_catalog.current_setting(name, true), '') <> value`
)

// Commit fails where Transaction.Commit would.
func (n *Nested) Commit(ctx context.Context) error {
	conn := n.lent.conn
	if _, err := conn.Exec(ctx, unguardSQL+runDeferredSQL+`; RELEASE tailpost_nested`); err != nil {
		return explainCommit(err)
	}
	// Who the user is comes first, because it decides what else may be read and set.
	groups := [][]string{{"session_authorization"}, {"role"}, slices.Collect(maps.Keys(n.settings))}
	for _, names := range groups {
		values := make([]string, len(names))
		for i, name := range names {
			values[i] = n.settings[name]
		}
		if _, err := conn.Exec(ctx, restoreSQL, names, values); err != nil {
			return fmt.Errorf("restore the test's settings: %w", err)
		}
	}
	if err := n.dropTemporaryObjects(ctx); err != nil {
		return err
	}
	_, err := conn.Exec(ctx, deferAgainSQL)
	return err
}

// dropTemporaryObjects drops the temporary tables, views and so on that the call has made, as Transaction.Commit does.
func (n *Nested) dropTemporaryObjects(ctx context.Context) error {
	// Tables come first, because the sequence of an identity column can go only with its table.
	const listDropsSQL = `
		SELECT coalesce(string_agg(format('DROP %s IF EXISTS %s CASCADE', type, identity), '; ' ORDER BY type <> 'table'), '')
		FROM (` + temporaryObjectsSQL + `) object, pg_catalog.pg_identify_object(classid, objid, 0)
		WHERE objid <> ALL ($1::text::oid[])`
	var drops string
	if err := n.lent.conn.QueryRow(ctx, listDropsSQL, n.temporary).Scan(&drops); err != nil {
		return err
	}
	if drops == "" {
		return nil
	}
	_, err := n.lent.conn.Exec(ctx, drops)
	return err
}

// RollBack undoes the call, and leaves the test's transaction as it was.
func (n *Nested) RollBack(ctx context.Context) {
	_, _ = n.lent.conn.Exec(ctx, `ROLLBACK TO tailpost_nested; RELEASE tailpost_nested`)
}

// Abandon is for a call that was abandoned. The test's transaction is lost.
func (n *Nested) Abandon(ctx context.Context) {
	sever(ctx, n.lent.conn.PgConn())
	if n.lent.abandoned != nil {
		_ = n.lent.abandoned.Rollback() // or the view could never be closed
	}
}
