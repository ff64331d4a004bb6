package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/tailpost/tailpost/internal/support/lineage"
	"github.com/tailpost/tailpost/internal/wire"
)

// Only text and bytea parameters work in every driver and in each of pgx's query modes. So several
// events travel as one JSON document.
//
// Only Postgres knows whether the transaction is a handler's. If it is, a NULL id asks for a derived one.
const (
	insertOne = `
		INSERT INTO tailpost.outbox (stream, key, type, headers, payload, event_id)
		VALUES ($1, $2, $3, nullif($4::text, '')::jsonb, $5::bytea,
		  CASE WHEN ` + isInHandler + ` THEN NULL ELSE $6::text END)`
	insertOneWithID = `
		INSERT INTO tailpost.outbox (stream, key, type, headers, payload, event_id)
		VALUES ($1, $2, $3, nullif($4::text, '')::jsonb, $5::bytea, $6)`
	insertMany = `
		INSERT INTO tailpost.outbox (stream, key, type, headers, payload, event_id)
		SELECT stream, key, type, headers, decode(payload, 'base64'),
		  coalesce(id, CASE WHEN ` + isInHandler + ` THEN NULL ELSE tailpost.uuidv7()::text END)` + fromDocument

	isInHandler = `current_setting('tailpost.cause', true) <> ''`

	// Events without timers can be written before the database has been migrated to have them.
	emitMany           = emitEach + `))` + fromDocument
	emitManyWithTimers = emitEach + `, timer))` + fromDocument

	emitEach     = `SELECT count(tailpost.emit(stream, decode(payload, 'base64'), key, type, id, headers, deliver_at`
	fromDocument = `
		FROM json_to_recordset($1::text::json)
		  AS (id text, stream text, key text, type text, payload text, headers jsonb, deliver_at timestamptz, timer text)`
)

// textFromUTF8 is SQL for the text whose UTF-8 is in $1. Postgres would take a text parameter to be in the connection's
// encoding, which a role or a database may have set to anything. Where the connection converts nothing, the bytes are
// stored as they are, like all its other text: see tailpost.utf8.
const textFromUTF8 = `convert_from($1::bytea, CASE
	WHEN pg_client_encoding() IN (getdatabaseencoding(), 'SQL_ASCII')
	 AND pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) = 1 THEN 'SQL_ASCII'::name
	ELSE 'UTF8' END)`

// maxCall keeps that document well below the 1 GB at which Postgres drops the connection.
const maxCall = 256 << 20

type statement struct {
	sql  string
	args []any
}

type row struct {
	ID        string            `json:"id,omitempty"`
	Stream    string            `json:"stream"`
	Key       string            `json:"key"`
	Type      string            `json:"type"`
	Payload   []byte            `json:"payload"`
	Headers   map[string]string `json:"headers,omitempty"`
	DeliverAt time.Time         `json:"deliver_at,omitzero"`
	Timer     string            `json:"timer,omitempty"`
}

// prepare checks the events, and returns the one statement that writes them all.
func prepare(ctx context.Context, events []Event) (statement, error) {
	rows, err := toRows(ctx, events)
	if err != nil {
		return statement{}, err
	}
	// The usual call, with one event that is due now, needs no document.
	if r := rows[0]; len(rows) == 1 && r.DeliverAt.IsZero() {
		var headers []byte
		if len(r.Headers) > 0 {
			headers, _ = json.Marshal(r.Headers) //nolint:errchkjson // strings always encode
		}
		if isASCII(r.ID, r.Stream, r.Key, r.Type, string(headers)) {
			args := []any{r.Stream, r.Key, r.Type, string(headers), r.Payload}
			if r.ID == "" {
				// An id costs Postgres far more to draw than it costs us.
				return statement{sql: insertOne, args: append(args, NewID())}, nil
			}
			return statement{sql: insertOneWithID, args: append(args, r.ID)}, nil
		}
	}
	document, err := json.Marshal(rows)
	if err != nil {
		return statement{}, err
	}
	sql := sqlForDocument(rows)
	if text := string(document); isASCII(text) {
		return statement{sql: sql, args: []any{text}}, nil
	}
	return statement{sql: strings.Replace(sql, "$1::text", textFromUTF8, 1), args: []any{document}}, nil
}

// sqlForDocument returns the cheapest statement that can write the rows. emit runs an INSERT for each.
func sqlForDocument(rows []row) string {
	switch {
	case slices.ContainsFunc(rows, func(r row) bool { return r.Timer != "" }):
		return emitManyWithTimers
	case slices.ContainsFunc(rows, func(r row) bool { return !r.DeliverAt.IsZero() }):
		return emitMany
	default:
		return insertMany
	}
}

// rowOverhead is about what a row's field names and punctuation add to the document.
const rowOverhead = 100

// toRows checks the events, and adds the headers that come from ctx.
func toRows(ctx context.Context, events []Event) ([]row, error) {
	rows := make([]row, len(events))
	indexByID := make(map[string]int)
	size := 0
	for i, e := range events {
		if err := e.Validate(); err != nil {
			return nil, fmt.Errorf("event %d of %d: %w", i+1, len(events), err)
		}
		if first, repeated := indexByID[e.ID]; repeated {
			return nil, fmt.Errorf("events %d and %d: %w %q", first+1, i+1, ErrDuplicate, e.ID)
		}
		if e.ID != "" {
			indexByID[e.ID] = i
		}
		size += rowOverhead + len(e.ID) + len(e.Stream) + len(e.Key) + len(e.Type) + len(e.Timer)
		size += len(e.Payload) + headersSize(e.Headers)
		if size > maxCall {
			return nil, fmt.Errorf("%d events are over 256 MiB: write them in several calls", len(events))
		}
		if e.Payload == nil {
			e.Payload = []byte{} // nil would be NULL
		}
		rows[i] = row{
			ID: e.ID, Stream: e.Stream, Key: e.Key, Type: e.Type, Payload: e.Payload,
			Headers: withContext(ctx, e.Headers), DeliverAt: e.DeliverAt.UTC(), Timer: e.Timer,
		}
	}
	return rows, nil
}

// isASCII reports whether the texts are the same in every encoding.
func isASCII(texts ...string) bool {
	for _, text := range texts {
		for i := range len(text) {
			if text[i] >= utf8.RuneSelf {
				return false
			}
		}
	}
	return true
}

// withContext adds the trace of ctx and, if it is a handler's, what the event inherits. The caller's own headers win.
// Only the headers of Propagate can push an event over the limit, because it must not lose its tenant unnoticed.
func withContext(ctx context.Context, own map[string]string) map[string]string {
	cause := lineage.From(ctx)
	isCaused := cause != nil && !cause.IsBatch()
	isTraced := trace.SpanContextFromContext(ctx).IsValid() && own["traceparent"] == ""
	if !isCaused && !isTraced {
		return own
	}

	var propagated map[string]string
	optional := propagation.MapCarrier{}
	if isTraced {
		propagation.TraceContext{}.Inject(ctx, optional)
	}
	if isCaused {
		propagated = cause.Propagated
		optional[lineage.Causation] = cause.ID
		optional[lineage.Correlation] = cause.Correlation
	}
	all := merge(propagated, optional, own)
	if headersSize(all) > wire.MaxHeaders {
		return merge(propagated, own)
	}
	return all
}

// merge returns the headers of all the layers. A later layer wins.
func merge(layers ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}
