package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/support/audience"
	"github.com/tailpost/tailpost/internal/wire"
)

// A rowKey is a row's primary key, as a JSON array of its columns' texts. Only Postgres makes and reads one, so it
// serves for any type and any number of columns. Empty means none.
type rowKey = string

// A keyRange has the rows after one key, and up to another. An end that is empty is open.
type keyRange struct {
	after rowKey
	last  rowKey
}

// backfillRows builds the statements that read the user's table, and runs those that only read.
// The operator's own SQL is always followed by a line end, so that a comment in it ends there.
type backfillRows struct {
	db    *pgxpool.Pool
	table table
	// key is SQL for a text, payload for a bytea, headers for a jsonb, and where for a boolean.
	key     string
	payload string
	headers string
	where   string

	stream    string
	group     string
	eventType string
}

// newBackfillRows has Postgres check each of the operator's expressions by itself, so that an error can name its flag.
func newBackfillRows(ctx context.Context, db *pgxpool.Pool, t table, request BackfillRequest) (backfillRows, error) {
	r := backfillRows{db: db, table: t, stream: request.Stream, group: request.Group, eventType: request.Type}

	key, err := t.keyExpression(request.Key)
	if err != nil {
		return backfillRows{}, err
	}
	if _, err := r.typeOf(ctx, key); err != nil {
		return backfillRows{}, explainExpression("--key", request.Key, err)
	}
	// An empty key would have no order. As a NULL, the outbox refuses it.
	r.key = "nullif((" + key + "\n)::text, '')"

	payload := cmp.Or(request.Payload, "to_jsonb("+t.BareName+".*)")
	payloadType, err := r.typeOf(ctx, payload)
	if err != nil {
		return backfillRows{}, explainExpression("--payload", payload, err)
	}
	r.payload = "(" + payload + "\n)"
	if payloadType != "bytea" {
		// The first branch only saves time.
		const sql = `CASE getdatabaseencoding() WHEN 'UTF8' THEN convert_to(%[1]s, 'UTF8') ELSE tailpost.utf8(%[1]s) END`
		r.payload = fmt.Sprintf(sql, r.payload+"::text")
	}

	r.headers = headersSQL(request.Headers)
	if _, err := r.typeOf(ctx, r.headers); err != nil {
		return backfillRows{}, explainExpression("--headers", request.Headers, err)
	}

	// Inside coalesce, the condition cannot lead the planner away from the primary key.
	r.where = "coalesce((" + cmp.Or(request.Where, "true") + "\n), false)"
	if _, err := r.typeOf(ctx, r.where); err != nil {
		return backfillRows{}, explainExpression("--where", request.Where, err)
	}
	return r, nil
}

// headersSQL turns each value of a JSON object into text, as the outbox requires, and leaves out those that are null.
func headersSQL(object string) string {
	if object == "" {
		return "NULL::jsonb"
	}
	const sql = `(SELECT jsonb_object_agg(header.name, header.value)
		FROM jsonb_each_text((%s
		)::jsonb) header (name, value) WHERE header.value IS NOT NULL)`
	return fmt.Sprintf(sql, object)
}

// typeOf fails unless the SQL is one expression over the table's columns. The WHERE clause refuses an aggregate.
func (r backfillRows) typeOf(ctx context.Context, expression string) (string, error) {
	sql := fmt.Sprintf("SELECT pg_typeof((SELECT %s\nFROM %s WHERE (%s\n) IS NULL LIMIT 0))::text",
		expression, r.table.Name, expression)
	return pg.One(ctx, r.db, pgx.RowTo[string], sql)
}

// eachKeyColumn lists what part makes of each column of the primary key, which it gets quoted and with its index.
func (r backfillRows) eachKeyColumn(part func(column string, i int) string) string {
	parts := make([]string, len(r.table.KeyColumns))
	for i, column := range r.table.KeyColumns {
		parts[i] = part(pgx.Identifier{column}.Sanitize(), i)
	}
	return strings.Join(parts, ", ")
}

// primaryKey lists the key's columns.
func (r backfillRows) primaryKey() string {
	return r.eachKeyColumn(func(column string, _ int) string { return column })
}

// packedKey is SQL for a row's rowKey.
func (r backfillRows) packedKey() string {
	texts := r.eachKeyColumn(func(column string, _ int) string { return column + "::text" })
	return "jsonb_build_array(" + texts + ")::text"
}

// compareKey is SQL that compares a row's primary key with a rowKey, which packed is SQL for.
func (r backfillRows) compareKey(operator, packed string) string {
	values := r.eachKeyColumn(func(_ string, i int) string {
		return fmt.Sprintf("(%s::jsonb ->> %d)::%s", packed, i, r.table.KeyTypes[i])
	})
	return fmt.Sprintf("(%s) %s (%s)", r.primaryKey(), operator, values)
}

// bounds returns the conditions for a range's two ends. The statement's first two arguments must be those ends.
func (r backfillRows) bounds(keys keyRange) (isAfter, isUpToLast string) {
	isAfter = "$1::text = ''"
	if keys.after != "" {
		isAfter = r.compareKey(">", "$1::text")
	}
	isUpToLast = "$2::text = ''"
	if keys.last != "" {
		isUpToLast = r.compareKey("<=", "$2::text")
	}
	return isAfter, isUpToLast
}

// count counts the rows in a range. It fails if any would not give its event a key.
func (r backfillRows) count(ctx context.Context, keys keyRange) (int64, error) {
	type tally struct {
		Rows    int64
		BadKeys int64
	}
	isAfter, isUpToLast := r.bounds(keys)
	sql := fmt.Sprintf(`
		SELECT count(*), count(*) FILTER (WHERE coalesce(octet_length(%s) > %d, true))
		FROM %s WHERE %s AND %s AND %s`, r.key, wire.MaxKey, r.table.Name, isAfter, isUpToLast, r.where)
	found, err := pg.One(ctx, r.db, pgx.RowToStructByPos[tally], sql, keys.after, keys.last)
	if err != nil {
		return 0, fmt.Errorf("count the rows of %s: %w", r.table.Name, err)
	}
	if found.BadKeys > 0 {
		return 0, fmt.Errorf("in %d row(s) of %s, --key is NULL, empty or over %d bytes: give another, "+
			"or leave them out with --where", found.BadKeys, r.table.Name, wire.MaxKey)
	}
	return found.Rows, nil
}

// sample returns the event of the first row in a range, or nil if there is no row.
func (r backfillRows) sample(ctx context.Context, keys keyRange) (*SampleEvent, error) {
	type event struct {
		Key     []byte
		Payload []byte
		Headers map[string]string
	}
	isAfter, isUpToLast := r.bounds(keys)
	sql := fmt.Sprintf(`
		SELECT tailpost.utf8(%s) AS tailpost_key, %s AS tailpost_payload, %s AS tailpost_headers
		FROM %s WHERE %s AND %s AND %s ORDER BY %s LIMIT 1`,
		r.key, r.payload, r.headers, r.table.Name, isAfter, isUpToLast, r.where, r.primaryKey())
	rows, err := pg.All(ctx, r.db, pgx.RowToStructByPos[event], sql, keys.after, keys.last)
	if err != nil {
		return nil, fmt.Errorf("make the first row's event: %w", err)
	}
	if len(rows) == 0 {
		return nil, nil //nolint:nilnil // A table may be empty.
	}
	first := rows[0]
	if first.Payload == nil {
		return nil, errors.New("--payload is NULL for the first row: use coalesce, or leave such rows out with --where")
	}
	return &SampleEvent{Key: string(first.Key), Type: r.eventType, Payload: string(first.Payload), Headers: first.Headers}, nil
}

// byPrimaryKeySQL keeps a chunk's statements on the primary key's index, whatever the statistics say.
const byPrimaryKeySQL = `
	SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	       set_config('jit', 'off', true), set_config('max_parallel_workers_per_gather', '0', true)`

// readKeysSQL also makes each key's text exact, and fit to be read back under any other settings.
const readKeysSQL = byPrimaryKeySQL + `,
	       set_config('enable_sort', 'off', true), set_config('DateStyle', 'ISO', true),
	       set_config('IntervalStyle', 'iso_8601', true), set_config('extra_float_digits', '3', true)`

func (r backfillRows) readKeys(ctx context.Context, sql string, args ...any) ([]rowKey, error) {
	var keys []rowKey
	err := pg.Run(ctx, r.db, func(b *pgx.Batch) {
		b.Queue(readKeysSQL)
		pg.Collect(b.Queue(sql, args...), pgx.RowTo[rowKey], &keys)
	})
	return keys, err
}

// lastKey returns the highest primary key, or none if the table is empty.
func (r backfillRows) lastKey(ctx context.Context) (rowKey, error) {
	descending := r.eachKeyColumn(func(column string, _ int) string { return column + " DESC" })
	sql := fmt.Sprintf(`SELECT %s AS tailpost_key FROM %s ORDER BY %s LIMIT 1`, r.packedKey(), r.table.Name, descending)
	keys, err := r.readKeys(ctx, sql)
	if err != nil || len(keys) == 0 {
		return "", err
	}
	return keys[0], nil
}

// nextKeys returns the first primary keys of a range. It leaves --where to the chunk, which would otherwise have no
// bound. The range's end is tested last, since an index of several columns would not stop a scan there.
func (r backfillRows) nextKeys(ctx context.Context, keys keyRange, limit int) ([]rowKey, error) {
	isAfter, isUpToLast := r.bounds(keys)
	sql := fmt.Sprintf(`
		SELECT %[1]s AS tailpost_key
		FROM (SELECT %[2]s FROM %[3]s WHERE %[4]s ORDER BY %[2]s LIMIT $3::int) next
		WHERE %[5]s
		ORDER BY %[2]s`, r.packedKey(), r.primaryKey(), r.table.Name, isAfter, isUpToLast)
	return r.readKeys(ctx, sql, keys.after, keys.last, limit)
}

// lockSQL locks the rows whose keys are in the JSON array $1. It leaves the keys of those that it has locked in a
// setting, for writeSQL. It waits for a lock only if it is for one row, since it then holds no other.
func (r backfillRows) lockSQL(rows int) string {
	lock := "FOR SHARE NOWAIT"
	if rows == 1 {
		lock = "FOR SHARE"
	}
	return fmt.Sprintf(`
		SELECT set_config('tailpost.locked_keys', coalesce(jsonb_agg(tailpost_key), '[]')::text, true) IS NULL
		FROM jsonb_array_elements($1::text::jsonb) tailpost_chunk (tailpost_key),
		     LATERAL (SELECT FROM %s WHERE %s AND %s %s) locked`,
		r.table.Name, r.compareKey("=", "tailpost_key"), r.where, lock)
}

// writeSQL writes the events of the locked rows, and moves the run on to the key $5. It is a statement of its own so
// that it has a snapshot from after the locks: --payload may read other tables, which the row's last writer changed too.
// It returns the run's count of events, and how long the transaction has taken.
func (r backfillRows) writeSQL() string {
	return fmt.Sprintf(`
		WITH tailpost_written AS (
		    INSERT INTO tailpost.outbox (stream, type, key, payload, headers)
		    SELECT $1::text, $2::text, event.key, event.payload,
		           CASE WHEN $3::text = '' THEN event.headers
		                ELSE coalesce(event.headers, '{}') || jsonb_build_object('%s', $3::text) END
		    FROM jsonb_array_elements(current_setting('tailpost.locked_keys')::jsonb) tailpost_chunk (tailpost_key),
		         LATERAL (SELECT %s, %s, %s FROM %s WHERE %s OFFSET 0) event (key, payload, headers)
		    RETURNING 1
		)
		UPDATE tailpost.backfills SET done_key = $5::text::jsonb, events = events + (SELECT count(*) FROM tailpost_written)
		WHERE run = $4::text::uuid
		RETURNING events, (extract(epoch FROM clock_timestamp() - now()) * 1e9)::bigint`,
		audience.Header, r.key, r.payload, r.headers, r.table.Name, r.compareKey("=", "tailpost_key"))
}
