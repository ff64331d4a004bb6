-- The batch log: one durable total order, (batch, id), over every committed event.
--
-- The functions pin their own plans, because the pool belongs to the caller and a pooler keeps
-- no connection settings. Left alone, the planner sizes them for the whole table.
--
-- Advisory locks have the class 1952541036, "tail" in ASCII. 0 is for migrations, 1 for
-- sequencing, 2 for clean-up and 3 for Pub/Sub.

-- +goose Up
CREATE TABLE tailpost.log (
    batch      bigint PRIMARY KEY,
    -- Tells this batch from another of the same number, written after Postgres went back.
    token      uuid NOT NULL DEFAULT tailpost.uuidv7(),
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Differs from xmin once the row has been copied to a server with other transaction ids.
    writer     xid8 NOT NULL DEFAULT pg_current_xact_id(),
    -- On the last batch of a run: the transactions that had ended are all those below ended_below,
    -- but for still_open, given as distances from it.
    ended_below bigint,
    -- Events up to this id were copied here, so their txid means nothing.
    copied_to  bigint NOT NULL DEFAULT 0,
    bytes      bigint NOT NULL DEFAULT 0,
    events     int NOT NULL DEFAULT 0,
    still_open int[],
    ids        int8multirange NOT NULL DEFAULT '{}',
    streams    text[] COLLATE "C" NOT NULL DEFAULT '{}',
    counts     int[] NOT NULL DEFAULT '{}'
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX log_created_at ON tailpost.log (created_at);
-- Compressing the names of thousands of streams would take longer than sequencing their events.
ALTER TABLE tailpost.log ALTER streams SET STORAGE EXTERNAL;
INSERT INTO tailpost.log (batch, ended_below, still_open) VALUES (0, 0, '{}');

-- The position up to which relays have taken Pub/Sub messages upon themselves. Its one row is
-- replaced under a higher key, because a row updated this often gets slow under an old snapshot.
CREATE TABLE tailpost.published (batch bigint, id bigint, PRIMARY KEY (batch, id));
INSERT INTO tailpost.published VALUES (0, 0);

-- What Redis has been told must survive a crash of Postgres, whatever the pool's default.
CREATE FUNCTION tailpost.commit_durably() RETURNS text LANGUAGE sql VOLATILE
RETURN CASE WHEN current_setting('synchronous_commit') <> 'remote_apply' THEN set_config('synchronous_commit', 'on', true) END;

-- What an event weighs in the relay's memory.
CREATE FUNCTION tailpost.weight(key text, type text, event_id text, headers jsonb, payload bytea)
RETURNS int LANGUAGE sql STABLE
RETURN 128 + octet_length(key) + octet_length(type) + octet_length(event_id) + octet_length(payload)
    + coalesce(octet_length(headers::text), 0);

-- +goose StatementBegin
CREATE FUNCTION tailpost.ended(ended_below bigint, still_open int[]) RETURNS int8multirange
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF still_open = '{}' THEN
        RETURN int8multirange(int8range(0, ended_below));
    END IF;
    RETURN int8multirange(int8range(0, ended_below))
        - (SELECT range_agg(int8range(ended_below - d, ended_below - d + 1)) FROM unnest(still_open) d);
END $$;

-- The ids that are in no batch. A log row outlives its events, so a row with such an id was
-- never sequenced. Two levels, because range_agg holds its whole input in memory.
CREATE FUNCTION tailpost.unlogged() RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT int8multirange(int8range(0, 9223372036854775807)) - coalesce(range_agg(r), '{}')
    FROM (SELECT range_agg(r) AS ids FROM tailpost.log, unnest(ids) r GROUP BY batch / 10000) part, unnest(part.ids) r
$$;

-- Appends the events of every transaction that has ended since the last run, in id order, and
-- returns the snapshot that it went by. Call it in a READ COMMITTED transaction of its own.
CREATE FUNCTION tailpost.sequence() RETURNS text LANGUAGE plpgsql
SET jit = off SET enable_hashagg = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off SET max_parallel_workers_per_gather = 0
SET plan_cache_mode = force_generic_plan SET work_mem = '64MB' AS $$
DECLARE
    head record;
    seen pg_snapshot;
    copied bigint;
    below bigint;
    unfinished int[];
    now_ended int8multirange;
    by_txid int8multirange := '{}';
    by_id int8multirange := '{}';
    txid_index CONSTANT oid := 'tailpost.outbox_txid'::regclass;
    pages bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(1952541036, 1);
    SELECT batch, ended_below, still_open, copied_to, xmin <> writer::xid AS restored
    INTO STRICT head FROM tailpost.log ORDER BY batch DESC LIMIT 1;

    IF head.restored THEN
        -- A row that is visible although its transaction has not ended came from elsewhere.
        SELECT pg_current_snapshot(), greatest(head.copied_to, max(id)) INTO seen, copied
        FROM tailpost.outbox WHERE NOT pg_visible_in_snapshot(txid, (SELECT pg_current_snapshot()));
        by_id := tailpost.unlogged();
        -- Logical replication leaves sequences behind.
        PERFORM setval('tailpost.outbox_id_seq', used)
        FROM greatest((SELECT max(lower(r)) - 1 FROM unnest(by_id) r), (SELECT max(id) FROM tailpost.outbox)) used
        WHERE used > coalesce(pg_sequence_last_value('tailpost.outbox_id_seq'), 0);
    ELSE
        seen := pg_current_snapshot();
        copied := head.copied_to;
    END IF;

    below := pg_snapshot_xmax(seen)::text::bigint;
    unfinished := ARRAY(SELECT below - x::text::bigint FROM pg_snapshot_xip(seen) x);
    now_ended := tailpost.ended(below, unfinished);
    IF NOT head.restored THEN
        by_txid := now_ended - tailpost.ended(head.ended_below, head.still_open);
    END IF;

    PERFORM tailpost.commit_durably();
    pages := pg_stat_get_xact_blocks_fetched(txid_index);
    INSERT INTO tailpost.log (batch, ended_below, still_open, copied_to, bytes, events, ids, streams, counts)
    SELECT head.batch + row_number() OVER run,
           CASE WHEN lead(b.slice) OVER run IS NULL THEN below END,
           CASE WHEN lead(b.slice) OVER run IS NULL THEN unfinished END,
           copied, b.bytes, b.events, b.ids, b.streams, b.counts
    FROM (
        -- The common case, one stream and no gap, skips the costly aggregates.
        SELECT g.slice, g.bytes, g.events, tally.streams, tally.counts,
               CASE WHEN g.high - g.low + 1 = g.events THEN int8multirange(int8range(g.low, g.high + 1))
                    ELSE (SELECT range_agg(int8range(i, i + 1)) FROM unnest(g.ids) i) END AS ids
        FROM (
            SELECT id >> 11 AS slice, min(id) AS low, max(id) AS high, count(*)::int AS events, sum(weight) AS bytes,
                   array_agg(id) AS ids, array_agg(stream) AS names
            FROM (
                SELECT o.id, o.stream, tailpost.weight(o.key, o.type, o.event_id, o.headers, o.payload) AS weight
                FROM (SELECT lower(r)::text::xid8 AS low, upper(r)::text::xid8 AS high FROM unnest(by_txid) r OFFSET 0) r,
                     LATERAL (SELECT *, xmin FROM tailpost.outbox WHERE txid >= r.low AND txid < r.high OFFSET 0) o
                -- A transaction that was open during the copy may have an id among the copied ones.
                -- Unlike them, its row is no older than its txid, so the log is rarely searched.
                WHERE o.id > copied OR age(o.xmin) <= age(o.txid::xid) AND (SELECT tailpost.unlogged()) @> o.id
                UNION ALL
                SELECT o.id, o.stream, tailpost.weight(o.key, o.type, o.event_id, o.headers, o.payload)
                FROM unnest(by_id) r,
                     LATERAL (SELECT * FROM tailpost.outbox WHERE id >= lower(r) AND id < upper(r) OFFSET 0) o
                WHERE o.id <= copied OR pg_visible_in_snapshot(o.txid, seen)
            ) fresh
            GROUP BY 1
        ) g, LATERAL (
            SELECT g.names[1:1] AS streams, ARRAY[g.events] AS counts WHERE g.names[1] = ALL (g.names)
            UNION ALL
            SELECT array_agg(name), array_agg(n) FROM (SELECT name, count(*)::int AS n FROM unnest(g.names) name GROUP BY 1) t
            LIMIT 1
        ) tally
    ) b
    WINDOW run AS (ORDER BY b.slice);

    -- A run without events writes nothing, unless it waded through a large rollback that every
    -- later run would have to cross again.
    IF NOT FOUND AND (head.restored OR pg_stat_get_xact_blocks_fetched(txid_index) - pages > 64) THEN
        INSERT INTO tailpost.log (batch, ended_below, still_open, copied_to)
        VALUES (head.batch + 1, below, unfinished, copied);
    END IF;
    RETURN seen::text;
END $$;

CREATE FUNCTION tailpost.check_anchor(anchor bigint, anchor_token uuid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM tailpost.log WHERE batch = anchor AND token = anchor_token) THEN
        RAISE 'tailpost: batch % is no longer in the log: Postgres went back, or another relay moved on', anchor;
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION tailpost.claim_publishing(to_batch bigint, to_id bigint, to_token uuid, OUT after_batch bigint, OUT after_id bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1952541036, 3), tailpost.check_anchor(to_batch, to_token), tailpost.commit_durably();
    SELECT batch, id INTO after_batch, after_id FROM tailpost.published ORDER BY batch DESC, id DESC LIMIT 1;
    IF (to_batch, to_id) > (after_batch, after_id) THEN
        INSERT INTO tailpost.published VALUES (to_batch, to_id);
        DELETE FROM tailpost.published WHERE (batch, id) = (after_batch, after_id);
    END IF;
END $$;

-- Returns the events after one position and up to another, within the limits but at least one.
-- A row without a stream opens each batch, and gives the position at which its events end.
CREATE FUNCTION tailpost.read_log(anchor bigint, anchor_token uuid, after_batch bigint, after_id bigint,
    through_batch bigint, through_id bigint, only_streams text[], max_bytes bigint, max_events bigint)
RETURNS TABLE (batch bigint, token uuid, id bigint, stream text, event_id text, type text, key text,
    created_at timestamptz, payload bytea, headers text)
LANGUAGE plpgsql STABLE
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET work_mem = '32MB' AS $$
DECLARE
    whole CONSTANT bigint := 9223372036854775807;
    b record;
    wanted int8multirange;
    started boolean := false;
BEGIN
    PERFORM tailpost.check_anchor(anchor, anchor_token);
    FOR b IN SELECT l.batch, l.token, l.ids, l.bytes, l.events, only_streams IS NULL OR l.streams && only_streams AS relevant
             FROM tailpost.log l WHERE l.batch >= after_batch + (after_id = whole)::int AND l.batch <= through_batch
             ORDER BY l.batch LIMIT 10000 LOOP
        EXIT WHEN started AND b.relevant AND (b.bytes > max_bytes OR b.events > max_events);
        batch := b.batch;
        token := b.token;
        id := CASE WHEN b.batch = through_batch THEN through_id ELSE whole END;
        CONTINUE WHEN NOT b.relevant;

        wanted := b.ids * int8multirange(int8range(CASE WHEN b.batch = after_batch THEN after_id + 1 END, least(id, whole - 1) + 1));
        IF b.bytes > max_bytes OR b.events > max_events THEN
            id := coalesce((
                SELECT e.id FROM (
                    SELECT o.id, row_number() OVER run AS events,
                           sum(tailpost.weight(o.key, o.type, o.event_id, o.headers, o.payload)) OVER run AS bytes
                    FROM tailpost.outbox o
                    WHERE o.id >= lower(wanted) AND o.id < upper(wanted) AND wanted @> o.id
                      AND (only_streams IS NULL OR o.stream = ANY (only_streams))
                    WINDOW run AS (ORDER BY o.id ROWS UNBOUNDED PRECEDING)
                ) e WHERE e.bytes >= max_bytes OR e.events >= max_events LIMIT 1), id);
            wanted := wanted * int8multirange(int8range(NULL, least(id, whole - 1) + 1));
        END IF;

        RETURN NEXT;
        -- Ranges unnest in order and the index yields each in order, which spares sorting the payloads.
        RETURN QUERY
        SELECT NULL::bigint, NULL::uuid, o.id, o.stream, o.event_id, o.type, o.key, o.created_at, o.payload,
               nullif(o.headers, '{}')::text
        FROM unnest(wanted) r, LATERAL (
            SELECT * FROM tailpost.outbox e WHERE e.id >= lower(r) AND e.id < upper(r)
              AND (only_streams IS NULL OR e.stream = ANY (only_streams)) ORDER BY e.id) o;
        IF id <> whole THEN
            RETURN;
        END IF;
        started := true;
        max_bytes := max_bytes - b.bytes;
        max_events := max_events - b.events;
    END LOOP;
    -- Say how far the scan got, in case it ended on batches of other streams.
    IF batch IS NOT NULL THEN
        RETURN NEXT;
    END IF;
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 2;
