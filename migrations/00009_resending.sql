-- What a source must know to send a group's events again: where the group began, and what has been cleaned up.

-- +goose Up
-- +goose StatementBegin

-- Where in the log each group began. It is never given the events up to `after`, since it may have had later ones.
CREATE TABLE tailpost.beginnings (
    stream      text COLLATE "C",
    group_name  text COLLATE "C",
    -- The stream's floor at that time. It is certainly before the group's first event, even if Redis misled the relay.
    floor_batch bigint NOT NULL,
    floor_id    bigint NOT NULL,
    floor_token uuid NOT NULL,
    after_batch bigint NOT NULL,
    after_id    bigint NOT NULL,
    -- The group is older than this table, so it is not known which of the earlier events it got.
    assumed     boolean NOT NULL DEFAULT false,
    -- Where Redis could not tell exactly, the group may have missed events beyond `after`, but none beyond this.
    doubt_batch bigint NOT NULL DEFAULT 0,
    doubt_id    bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (stream, group_name)
);

-- Every group has finished with the events up to the floor, and may have forgotten their ids.
INSERT INTO tailpost.beginnings
SELECT known.stream, known.name, lowest.floor_batch, lowest.floor_id, lowest.floor_token, floors.batch, floors.id, true
FROM (SELECT DISTINCT stream, unnest(groups) AS name FROM tailpost.lanes) known
JOIN (SELECT DISTINCT ON (stream) * FROM tailpost.lanes ORDER BY stream, floor_batch, floor_id) lowest USING (stream)
JOIN tailpost.floors USING (stream);

-- The position of each stream's last event that clean-up has deleted. The outbox has all the later ones.
CREATE TABLE tailpost.cleaned (
    stream text COLLATE "C" PRIMARY KEY,
    batch  bigint NOT NULL,
    id     bigint NOT NULL,
    token  uuid NOT NULL
) WITH (fillfactor = 50);

-- Roles that exist go on working. Whoever may read or change the lanes may do the same to these tables.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT acl.privilege_type AS privilege,
               CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS role
        FROM pg_class lanes, aclexplode(coalesce(lanes.relacl, acldefault('r', lanes.relowner))) acl
        WHERE lanes.oid = 'tailpost.lanes'::regclass AND acl.privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    LOOP
        EXECUTE format('GRANT %s ON tailpost.beginnings, tailpost.cleaned TO %s', granted.privilege, granted.role);
    END LOOP;
END $$;

-- Takes one bounded step of clean-up, and says whether there may be more to do.
CREATE OR REPLACE FUNCTION tailpost.clean(retention interval) RETURNS boolean LANGUAGE plpgsql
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
    ), noted AS (
        INSERT INTO tailpost.cleaned AS stored
        SELECT newest.stream, newest.last[1], newest.last[2],
               (SELECT l.token FROM tailpost.log l WHERE l.batch = newest.last[1])
        FROM (SELECT stream, max(ARRAY[batch, id]) AS last FROM event WHERE spent AND id IS NOT NULL GROUP BY stream) newest
        ON CONFLICT (stream) DO UPDATE SET batch = excluded.batch, id = excluded.id, token = excluded.token
        WHERE (stored.batch, stored.id) < (excluded.batch, excluded.id)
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


-- --------------------------------------------------------------------------------------------------------------
-- Idle databases.

-- Says whether a relay has work that it did not have at a snapshot. It looks only at the transactions that have
-- ended since, and so costs the same however busy the server's other databases are.
CREATE FUNCTION tailpost.glance(idle_at text, OUT has_events boolean, OUT snapshot text)
LANGUAGE plpgsql STABLE SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    seen CONSTANT pg_snapshot := idle_at::pg_snapshot;
    present CONSTANT pg_snapshot := pg_current_snapshot();
    were_open CONSTANT xid8[] := ARRAY(SELECT pg_snapshot_xip(seen));
BEGIN
    snapshot := present::text;
    -- Transaction ids go back after a restore.
    has_events := pg_snapshot_xmax(present) < pg_snapshot_xmax(seen)
        OR EXISTS (SELECT FROM tailpost.outbox WHERE txid >= pg_snapshot_xmax(seen) AND txid < pg_snapshot_xmax(present))
        OR EXISTS (SELECT FROM tailpost.outbox WHERE txid = ANY (were_open))
        OR EXISTS (SELECT FROM tailpost.delayed WHERE deliver_at <= statement_timestamp());
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 9;
