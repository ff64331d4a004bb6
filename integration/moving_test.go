package integration

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// Debezium reads a publication through pgoutput, and so does this test. The SQL is the manual's.
func TestLocalSwitchFromDebeziumLosesAndDoublesNothing(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	e = e.withDatabase(e.startPostgres("wal_level=logical").URL("postgres")).migrated()
	e.exec(`CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL, type text NOT NULL, payload jsonb);
		CREATE TABLE written (n serial, id uuid); CREATE PUBLICATION dbz_publication FOR TABLE outbox`)
	e.exec(`SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')`)
	e.startRelay()
	var stops []func()
	for _, payload := range []string{`'{"a": 1}'`, `NULL`} {
		stops = append(stops, e.background(func(ctx context.Context) (err error) {
			for err == nil && pause.For(ctx, time.Millisecond) {
				_, err = e.db.Exec(context.WithoutCancel(ctx), strings.ReplaceAll(`
					INSERT INTO outbox VALUES (ID, 'order', '7', 'placed', `+payload+`); SELECT pg_sleep(0.002);
					DELETE FROM outbox WHERE id = ID; INSERT INTO written (id) VALUES (ID)`, "ID", "'"+outbox.NewID()+"'"))
			}
			return err
		}))
	}
	e.until("some are written", func() bool { return e.count("written") > 20 })
	e.exec(regexp.MustCompile("(?s)```sql\n(BEGIN;.*?)```").FindStringSubmatch(e.readFile("../docs/moving.md"))[1])
	e.untilLength("outbox.event.order", 20)
	stops[0]()
	stops[1]()

	var arrived []string
	for _, change := range column[[]byte](e, `SELECT data FROM pg_logical_slot_get_binary_changes('debezium', NULL, NULL, 'proto_version', '1', 'publication_names', 'dbz_publication')`) {
		if change[0] == 'I' {
			arrived = append(arrived, string(regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}`).Find(change)))
		}
	}
	e.NotEmpty(arrived)
	e.untilLength("outbox.event.order", e.count("tailpost.outbox"))
	e.ElementsMatch(column[string](e, `SELECT id::text FROM written`), append(arrived, eventIDs(e.entries("outbox.event.order"))...))
	e.Equal([]string{"", `{"a": 1}`}, column[string](e, `SELECT DISTINCT convert_from(payload, 'UTF8') FROM tailpost.outbox ORDER BY 1`))
}

func TestTenantsDatabasesShareOneProcessAndOneStream(t *testing.T) {
	e := newEnv(t)
	registry, logger, rdb := prometheus.NewRegistry(), e.log.logger(), e.redis
	for _, tenant := range []string{"acme", "globex", "initech"} {
		db := e.withNewDatabase().db
		r, err := relay.New(relay.Config{DB: db, Redis: rdb, Metrics: registry, Logger: logger.With("tenant", tenant)})
		e.NoError(err)
		e.background(r.Run)
		e.NoError(pgx.BeginFunc(e.ctx, db, func(tx pgx.Tx) error {
			return outbox.Write(e.ctx, tx, outbox.Event{Stream: "orders", Key: tenant + "/7"}, outbox.Event{ID: outbox.NewID(), Stream: "orders", Key: tenant + "/7"})
		}))
	}
	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(6)
	e.do("flushall")
	e.untilLength("orders", 6)
	e.untilAcknowledged("billing", "orders")
	e.Len(e.effects(), 6)
	e.Equal(3, e.metric(registry, "tailpost_relay_working"))
}
