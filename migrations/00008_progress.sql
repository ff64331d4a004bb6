-- Lets a consumer notice that its database has gone back in time. The ticket guards what the consumer has in memory,
-- and the checkpoint guards what it has acknowledged in Redis. Nothing here locks the outbox.

-- +goose Up
-- +goose StatementBegin

-- --------------------------------------------------------------------------------------------------------------
-- The ticket.

CREATE UNLOGGED TABLE tailpost.ticket (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id       uuid NOT NULL DEFAULT gen_random_uuid()
);

-- The ticket changes whenever the database may have gone back:
--   * A crash, a failover or a restore from a backup empties the table, because it is unlogged.
--   * A restore from a dump writes the row anew, which changes its xmin.
--   * A copy of the files runs in a server that has started at another time.
--   * A copy made with CREATE DATABASE … TEMPLATE has its files in another folder.
-- A standby cannot read an unlogged table at all, so no work starts on one.
CREATE VIEW tailpost.current_ticket AS
SELECT concat_ws(' ', id, xmin, extract(epoch FROM pg_postmaster_start_time()), pg_relation_filepath(tableoid)) AS ticket
FROM tailpost.ticket WHERE only_row;

-- Fails unless the ticket is the current one.
CREATE FUNCTION tailpost.check_ticket(presented text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM tailpost.current_ticket WHERE ticket = presented;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'tailpost: the database has been restarted, restored or replaced' USING ERRCODE = 'TP001';
    END IF;
    RETURN true;
END $$;

-- The timeline tells a database that has restarted from one that has been replaced. It outlasts a crash, which loses
-- no durable commit. A promotion, a point-in-time restore, a restore from a dump or a TEMPLATE changes a part of it.
CREATE FUNCTION tailpost.current_timeline() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN concat_ws(' ',
        (SELECT system_identifier FROM pg_control_system()),
        -- A WAL file's name begins with Postgres's timeline. pg_control_checkpoint() lags after a promotion.
        left(pg_walfile_name(pg_current_wal_lsn()), 8),
        (SELECT oid FROM pg_database WHERE datname = current_database()),
        'tailpost.ticket'::regclass::oid);
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state
    OR undefined_function THEN
    -- A server may withhold these functions. Each of its restarts then has to count as a replacement.
    RETURN (SELECT ticket FROM tailpost.current_ticket);
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- Checkpoints.

-- A subscription's latest history: a stretch in which the database has kept one ticket, and the stream one shard count.
CREATE TABLE tailpost.histories (
    subscription int PRIMARY KEY,
    id           text NOT NULL,
    ticket       text NOT NULL,
    timeline     text NOT NULL,
    -- The histories that it continues, and those from before the database last went back.
    earlier      text[] NOT NULL,
    abandoned    text[] NOT NULL
);

-- The latest checkpoint of each shard. The rows are rewritten often, and the spare room keeps each in its page.
CREATE TABLE tailpost.progress (
    subscription int REFERENCES tailpost.histories ON DELETE CASCADE,
    shard        int,
    -- Repeated here, so that a checkpoint which has waited for the row sees that the history has changed.
    history      text NOT NULL,
    checkpoint   bigint NOT NULL DEFAULT 0,
    -- An entry from which the group could read again, or ''.
    entry        text NOT NULL DEFAULT '',
    -- For each source, the position in its log up to which the group needs nothing.
    positions    jsonb NOT NULL,
    -- Totals of what a rerun would do twice: outside calls, the time spent on them, and events whose handlers wrote
    -- an event under an id that cannot be derived.
    calls        bigint NOT NULL DEFAULT 0,
    call_ms      bigint NOT NULL DEFAULT 0,
    underived    bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (subscription, shard)
) WITH (fillfactor = 50);

-- A restore fills all tables before it adds their primary keys, and adds the foreign keys last. pg_restore may work on
-- several tables at once, so that the application's own can still be empty when Tailpost's are whole.
CREATE FUNCTION tailpost.is_being_restored() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    keyed_tables regclass[] := ARRAY['tailpost.ticket', 'tailpost.subscriptions', 'tailpost.inbox', 'tailpost.parked',
        'tailpost.waiting_keys', 'tailpost.dead_letters', 'tailpost.histories', 'tailpost.progress'];
    primary_keys bigint;
    has_foreign_key boolean;
    has_been_used boolean;
BEGIN
    SELECT count(*) FILTER (WHERE contype = 'p'), bool_or(contype = 'f' AND conrelid = 'tailpost.progress'::regclass)
    INTO primary_keys, has_foreign_key
    FROM pg_constraint WHERE conrelid = ANY (keyed_tables::oid[]);
    IF primary_keys < cardinality(keyed_tables) OR NOT has_foreign_key THEN
        RETURN true;
    END IF;

    -- If consumers have worked under this ticket, any pg_restore is loading something else.
    has_been_used := EXISTS (SELECT FROM tailpost.histories JOIN tailpost.current_ticket USING (ticket));
    RETURN NOT has_been_used AND EXISTS (
        SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore');
END $$;

-- Returns the current ticket. It writes only if there is none.
CREATE FUNCTION tailpost.draw_ticket() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF tailpost.is_being_restored() THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'tailpost: the database is being restored, or a restore has left its tables without their keys: finish the restore';
    END IF;
    IF NOT EXISTS (SELECT FROM tailpost.current_ticket) THEN
        INSERT INTO tailpost.ticket DEFAULT VALUES ON CONFLICT DO NOTHING;
    END IF;
    RETURN (SELECT ticket FROM tailpost.current_ticket);
END $$;

-- Begins a history, unless the subscription's latest is no longer the previous one. Returns whether it did.
-- If the shard count has changed, each shard starts at the given positions, and the first takes over the totals.
CREATE FUNCTION tailpost.begin_history(for_subscription int, previous_id text, new_id text, new_ticket text,
    new_earlier text[], new_abandoned text[], shards int, start_positions jsonb) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
    old_shards int;
    totals record;
BEGIN
    INSERT INTO tailpost.histories AS stored (subscription, id, ticket, timeline, earlier, abandoned)
    VALUES (for_subscription, new_id, new_ticket, tailpost.current_timeline(), new_earlier, new_abandoned)
    ON CONFLICT (subscription) DO UPDATE
    SET id = new_id, ticket = new_ticket, timeline = excluded.timeline, earlier = new_earlier, abandoned = new_abandoned
    WHERE stored.id = previous_id;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    -- The rows are locked in the order in which a checkpoint locks them.
    SELECT count(*) INTO old_shards
    FROM (SELECT FROM tailpost.progress WHERE subscription = for_subscription ORDER BY shard FOR UPDATE) locked;
    IF old_shards = shards THEN
        UPDATE tailpost.progress SET history = new_id WHERE subscription = for_subscription;
        RETURN true;
    END IF;

    WITH gone AS (DELETE FROM tailpost.progress WHERE subscription = for_subscription RETURNING *)
    SELECT coalesce(sum(calls), 0) AS calls, coalesce(sum(call_ms), 0) AS call_ms,
           coalesce(sum(underived), 0) AS underived
    INTO totals FROM gone;
    INSERT INTO tailpost.progress (subscription, shard, history, positions)
    SELECT for_subscription, shard, new_id, start_positions FROM generate_series(0, shards - 1) shard;
    UPDATE tailpost.progress SET calls = totals.calls, call_ms = totals.call_ms, underived = totals.underived
    WHERE subscription = for_subscription AND shard = 0;
    RETURN true;
END $$;

-- Takes a checkpoint of each of some shards, and returns a JSON array of those that it took.
--
-- It takes none of a shard that is in another history, or lacks the checkpoint `after`. A later one will do, since
-- consumers that compete share their shards. An entry or a position that is not known leaves the one that is stored.
CREATE FUNCTION tailpost.take_checkpoints(shards jsonb) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = 0 SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    given record;
    one jsonb;
    taken jsonb[] := '{}';
BEGIN
    FOR given IN
        SELECT * FROM jsonb_to_recordset(shards) s (subscription int, shard int, history text, after bigint,
            entry text, positions jsonb, calls bigint, call_ms bigint, underived bigint)
        ORDER BY subscription, shard -- so that two competitors cannot deadlock
    LOOP
        UPDATE tailpost.progress p SET
            checkpoint = p.checkpoint + 1,
            entry = coalesce(given.entry, p.entry),
            positions = coalesce(
                (SELECT jsonb_object_agg(source, coalesce(nullif(marker, ''), p.positions ->> source, ''))
                 FROM jsonb_each_text(given.positions) located (source, marker)),
                p.positions),
            calls = p.calls + given.calls,
            call_ms = p.call_ms + given.call_ms,
            underived = p.underived + given.underived
        WHERE p.subscription = given.subscription AND p.shard = given.shard
          AND p.history = given.history AND p.checkpoint >= given.after
        RETURNING jsonb_build_object('subscription', p.subscription, 'shard', p.shard, 'history', p.history,
            'checkpoint', p.checkpoint, 'calls', p.calls, 'call_ms', p.call_ms, 'underived', p.underived)
        INTO one;
        IF FOUND THEN
            taken := array_append(taken, one);
        END IF;
    END LOOP;
    RETURN to_jsonb(taken);
END $$;

-- Fails if the database cannot record an id. A full disk may still have room for a checkpoint, which stays in its page.
CREATE FUNCTION tailpost.probe_inbox(for_subscription int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    added tid;
BEGIN
    INSERT INTO tailpost.inbox (subscription, event_id)
    VALUES (for_subscription, tailpost.pack_id(gen_random_uuid()::text))
    RETURNING ctid INTO added;
    DELETE FROM tailpost.inbox WHERE ctid = added;
END $$;

-- Roles that exist go on working. Whoever may read or change the inbox may do the same to these.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT acl.privilege_type AS privilege,
               CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS role
        FROM pg_class inbox, aclexplode(coalesce(inbox.relacl, acldefault('r', inbox.relowner))) acl
        WHERE inbox.oid = 'tailpost.inbox'::regclass AND acl.privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    LOOP
        EXECUTE format('GRANT %s ON tailpost.histories, tailpost.progress TO %s', granted.privilege, granted.role);
        IF granted.privilege IN ('SELECT', 'INSERT') THEN
            EXECUTE format('GRANT %s ON tailpost.ticket TO %s', granted.privilege, granted.role);
        END IF;
        IF granted.privilege = 'SELECT' THEN
            EXECUTE format('GRANT SELECT ON tailpost.current_ticket TO %s', granted.role);
        END IF;
    END LOOP;
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 8;
