-- The catalog: stream settings, what the relay has done, and the clean-up that follows from it.

-- +goose Up
CREATE TABLE tailpost.relay (
    one              boolean PRIMARY KEY DEFAULT true CHECK (one),
    -- This database's identity in Redis.
    source           text NOT NULL DEFAULT right(gen_random_uuid()::text, 12),
    -- The lease picks which relay works. No promise rests on it.
    holder           uuid,
    holder_name      text NOT NULL DEFAULT '',
    expires_at       timestamptz NOT NULL DEFAULT '-infinity',
    -- Replaced by every write to the lanes or the checkpoint. A relay that finds it changed
    -- knows that its picture of them is stale.
    revision         uuid NOT NULL DEFAULT gen_random_uuid(),
    -- Every lane that is not behind has had its events up to here appended.
    checkpoint_batch bigint NOT NULL,
    checkpoint_id    bigint NOT NULL,
    checkpoint_token uuid NOT NULL,
    -- Clean-up has visited every batch up to this one.
    swept            bigint NOT NULL DEFAULT -1
);
INSERT INTO tailpost.relay (checkpoint_batch, checkpoint_id, checkpoint_token)
SELECT batch, 9223372036854775807, token FROM tailpost.log WHERE batch = 0;

-- NULL means the default.
CREATE TABLE tailpost.settings (
    stream  text COLLATE "C" PRIMARY KEY,
    max_len bigint,
    keep    interval,
    on_full text,
    shards  int,
    mode    text
);

-- A lane is one Redis key that a stream's events go to. A stream with no key, because it is
-- between two shard counts or only publishes, has one lane with shards = 0.
CREATE TABLE tailpost.lanes (
    stream      text COLLATE "C",
    shard       int,
    shards      int NOT NULL,
    replays     int NOT NULL,
    -- Events up to the floor have been trimmed, and are never sent again.
    floor_batch bigint NOT NULL,
    floor_id    bigint NOT NULL,
    floor_token uuid NOT NULL,
    -- The furthest position ever appended.
    head_batch  bigint NOT NULL,
    head_id     bigint NOT NULL,
    head_token  uuid NOT NULL,
    behind      boolean NOT NULL,
    groups      text[] NOT NULL,
    hold        text NOT NULL,
    cause       text NOT NULL,
    PRIMARY KEY (stream, shard)
) WITH (fillfactor = 50);

-- Groups declared for a stream that has no lane yet.
CREATE TABLE tailpost.declared_groups (stream text COLLATE "C", name text, PRIMARY KEY (stream, name));

-- Expired events that were above their stream's floor when clean-up passed. Listing them
-- here spares it a second look until the floor has risen.
CREATE TABLE tailpost.leftovers (
    stream text COLLATE "C",
    batch  bigint,
    ids    int8multirange NOT NULL,
    PRIMARY KEY (stream, batch)
);
CREATE INDEX leftovers_batch ON tailpost.leftovers (batch);

-- A lane with nothing above its floor does not hold back its stream's other shards.
CREATE VIEW tailpost.floors AS
SELECT DISTINCT ON (stream) stream,
       CASE WHEN idle THEN checkpoint_batch ELSE floor_batch END AS batch,
       CASE WHEN idle THEN checkpoint_id ELSE floor_id END AS id
FROM (SELECT *, NOT behind AND (floor_batch, floor_id) >= (head_batch, head_id) AS idle FROM tailpost.lanes) lane, tailpost.relay
ORDER BY 1, 2, 3;

-- +goose StatementBegin
CREATE FUNCTION tailpost.set_stream(name text, max_len bigint DEFAULT NULL, keep interval DEFAULT NULL,
    on_full text DEFAULT NULL, shards int DEFAULT NULL, mode text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tailpost.check_stream(name), CASE
        WHEN max_len NOT BETWEEN 1 AND 1e12 THEN tailpost.refuse(format('max_len is %s', max_len), 'Use 1 to 10^12.')
        WHEN keep NOT BETWEEN '0' AND '10 years' THEN tailpost.refuse(format('keep is %s', keep), 'Use 0 to 10 years.')
        WHEN on_full NOT IN ('hold', 'trim') THEN tailpost.refuse(format('on_full is %L', on_full), 'Use hold or trim.')
        WHEN shards NOT BETWEEN 1 AND 256 THEN tailpost.refuse(format('shards is %s', shards), 'Use 1 to 256.')
        WHEN mode NOT IN ('stream', 'pubsub', 'both') THEN tailpost.refuse(format('mode is %L', mode), 'Use stream, pubsub or both.')
    END;
    INSERT INTO tailpost.settings AS s VALUES (name, max_len, keep, on_full, shards, mode)
    ON CONFLICT (stream) DO UPDATE SET
        max_len = coalesce(excluded.max_len, s.max_len),
        keep    = coalesce(excluded.keep, s.keep),
        on_full = coalesce(excluded.on_full, s.on_full),
        shards  = coalesce(excluded.shards, s.shards),
        mode    = coalesce(excluded.mode, s.mode);
END $$;

-- Records a relay's progress, unless the catalog has changed under it. One statement, so that
-- a relay that freezes holds no lock.
CREATE FUNCTION tailpost.save(known_revision uuid, at_batch bigint, at_id bigint, at_token uuid, changed json)
RETURNS uuid LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    next_revision uuid;
BEGIN
    UPDATE tailpost.relay
    SET revision = gen_random_uuid(), checkpoint_batch = at_batch, checkpoint_id = at_id, checkpoint_token = at_token
    WHERE revision = known_revision AND tailpost.check_anchor(at_batch, at_token)
    RETURNING revision INTO next_revision;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    PERFORM tailpost.commit_durably();

    WITH lane AS (
        SELECT * FROM json_populate_recordset(NULL::tailpost.lanes, changed)
    ), outgrown AS (
        DELETE FROM tailpost.lanes l USING lane
        WHERE lane.shard = 0 AND l.stream = lane.stream AND l.shard >= greatest(lane.shards, 1)
    ), adopted AS (
        DELETE FROM tailpost.declared_groups d USING lane WHERE d.stream = lane.stream
    )
    INSERT INTO tailpost.lanes SELECT * FROM lane
    ON CONFLICT (stream, shard) DO UPDATE
    SET (shards, replays, floor_batch, floor_id, floor_token, head_batch, head_id, head_token, behind, groups, hold, cause)
      = (excluded.shards, excluded.replays, excluded.floor_batch, excluded.floor_id, excluded.floor_token, excluded.head_batch,
         excluded.head_id, excluded.head_token, excluded.behind, excluded.groups, excluded.hold, excluded.cause);
    RETURN next_revision;
END $$;

-- Takes one bounded step of clean-up, and says whether there may be more to do.
CREATE FUNCTION tailpost.clean(retention interval) RETURNS boolean LANGUAGE plpgsql
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    max_events CONSTANT int := 10000;
    max_bytes CONSTANT int := 33554432;
    progress tailpost.relay;
    due record;
    due_batches bigint[] := '{}';
    due_ids int8multirange[] := '{}';
    events bigint := 0;
    bytes bigint := 0;
    last_swept bigint;
BEGIN
    IF NOT pg_try_advisory_xact_lock(1952541036, 2) THEN
        RETURN false;
    END IF;
    SELECT * INTO progress FROM tailpost.relay;

    -- Leftovers whose floor has risen. Whatever part is still above it is listed again below.
    IF EXISTS (SELECT FROM tailpost.leftovers) THEN
        FOR due IN SELECT x.*, (SELECT l.bytes / l.events FROM tailpost.log l WHERE l.batch = x.batch) AS mean
                   FROM tailpost.floors f, LATERAL (
                       SELECT * FROM tailpost.leftovers x WHERE x.stream = f.stream AND x.batch <= f.batch
                         AND (x.batch < f.batch OR lower(x.ids) <= f.id) ORDER BY x.batch) x LOOP
            DELETE FROM tailpost.leftovers WHERE stream = due.stream AND batch = due.batch;
            due_batches := due_batches || due.batch;
            due_ids := due_ids || due.ids;
            SELECT events + sum(upper(r) - lower(r)), bytes + sum(upper(r) - lower(r)) * due.mean
            INTO events, bytes FROM unnest(due.ids) r;
            EXIT WHEN events >= max_events OR bytes >= max_bytes;
        END LOOP;
    END IF;

    FOR due IN SELECT l.batch, l.ids, l.events, l.bytes, l.created_at FROM tailpost.log l
               WHERE l.batch > progress.swept AND (l.batch, 9223372036854775807) <= (progress.checkpoint_batch, progress.checkpoint_id)
               ORDER BY l.batch LIMIT max_events LOOP
        EXIT WHEN events >= max_events OR bytes >= max_bytes OR due.created_at > now() - retention;
        due_batches := due_batches || due.batch;
        due_ids := due_ids || due.ids;
        events := events + due.events;
        bytes := bytes + due.bytes;
        last_swept := due.batch;
    END LOOP;
    IF due_batches = '{}' THEN
        RETURN false;
    END IF;

    WITH event AS MATERIALIZED (
        SELECT o.place, o.id, o.stream, d.batch, coalesce((d.batch, o.id) <= (f.batch, f.id), false) AS spent
        FROM unnest(due_batches, due_ids) d (batch, ids) CROSS JOIN unnest(d.ids) r
        CROSS JOIN LATERAL (SELECT ctid AS place, id, stream FROM tailpost.outbox WHERE id >= lower(r) AND id < upper(r) OFFSET 0) o
        -- A full join can only be hashed or merged: never a scan of the floors for each event.
        FULL JOIN tailpost.floors f ON f.stream = o.stream
    ), gone AS (
        DELETE FROM tailpost.outbox WHERE ctid = ANY (ARRAY(SELECT place FROM event WHERE spent))
    )
    INSERT INTO tailpost.leftovers
    SELECT stream, batch, range_agg(int8range(id, id + 1)) FROM event WHERE NOT spent AND id IS NOT NULL GROUP BY stream, batch;

    -- The checkpoint's batch anchors the relay's reads, so it goes one step after it was swept.
    DELETE FROM tailpost.log l
    WHERE l.batch = ANY (due_batches || progress.swept) AND l.batch < progress.checkpoint_batch
      AND NOT EXISTS (SELECT FROM tailpost.leftovers x WHERE x.batch = l.batch);
    UPDATE tailpost.relay SET swept = last_swept WHERE last_swept IS NOT NULL;
    RETURN true;
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 3;
