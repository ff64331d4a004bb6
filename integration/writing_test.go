package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/outbox/outboxtest"
)

var awkwardPayloads = [][]byte{
	{}, {0}, {0xff, 0xfe, 0, 0x80}, []byte(`{"a":"\u0000"}`), []byte(`C:\new\x00\\`), []byte(`{"n":12345678901234567890123,  "b":1e3}`),
}

func TestPayloadsArriveByteForByte(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var want [][]byte
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		writer := e.withDatabase(e.dbURL + "&default_query_exec_mode=" + mode)
		var together []outbox.Event
		for _, payload := range awkwardPayloads {
			event := outbox.Event{Stream: "orders", Payload: payload, Headers: map[string]string{`a"\`: "é\n"}}
			writer.write(event)
			together = append(together, event)
		}
		writer.write(together...)
		want = append(append(want, awkwardPayloads...), awkwardPayloads...)
	}
	largest := bytes.Repeat([]byte{0, 1, 2, 0xff}, 2<<20)
	e.write(outbox.Event{Stream: "orders", Payload: largest})
	want = append(want, largest)

	e.wantStream("orders")
	for i, entry := range e.entries("orders")[:len(want)] {
		e.True(entry.Values["payload"] == string(want[i]), "payload %d", i)
		if i < len(want)-1 {
			e.JSONEq(`{"a\"\\": "é\n"}`, fmt.Sprint(entry.Values["headers"]))
		}
	}
}

func TestEmitTakesEveryKindOfPayload(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	ids := column[string](e, `VALUES
		(tailpost.emit('orders', '{"path":"C:\\new"}', key => '7', type => 'order.created', headers => '{"a":"b"}')),
		(tailpost.emit('orders', '{"b": 1,  "a": 2}'::json)), (tailpost.emit('orders', '{"b":1}'::jsonb)),
		(tailpost.emit('orders', '\x00ff'::bytea, event_id => 'mine'))`)
	e.wantEntries("orders", ids...)
	e.Equal(uuid.Version(7), uuid.MustParse(ids[0]).Version())
	e.Equal("mine", ids[3])
	for i, want := range []string{`{"path":"C:\\new"}`, `{"b": 1,  "a": 2}`, `{"b": 1}`, "\x00\xff"} {
		e.Equal(want, e.entries("orders")[i].Values["payload"])
	}
}

func TestTimeZonesChangeNothing(t *testing.T) {
	e := newEnv(t)
	e.exec(`DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = ''Pacific/Chatham''', current_database()); END $$`)
	e = e.withDatabase(e.dbURL)
	cmd := e.command(shared.binary, "relay", "--listen", "off")
	cmd.Env = append(cmd.Env, "TZ=America/St_Johns")
	e.start(cmd)

	e.write(outbox.Event{Stream: "orders", DeliverAt: time.Now().Add(time.Hour).In(time.FixedZone("", -11*3600))})
	e.write(outbox.Event{ID: "now", Stream: "orders", DeliverAt: time.Now().Add(-time.Minute).In(time.FixedZone("", 11*3600))})
	e.wantEntries("orders", "now")
	written := value[time.Time](e, `SELECT created_at FROM tailpost.outbox`)
	e.Equal(written.UTC().Format(time.RFC3339Nano), e.entries("orders")[0].Values["created_at"])
}

func TestWriteAndTheTableRefuseTheSameEvents(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	long := strings.Repeat
	for _, c := range []struct {
		problem       string
		last, refused outbox.Event
	}{
		{"stream", outbox.Event{Stream: "s"}, outbox.Event{}},
		{"256 bytes", outbox.Event{Stream: long("s", 255)}, outbox.Event{Stream: long("é", 128)}},
		{"reserved", outbox.Event{Stream: "tailpost"}, outbox.Event{Stream: "tailpost:x"}},
		{"reserved", outbox.Event{Stream: "dlq"}, outbox.Event{Stream: "orders:dlq"}},
		{"1025 bytes", outbox.Event{Stream: "s", Key: long("k", 1024)}, outbox.Event{Stream: "s", Key: long("k", 1025)}},
		{"256 bytes", outbox.Event{Stream: "s", Type: long("t", 255)}, outbox.Event{Stream: "s", Type: long("t", 256)}},
		{"256 bytes", outbox.Event{Stream: "s", ID: long("i", 255)}, outbox.Event{Stream: "s", ID: long("i", 256)}},
		{"8388609 bytes", outbox.Event{Stream: "s", Payload: make([]byte, 8<<20)}, outbox.Event{Stream: "s", Payload: make([]byte, 8<<20+1)}},
		{
			"65537 bytes",
			outbox.Event{Stream: "s", Headers: map[string]string{"a": "\x01\n", "b": long("<", 65510)}},
			outbox.Event{Stream: "s", Headers: map[string]string{"a": "\x01\n", "b": long("<", 65511)}},
		},
	} {
		tx := e.begin()
		e.ErrorContains(outbox.Write(e.ctx, tx, c.last, c.refused), c.problem)
		e.NoError(outbox.Write(e.ctx, tx, c.last), "the transaction is still usable")

		headers, err := json.Marshal(c.refused.Headers)
		e.NoError(err)
		_, err = tx.Exec(e.ctx, `SELECT tailpost.emit($1, coalesce($2::bytea, ''), $3, $4, nullif($5, ''), nullif($6::text, 'null')::jsonb)`,
			c.refused.Stream, c.refused.Payload, c.refused.Key, c.refused.Type, c.refused.ID, string(headers))
		e.ErrorContains(err, c.problem)
		refusal, _ := errors.AsType[*pgconn.PgError](err)
		e.NotEmpty(refusal.Hint)
		e.NoError(tx.Rollback(e.ctx))
	}
	for _, headers := range []string{`[]`, `"a"`, `{"a":1}`, `{"a":null}`, `{"a":["b"]}`} {
		_, err := e.db.Exec(e.ctx, `INSERT INTO tailpost.outbox (stream, payload, headers) VALUES ('s', '', $1)`, headers)
		e.ErrorContains(err, "not an object of strings")
	}
}

func TestRepeatedEventIDIsErrDuplicate(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	taken, fresh := outbox.Event{Stream: "orders", ID: "taken"}, outbox.Event{Stream: "orders", ID: "fresh"}
	delayed := outbox.Event{Stream: "orders", ID: "taken", DeliverAt: time.Now().Add(time.Hour)}
	e.write(taken)
	for _, events := range [][]outbox.Event{{taken}, {fresh, taken}, {fresh, fresh}, {delayed}} {
		e.ErrorIs(e.sent.commit(e.ctx, e, events...), outbox.ErrDuplicate)
	}
	e.Equal(1, e.count("tailpost.outbox"))
}

type queryCounter struct{ queries int }

func (c *queryCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.queries++
	return ctx
}

func (*queryCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestWriteSendsOneStatement(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	cfg, counter := e.db.Config(), &queryCounter{}
	cfg.ConnConfig.Tracer = counter
	var err error
	e.db, err = pgxpool.NewWithConfig(e.ctx, cfg)
	e.NoError(err)
	defer e.db.Close()

	e.emit("orders", 20_000)
	e.Equal(3, counter.queries, "BEGIN, the write and COMMIT")
	e.wantSame(e.sent.ids("orders"), column[string](e, `SELECT event_id FROM tailpost.outbox ORDER BY id`), "the outbox")
}

func TestOutboxtestSeesOnlyItsTransaction(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	e.emit("other", 1)
	events := []outbox.Event{
		{ID: "a", Stream: "orders", Key: "7", Type: "created", Payload: bytes.Repeat([]byte{0, 0xff}, 100), Headers: map[string]string{"a": "b"}},
		{ID: "b", Stream: "orders", Payload: []byte{}},
	}
	tx := e.begin()
	e.Empty(outboxtest.Events(t, tx))
	e.NoError(outbox.Write(e.ctx, tx, events...))
	e.Equal(events, outboxtest.Events(t, tx))
}

func TestStreamNameThatIsNotStoredAsUTF8IsRefused(t *testing.T) {
	base := bareEnv(t)
	for _, encoding := range []string{"latin1", "sql_ascii"} {
		e := base.withDatabaseEncodedAs(encoding)
		e.emit("orders", 1)
		_, err := e.db.Exec(e.ctx, `SELECT tailpost.emit(E'caf\351', '')`)
		e.ErrorContains(err, "UTF")
	}
}
