package integration

import (
	"strings"
	"testing"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
)

// backfill runs one in this process, and returns its events as "key=payload".
func (e *env) backfill(request action.BackfillRequest) ([]string, error) {
	e.emptyTable("outbox")
	request.Stream = "orders"
	admin := action.Admin{Servers: status.Servers{DB: e.db, Redis: redisrun.New(e.redis)}}
	plan, err := admin.PlanBackfill(e.ctx, request)
	if err != nil {
		return nil, err
	}
	written, err := admin.Backfill(e.ctx, plan, func(action.BackfillProgress) {})
	if err != nil {
		return nil, err
	}
	e.Equal(plan.Rows, written, "the count of a dry run")
	return column[string](e, `SELECT key || '=' || encode(payload, 'escape') FROM tailpost.outbox ORDER BY id`), nil
}

func TestBackfillTakesAnyPrimaryKey(t *testing.T) {
	e := newEnv(t)
	e.exec(`CREATE TYPE size AS ENUM ('small', 'large')`)
	// Under these, the usual text of a float is not exact, and that of a time does not say its zone.
	odd := e.withDatabase(e.dbURL + "&extra_float_digits=-5&DateStyle=SQL,DMY&timezone=Asia/Kolkata")
	for _, key := range [][]string{
		{`gen_random_uuid()`},
		{`n * interval '1.000001 s' + now()`},
		{`1 + n / 3e12::float8`},
		{`sha256(int4send(n))`},
		{`(n || $$ ",'\{é} $$)::varchar(20) COLLATE "POSIX"`},
		{`n::text::char(5)`},
		{`ARRAY[n % 7, n]`},
		{`(ARRAY['small', 'large'])[n % 2 + 1]::size`, `(n / 2 % 10)::text`, `-n`},
	} {
		names := []string{"a", "b", "c"}[:len(key)]
		columns := strings.Join(names, ", ")
		e.exec(`DROP TABLE IF EXISTS things;
			CREATE TABLE things (` + columns + `, n) AS SELECT ` + strings.Join(key, ", ") + `, n FROM generate_series(1, 300) n;
			ALTER TABLE things ADD PRIMARY KEY (` + columns + `) INCLUDE (n)`)
		got, err := odd.backfill(action.BackfillRequest{Table: "things", Key: "n", Payload: "''"})
		e.NoError(err, key)
		e.wantSame(column[string](e, `SELECT n || '=' FROM things ORDER BY `+columns), got, key[0])
	}
}

func TestBackfillTakesNamesAndExpressionsAsPeopleTypeThem(t *testing.T) {
	e := newEnv(t)
	e.exec(`
		CREATE SCHEMA "Shop";
		CREATE TABLE "Shop"."Order Lines" ("lineId" int PRIMARY KEY, "100%" bytea);
		INSERT INTO "Shop"."Order Lines" VALUES (1, '\xff');
		CREATE TABLE "order" (id int PRIMARY KEY, "order" text, key text, payload text);
		INSERT INTO "order" VALUES (1, 'a', 'k', 'p'), (2, 'b', 'k', 'q');
		CREATE TABLE parts (tenant text, id int, PRIMARY KEY (tenant, id)) PARTITION BY HASH (id);
		CREATE TABLE parts0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE parts1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		INSERT INTO parts SELECT 't', generate_series(1, 200);
		CREATE VIEW loud AS SELECT id, upper("order") AS word FROM "order";
		CREATE TABLE empty (id int PRIMARY KEY)`)
	for want, request := range map[string]action.BackfillRequest{
		`1=\377`:       {Table: `"Shop"."Order Lines"`, Key: `"lineId"`, Payload: `"100%"`},
		`1=1`:          {Table: `Shop.Order Lines`, Key: `lineId`, Payload: `"lineId"`},
		`k=p k=q`:      {Table: `PUBLIC.ORDER`, Key: `KEY`, Payload: `payload -- a comment`},
		`1=A 2=B`:      {Table: `order`, Key: `id`, Payload: `(SELECT word FROM loud v WHERE v.id = "order".id)`},
		`t:99= t:198=`: {Table: `parts`, Key: `tenant || ':' || id`, Payload: `''`, Where: `id % 99 = 0 -- two`},
		``:             {Table: `empty`, Key: `id`},
		`b={"id": 2, "key": "k", "order": "b", "payload": "q"}`: {Table: `order`, Key: `order`, Where: `id = 2 OR false`},
	} {
		got, err := e.backfill(request)
		e.NoError(err, want)
		e.Equal(want, strings.Join(got, " "))
	}
}

func TestBackfillRefusesBeforeItWritesAnything(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(3)
	e.exec(`
		CREATE TABLE keyless (id int UNIQUE);
		CREATE VIEW paid AS SELECT * FROM orders;
		CREATE SEQUENCE numbers;
		UPDATE orders SET status = NULL WHERE id = 3`)
	for want, request := range map[string]action.BackfillRequest{
		"give the --table":        {Key: "id"},
		`no table "ordres"`:       {Table: "ordres", Key: "id"},
		`no table "a.b.c.d; --"`:  {Table: "a.b.c.d; --", Key: "id"},
		"has no primary key, by":  {Table: "keyless", Key: "id"},
		"is a view":               {Table: "paid", Key: "id"},
		"not an ordinary":         {Table: "numbers", Key: "id"},
		"Tailpost's own":          {Table: "tailpost.outbox", Key: "id"},
		"one of id, status":       {Table: "orders", Key: "order_id"},
		`--key is "id, status"`:   {Table: "orders", Key: "id, status"},
		"in 1 row(s)":             {Table: "orders", Key: "status"},
		`--payload is "total"`:    {Table: "orders", Key: "id", Payload: "total"},
		`--payload is "count(*)"`: {Table: "orders", Key: "id", Payload: "count(*)"},
		"--payload is NULL":       {Table: "orders", Key: "id", Payload: "NULL"},
		`--where is "id"`:         {Table: "orders", Key: "id", Where: "id"},
		`--where is "true; --"`:   {Table: "orders", Key: "id", Where: "true; --"},
		`no group "serach"`:       {Table: "orders", Key: "id", Group: "serach"},
	} {
		_, err := e.backfill(request)
		e.ErrorContains(err, want)
		e.Zero(e.count("tailpost.outbox")+e.count("tailpost.backfills"), want)
	}
	e.wantRefusal("add --yes", "backfill", "orders", "--table", "orders", "--key", "id")
	e.wantRefusal("--group is empty", backfillOrders("--group", "")...)

	sample := e.tailpost(backfillOrders("--dry-run")...)
	e.Contains(sample, "3 event(s) from public.orders")
	e.Contains(sample, `{"id": 1, "status": "old"}`)
	e.Zero(e.count("tailpost.outbox") + e.count("tailpost.backfills"))
}

func TestBackfillNamesTheRowThatFailsAndGoesOnOnceItIsFixed(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(200)
	e.exec(`UPDATE orders SET status = NULL WHERE id = 150`)
	e.wantRefusal(`the row ["150"] failed`, backfillOrders("--payload", "status")...)
	e.exec(`UPDATE orders SET status = 'fixed' WHERE id = 150`)
	e.tailpost(backfillOrders("--payload", "status")...)
	e.wantOneEventForEachOrder()
}

// These statistics say that the table is empty, so any index would seem as good as the primary key's.
func TestBackfillReadsEachRowOnlyAFewTimes(t *testing.T) {
	const rows = 20_000
	e := newEnv(t)
	e.exec(`CREATE TABLE lines (tenant int, id int, status text, PRIMARY KEY (tenant, id)) WITH (autovacuum_enabled = off);
		CREATE INDEX ON lines (status);
		ANALYZE lines`)
	e.exec(`INSERT INTO lines SELECT 1, n, 'open' FROM generate_series(1, $1::int) n`, rows)
	e.tailpost("backfill", "orders", "--table", "lines", "--key", "id", "--where", "status = 'open'", "--yes")
	e.Equal(rows, e.count("tailpost.outbox"))

	// A session reports what it has read when it ends, at the latest.
	var read int
	e.until("the statistics have the chunks", func() bool {
		read = value[int](e, `SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'lines'`)
		return read >= 4*rows
	})
	e.Less(read, 8*rows)
}

func TestBackfillNamesWhatItsRoleLacks(t *testing.T) {
	e := newEnv(t).withRowsToBackfill(3)
	operator := e.grant("../deploy").operator
	role := operator.db.Config().ConnConfig.User
	e.exec(`ALTER TABLE orders ENABLE ROW LEVEL SECURITY`)
	for _, step := range []struct{ refusal, fix string }{
		{"grant it SELECT", `GRANT SELECT ON orders TO ` + role},
		{"BYPASSRLS", `ALTER ROLE ` + role + ` BYPASSRLS`},
		{"grant it UPDATE", `GRANT UPDATE (status) ON orders TO ` + role},
		{"a producer", `GRANT INSERT ON tailpost.outbox TO ` + role},
	} {
		operator.wantRefusal(step.refusal, backfillOrders()...)
		e.exec(step.fix)
	}
	operator.tailpost(backfillOrders()...)
	e.wantOneEventForEachOrder()
}
