-- +goose Up
-- +goose StatementBegin
-- --------------------------------------------------------------------------------------------------------------
-- What became of an event. A producer may not read the tables that tell, so these functions do. They show no key
-- and no payload.

-- When the stream last stopped dropping entries. An earlier event that has been trimmed may never have been read.
ALTER TABLE tailpost.settings ADD dropped_until timestamptz;

CREATE FUNCTION tailpost.note_end_of_dropping() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- The seconds allow for a relay that has yet to see the change.
    NEW.dropped_until := clock_timestamp() + interval '5 s';
    RETURN NEW;
END $$;

CREATE TRIGGER end_of_dropping BEFORE UPDATE OF on_full ON tailpost.settings
FOR EACH ROW WHEN (OLD.on_full = 'trim' AND NEW.on_full IS DISTINCT FROM 'trim')
EXECUTE FUNCTION tailpost.note_end_of_dropping();

-- The latest start that a group had before its start was moved back. That does not bring back what it had skipped.
ALTER TABLE tailpost.group_controls ADD former_start timestamptz;

CREATE FUNCTION tailpost.note_former_start() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.former_start := greatest(OLD.former_start, OLD.start_at);
    RETURN NEW;
END $$;

CREATE TRIGGER former_start BEFORE UPDATE OF start_at ON tailpost.group_controls
FOR EACH ROW WHEN (NEW.start_at < OLD.start_at)
EXECUTE FUNCTION tailpost.note_former_start();

-- The number that, modulo any count of shards, is an event's shard. Go's wire.Route makes the same: it is the CRC-32
-- of the key or, if that is empty, of the id. Postgres has no function for that before version 18.
CREATE FUNCTION tailpost.route(key bytea, event_id bytea) RETURNS bigint LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    bytes CONSTANT bytea := coalesce(nullif(key, ''), event_id);
    all_ones CONSTANT bigint := 4294967295;
    -- What each value of four bits leaves when it is divided by the polynomial.
    remainders CONSTANT bigint[] := '[0:15]={
        0, 498536548, 997073096, 651767980, 1994146192, 1802195444, 1303535960, 1342533948,
        3988292384, 4027552580, 3604390888, 3412177804, 2607071920, 2262029012, 2685067896, 3183342108}';
    crc bigint := all_ones;
BEGIN
    FOR i IN 0 .. length(bytes) - 1 LOOP
        crc := crc # get_byte(bytes, i);
        crc := (crc >> 4) # remainders[crc & 15];
        crc := (crc >> 4) # remainders[crc & 15];
    END LOOP;
    RETURN crc # all_ones;
END $$;

-- Fails unless the session's role may read event ids, as a producer may. It is for functions that run as their owner.
CREATE FUNCTION tailpost.check_reader() RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    caller CONSTANT name := coalesce(nullif(current_setting('role'), 'none'), session_user);
BEGIN
    IF NOT has_column_privilege(caller, 'tailpost.outbox', 'event_id', 'SELECT') THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            'tailpost: role %I may not ask about events: GRANT SELECT (event_id) ON tailpost.outbox to it', caller);
    END IF;
END $$;

-- Says where each of the events is that the database has. A delayed one has the id 0, and batch is 0 until it has
-- been sequenced. Times beyond those that JSON can hold show as the last that it can. key_hash is Go's group.KeyHash.
--
-- The log has no index on ids, so the search starts at the time when the row was written: a batch is younger than its
-- rows. The minute before that allows for a clock that was set back. It is searched only for an event that should be
-- in the log by now, because a busy minute has many batches.
CREATE FUNCTION tailpost.locate_events(event_ids text[])
RETURNS TABLE (given_id text, stream text, key_hash bytea, route bigint, only_group bytea, at timestamptz,
    sequenced_at timestamptz, batch bigint, id bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    run record;
BEGIN
    PERFORM tailpost.check_reader();
    SELECT tailpost.ended(l.ended_below, l.still_open) AS ended, l.copied_to INTO run
    FROM tailpost.log l ORDER BY l.batch DESC LIMIT 1;

    RETURN QUERY
    SELECT given, event.stream::text,
           substr(sha256(tailpost.utf8(event.key)), 1, 12),
           tailpost.route(tailpost.utf8(event.key), tailpost.utf8(given)),
           coalesce(tailpost.utf8(event.headers->>'tailpost_only_group'), ''),
           greatest(least(event.at, '9999-12-31 00:00+00'), '0001-01-02 00:00+00'),
           event.sequenced_at, coalesce(event.batch, 0), event.id
    FROM unnest(event_ids) given, tailpost.spellings(given) spelling, LATERAL (
        SELECT o.stream, o.key, o.headers, o.created_at AS at, logged.created_at AS sequenced_at, logged.batch, o.id
        FROM tailpost.outbox o
        LEFT JOIN LATERAL (
            (SELECT l.batch, l.created_at FROM tailpost.log l
             WHERE l.created_at >= least(o.created_at, now()) AND l.ids @> o.id
             ORDER BY l.created_at LIMIT 1)
            UNION ALL
            (SELECT l.batch, l.created_at FROM tailpost.log l
             WHERE (run.ended @> o.txid::text::bigint OR o.id <= run.copied_to)
               AND l.created_at < least(o.created_at, now())
               AND l.created_at > least(o.created_at, now()) - interval '1 min' AND l.ids @> o.id
             ORDER BY l.created_at DESC LIMIT 1)
            LIMIT 1) logged ON true
        WHERE o.event_id = spelling
        UNION ALL
        SELECT d.stream, d.key, d.headers, d.deliver_at, NULL, NULL, 0 FROM tailpost.delayed d WHERE d.event_id = spelling
        LIMIT 1) event;
END $$;

-- Returns the catalog of the named streams or, given NULL, of all that have a lane. See fate/source.go for its form.
CREATE FUNCTION tailpost.describe_streams(names text[]) RETURNS json
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM tailpost.check_reader();
    IF names IS NULL THEN
        names := ARRAY(SELECT DISTINCT stream FROM tailpost.lanes);
    END IF;
    RETURN (
        SELECT json_build_object(
            'id', source,
            'namespace', namespace,
            'relay_works', expires_at BETWEEN clock_timestamp() AND clock_timestamp() + interval '6 s',
            'checkpoint', json_build_object('batch', checkpoint_batch, 'id', checkpoint_id),
            'streams', ARRAY(
                SELECT json_build_object(
                    'name', wanted,
                    'settings', (
                        SELECT row_to_json(s) FROM (
                            SELECT on_full, dropped_until, mode, earlier_modes, earlier_ids
                            FROM tailpost.settings WHERE stream = wanted) s),
                    'cleaned', (
                        SELECT json_build_object('batch', batch, 'id', id) FROM tailpost.cleaned WHERE stream = wanted),
                    'lanes', ARRAY(
                        SELECT json_build_object(
                            'shard', shard, 'shards', shards, 'replays', replays, 'behind', behind,
                            'floor', json_build_object('batch', floor_batch, 'id', floor_id),
                            'head', json_build_object('batch', head_batch, 'id', head_id),
                            'groups', groups, 'hold', json_build_object('kind', hold, 'cause', cause))
                        FROM tailpost.lanes WHERE stream = wanted ORDER BY shard),
                    'declared', ARRAY(SELECT name FROM tailpost.declared_groups WHERE stream = wanted),
                    'with_database', ARRAY(
                        SELECT group_name FROM tailpost.places WHERE stream = wanted AND database <> ''),
                    'controls', (
                        SELECT json_object_agg(group_name, json_build_object(
                            'revision', revision, 'paused', paused,
                            'start_micros', (extract(epoch FROM start_at) * 1e6)::bigint,
                            'former_start_micros', (extract(epoch FROM former_start) * 1e6)::bigint))
                        FROM tailpost.group_controls WHERE stream = wanted),
                    'beginnings', (
                        SELECT json_object_agg(group_name, json_build_object(
                            'after', json_build_object('batch', after_batch, 'id', after_id), 'assumed', assumed,
                            'doubt', json_build_object('batch', doubt_batch, 'id', doubt_id)))
                        FROM tailpost.beginnings WHERE stream = wanted))
                FROM unnest(names) wanted))
        FROM tailpost.relay);
END $$;

-- Returns a position that none of a stream's events is beyond, of those that had committed in a snapshot. The position
-- is NULL while any of them has yet to be sequenced. Without a snapshot, it takes one and returns that too.
-- Without a stream it is about all events, and delayed ones that are due count as not sequenced.
CREATE FUNCTION tailpost.end_of_stream(name text, INOUT snapshot text, OUT batch bigint, OUT id bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    seen CONSTANT pg_snapshot := coalesce(snapshot::pg_snapshot, pg_current_snapshot());
    run record;
    unsequenced int8multirange;
BEGIN
    PERFORM tailpost.check_reader();
    snapshot := seen::text;
    SELECT l.ended_below, l.still_open, l.copied_to, l.todo IS NOT NULL OR l.xmin <> l.writer::xid AS is_under_way
    INTO run FROM tailpost.log l ORDER BY l.batch DESC LIMIT 1;
    unsequenced := int8multirange(int8range(0, pg_snapshot_xmax(seen)::text::bigint))
        - tailpost.ended(run.ended_below, run.still_open);

    IF run.is_under_way AND EXISTS (SELECT FROM tailpost.outbox) THEN
        RETURN;
    END IF;
    PERFORM FROM unnest(unsequenced) r, LATERAL (
        SELECT FROM tailpost.outbox o
        WHERE o.txid >= lower(r)::text::xid8 AND o.txid < upper(r)::text::xid8 AND o.stream = coalesce(name, o.stream)
          AND pg_visible_in_snapshot(o.txid, seen) AND (o.id > run.copied_to OR o.xmin = o.txid::xid)
        LIMIT 1) event
    LIMIT 1;
    IF FOUND OR (name IS NULL AND EXISTS (SELECT FROM tailpost.delayed WHERE deliver_at <= now())) THEN
        RETURN;
    END IF;

    SELECT r.checkpoint_batch, r.checkpoint_id INTO batch, id FROM tailpost.relay r;
    SELECT newest.batch, newest.id INTO batch, id FROM (
        (SELECT l.batch, upper(l.ids) - 1 AS id FROM tailpost.log l
         WHERE l.batch >= end_of_stream.batch AND l.events > 0 AND (name IS NULL OR name = ANY (l.streams))
         ORDER BY l.batch DESC LIMIT 1)
        UNION ALL
        SELECT end_of_stream.batch, end_of_stream.id
        LIMIT 1) newest;
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- Where functions are closed by default, whoever was granted the old ones gets the new ones too.
DO $$
DECLARE
    role text;
BEGIN
    FOR role IN
        SELECT acl.grantee::regrole::text
        FROM pg_proc, aclexplode(proacl) acl
        WHERE oid = 'tailpost.schema_version()'::regprocedure AND acl.grantee <> 0 AND acl.grantee <> proowner
    LOOP
        EXECUTE format('GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA tailpost TO %s', role);
    END LOOP;
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 13;
