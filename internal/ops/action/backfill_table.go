package action

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
)

// A table is one of the user's, as the catalogs describe it.
type table struct {
	// Name has the schema, and BareName does not. Both are quoted where SQL needs that.
	Name     string
	BareName string
	// Kind is its relkind.
	Kind    string
	Columns []string
	// KeyColumns are the primary key's, in its order, and KeyTypes their types.
	KeyColumns []string
	KeyTypes   []string
	// HidesOperators means that the search path lacks the operators by which the primary key is sorted.
	HidesOperators bool
	HasPolicy      bool
	CanRead        bool
	CanLock        bool
}

const tableSQL = `
	SELECT format('%s.%I', class.relnamespace::regnamespace, class.relname), quote_ident(class.relname),
	       class.relkind::text,
	       ARRAY(SELECT attname::text FROM pg_attribute
	             WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
	       coalesce(primary_key.columns, '{}'), coalesce(primary_key.types, '{}'),
	       coalesce(primary_key.hides_operators, false), row_security_active(class.oid),
	       has_any_column_privilege(class.oid, 'SELECT'), has_any_column_privilege(class.oid, 'UPDATE')
	FROM pg_class class, LATERAL (
	    SELECT array_agg(attname::text ORDER BY place) AS columns,
	           array_agg(format_type(atttypid, atttypmod) ORDER BY place) AS types,
	           bool_or(NOT pg_opclass_is_visible(operators)) AS hides_operators
	    FROM pg_index,
	         unnest(indkey::int2[], indclass::oid[]) WITH ORDINALITY part (number, operators, place),
	         pg_attribute
	    WHERE indrelid = class.oid AND indisprimary AND place <= indnkeyatts AND attrelid = class.oid AND attnum = number
	) primary_key
	WHERE class.oid = to_regclass($1)`

// findTable reads a name as SQL would. A shell removes quotes, so if that finds nothing, it takes the name literally.
func findTable(ctx context.Context, db *pgxpool.Pool, typed string) (table, error) {
	spellings := []string{
		typed,
		pgx.Identifier(strings.SplitN(typed, ".", 2)).Sanitize(),
		pgx.Identifier{typed}.Sanitize(),
	}
	for _, spelling := range spellings {
		found, err := pg.One(ctx, db, pgx.RowToStructByPos[table], tableSQL, spelling)
		if errors.Is(err, pgx.ErrNoRows) || isNoName(err) {
			continue
		}
		if err != nil {
			return table{}, fmt.Errorf("look for table %q: %w", typed, err)
		}
		return found, found.check()
	}
	return table{}, fmt.Errorf("there is no table %q in the outbox's database: "+
		"if it is not on the search path, write it as SCHEMA.TABLE", typed)
}

// isNoName reports whether Postgres could not read a text as the name of a table in this database.
func isNoName(err error) bool {
	states := []string{pgerrcode.InvalidName, pgerrcode.SyntaxError, pgerrcode.FeatureNotSupported}
	return slices.Contains(states, pg.SQLState(err))
}

func (t table) check() error {
	const (
		ordinary     = "r"
		partitioned  = "p"
		view         = "v"
		materialized = "m"
	)
	switch {
	case t.Kind == view || t.Kind == materialized:
		return fmt.Errorf("%s is a view, which has no primary key: give the table that it is made from, "+
			"and read the view in --payload, like (SELECT to_jsonb(v) FROM %s v WHERE v.id = TABLE.id)", t.Name, t.Name)
	case t.Kind != ordinary && t.Kind != partitioned:
		return fmt.Errorf("%s is not an ordinary or partitioned table: give one that is", t.Name)
	case strings.HasPrefix(t.Name, "tailpost."):
		return fmt.Errorf("%s is one of Tailpost's own tables: to send events again, use `tailpost replay`", t.Name)
	case len(t.KeyColumns) == 0:
		return fmt.Errorf("table %s has no primary key, by which a backfill keeps its place: add one", t.Name)
	case t.HidesOperators:
		return fmt.Errorf("the primary key of %s has the types %s, and their operators are not all on the search path: "+
			"add their schema to this role's search_path", t.Name, strings.Join(t.KeyTypes, ", "))
	case !t.CanRead:
		return fmt.Errorf("this role may not read %s: grant it SELECT on that table", t.Name)
	case t.HasPolicy:
		return fmt.Errorf("row-level security could hide rows of %s from this role: use one that has BYPASSRLS, "+
			"and choose the rows with --where", t.Name)
	}
	return nil
}

// oneName matches text that can only be meant as a column's name.
var oneName = regexp.MustCompile(`^([\pL\pN_$]+|"[^"]*")$`)

// keyExpression returns the SQL for --key. It reads a column's name as findTable reads a table's.
func (t table) keyExpression(typed string) (string, error) {
	for _, name := range []string{strings.ToLower(typed), typed, strings.Trim(typed, `"`)} {
		if slices.Contains(t.Columns, name) {
			return pgx.Identifier{name}.Sanitize(), nil
		}
	}
	if oneName.MatchString(typed) {
		return "", fmt.Errorf("table %s has no column %q: give --key one of %s", t.Name, typed, strings.Join(t.Columns, ", "))
	}
	return typed, nil
}
