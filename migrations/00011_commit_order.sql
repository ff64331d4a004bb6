-- Commit order. The log orders the transactions that one poll finds by their events' ids. That is wrong for one that
-- wrote its event, and then waited for a row's lock while another overtook it. So a deferred trigger looks for that as
-- the transaction commits, when it has all its locks, and gives the overtaken events new ids.
--
-- The trigger changes only the transaction's own rows, which nobody else can see yet. So it never waits.
--
-- The setting tailpost.commit_order says that the trigger is queued already. A rollback to a savepoint undoes the
-- setting together with the events and the queued triggers.

-- +goose Up
-- +goose StatementBegin

-- Says whether to queue the trigger for an event that has just been written. It is queued for the first that has a
-- key, and deals with all that follow. Only under SERIALIZABLE is it queued for each of those: see move_event.
--
-- This is a function because every INSERT parses a trigger's condition anew, which costs more than the call.
CREATE FUNCTION tailpost.queue_commit_order(key text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('tailpost.commit_order', true) <> '' THEN
        RETURN current_setting('transaction_isolation') = 'serializable';
    ELSIF key = '' THEN
        RETURN false;
    END IF;
    RETURN set_config('tailpost.commit_order', 'queued', true) IS NOT NULL;
END $$;

-- Whoever could write an event still can, even where new functions are closed by default. It reads no table.
GRANT EXECUTE ON FUNCTION tailpost.queue_commit_order TO PUBLIC;

-- This transaction's events in a range of ids, with their places in the table.
CREATE FUNCTION tailpost.own_events(first_id bigint, last_id bigint) RETURNS TABLE (id bigint, place tid)
LANGUAGE sql STABLE AS $$
    SELECT id, ctid
    FROM (SELECT id, ctid, xmin, txid FROM tailpost.outbox WHERE txid = pg_current_xact_id() OFFSET 0) same_txid
    -- A row that was restored from another server may have the same txid, but is older than this transaction.
    WHERE id BETWEEN first_id AND last_id AND age(xmin) <= age(txid::xid)
$$;

-- The lowest id of this transaction's that has been overtaken: a committed event of the same stream and key has a
-- higher one. It is NULL if there is none. There is no join here, so there is no plan that could be slow.
CREATE FUNCTION tailpost.first_overtaken(first_id bigint, last_id bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT min(first_own) FROM (
            SELECT min(id) FILTER (WHERE txid = pg_current_xact_id()) AS first_own,
                   max(id) FILTER (WHERE txid <> pg_current_xact_id()) AS last_other
            FROM tailpost.outbox
            WHERE id BETWEEN first_id AND last_id AND key <> ''
            -- In other encodings a key has several spellings, which have only their ASCII in common.
            GROUP BY stream, CASE getdatabaseencoding()
                WHEN 'UTF8' THEN key
                ELSE regexp_replace(key, '[^\x01-\x7f]', '', 'g')
            END COLLATE "C"
        ) by_key
        WHERE first_own < last_other);
END $$;

-- Gives new ids to this transaction's events, in their order, from the first that may have been overtaken. Moving more
-- than that costs time but does no harm, so it is what happens when there is no telling.
--
-- The settings leave one plan for each statement, whatever the statistics say. The caller may have turned row security
-- off, under which a policy would fail its commit.
CREATE FUNCTION tailpost.move_overtaken(first_id bigint, last_id bigint) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = on SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_tidscan = on SET enable_indexscan = on SET enable_nestloop = on SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    ids_drawn CONSTANT bigint := last_id - first_id + 1;
    own CONSTANT bigint := (SELECT count(*) FROM tailpost.own_events(first_id, last_id));
    -- An older snapshot or a policy may hide the event that has overtaken.
    sees_all CONSTANT boolean := current_setting('transaction_isolation') = 'read committed'
        AND NOT row_security_active('tailpost.outbox'::regclass);
    -- After a long transaction, moving its events is quicker than reading all that were written meanwhile.
    is_worth_a_look CONSTANT boolean := ids_drawn <= 500 + 16 * own;
    move_from bigint := first_id;
BEGIN
    IF own = 0 OR own = ids_drawn THEN
        RETURN;
    END IF;
    IF sees_all AND is_worth_a_look THEN
        move_from := tailpost.first_overtaken(first_id, last_id);
    END IF;
    IF move_from IS NULL THEN
        RETURN;
    END IF;

    -- The time moves too, because groups and replays may start from one.
    UPDATE tailpost.outbox SET id = DEFAULT, created_at = DEFAULT
    FROM (SELECT place FROM tailpost.own_events(move_from, last_id) ORDER BY id OFFSET 0) moving
    WHERE outbox.ctid = moving.place;
    PERFORM set_config('tailpost.events_moved', 'on', true);
END $$;

-- Gives a new id to one event, and says whether it was still in that place. It reads no index: under SERIALIZABLE, a
-- read would conflict with every other producer's INSERT, and fail transactions that have nothing in common.
CREATE FUNCTION tailpost.move_event(place tid) RETURNS boolean LANGUAGE plpgsql
SET row_security = on SET enable_seqscan = off SET enable_tidscan = on AS $$
DECLARE
    noted CONSTANT text := set_config('tailpost.events_moved', 'on', true);
BEGIN
    UPDATE tailpost.outbox SET id = DEFAULT, created_at = DEFAULT WHERE ctid = place;
    RETURN FOUND;
END $$;

-- Nearly every commit that has an event runs this, and each expression costs it a microsecond or two. So it only
-- deals with the usual cases, and leaves the rest to move_overtaken.
--
-- Left to choose, Postgres plans the look anew for each commit once the outbox is large. The kept plan expects a
-- share of the table, so it must not be compiled or run in parallel.
CREATE FUNCTION tailpost.commit_order() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET enable_indexscan = on
SET plan_cache_mode = force_generic_plan SET jit = off SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    last_id CONSTANT bigint := pg_sequence_last_value('tailpost.outbox_id_seq');
    -- This lets an event that is written later, as by another deferred trigger, queue this one again.
    -- PERFORM would cost several times as much as an assignment.
    cleared CONSTANT text := set_config('tailpost.commit_order', '', true);
    is_moved boolean := false;
BEGIN
    -- Nobody has written an event since.
    IF last_id = NEW.id THEN
        RETURN NULL;
    END IF;

    IF last_id - NEW.id < 500 AND current_setting('transaction_isolation') = 'read committed'
        AND getdatabaseencoding() = 'UTF8' AND NOT row_security_active(TG_RELID) THEN
        -- It is the transaction's last event, and none of the few that others have committed since has its key.
        PERFORM FROM tailpost.outbox
        WHERE id > NEW.id AND id <= last_id AND (txid = NEW.txid OR key = NEW.key AND stream = NEW.stream);
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;

        -- It is the transaction's last event, so it has been overtaken, and is the only one to move.
        -- IS TRUE keeps the plan off the index on txid, where one transaction may have millions of earlier events.
        PERFORM FROM tailpost.outbox WHERE id > NEW.id AND id <= last_id AND (txid = NEW.txid) IS TRUE;
        IF NOT FOUND AND NEW.txid = pg_current_xact_id() THEN
            is_moved := tailpost.move_event(NEW.ctid);
        END IF;
    END IF;

    IF is_moved THEN
        RETURN NULL;
    ELSIF NEW.txid <> pg_current_xact_id() THEN
        RETURN NULL; -- It is being copied in from another database.
    ELSIF current_setting('transaction_isolation') = 'serializable' THEN
        is_moved := tailpost.move_event(NEW.ctid);
        -- Whatever is written from now on must be moved too, to stay behind the events that are still queued.
        PERFORM set_config('tailpost.commit_order', 'queued', true);
    ELSE
        PERFORM tailpost.move_overtaken(NEW.id, last_id);
    END IF;
    RETURN NULL;
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- Delayed events that fall due at the same instant go by their ids too, so they have a trigger that works alike.

CREATE FUNCTION tailpost.queue_delayed_order() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('tailpost.delayed_order', true) <> '' THEN
        RETURN current_setting('transaction_isolation') = 'serializable';
    END IF;
    RETURN set_config('tailpost.delayed_order', 'queued', true) IS NOT NULL;
END $$;

GRANT EXECUTE ON FUNCTION tailpost.queue_delayed_order TO PUBLIC;

CREATE FUNCTION tailpost.own_delayed(first_id bigint) RETURNS TABLE (id bigint, deliver_at timestamptz, place tid)
LANGUAGE sql STABLE AS $$
    SELECT id, deliver_at, ctid
    FROM (SELECT id, deliver_at, ctid FROM tailpost.delayed WHERE txid = pg_current_xact_id() OFFSET 0) same_txid
    WHERE id >= first_id
$$;

CREATE FUNCTION tailpost.delayed_order() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET row_security = on SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_tidscan = on SET enable_indexscan = on SET enable_nestloop = on SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    isolation CONSTANT text := current_setting('transaction_isolation');
    is_newest CONSTANT boolean := pg_sequence_last_value('tailpost.delayed_id_seq') = NEW.id;
BEGIN
    IF isolation = 'serializable' THEN
        IF NEW.txid = pg_current_xact_id() AND NOT is_newest THEN
            UPDATE tailpost.delayed SET id = DEFAULT WHERE ctid = NEW.ctid;
        END IF;
        RETURN NULL;
    END IF;

    PERFORM set_config('tailpost.delayed_order', '', true);
    IF is_newest THEN
        RETURN NULL;
    END IF;
    IF isolation = 'read committed' AND NOT row_security_active(TG_RELID) THEN
        PERFORM
        FROM (SELECT deliver_at, min(id) AS first_id FROM tailpost.own_delayed(NEW.id) GROUP BY deliver_at) own,
             LATERAL (
                 SELECT FROM tailpost.delayed other
                 WHERE other.deliver_at = own.deliver_at AND other.id > own.first_id
                   AND other.txid <> pg_current_xact_id()
                 LIMIT 1
             ) overtaker
        LIMIT 1;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;

    UPDATE tailpost.delayed SET id = DEFAULT
    FROM (SELECT place FROM tailpost.own_delayed(NEW.id) ORDER BY id OFFSET 0) moving
    WHERE delayed.ctid = moving.place;
    RETURN NULL;
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- From here on producers wait: first those of delayed events, and then all.

SET LOCAL lock_timeout = '250ms';

CREATE INDEX delayed_txid ON tailpost.delayed (txid);
CREATE CONSTRAINT TRIGGER delayed_order AFTER INSERT ON tailpost.delayed DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (tailpost.queue_delayed_order()) EXECUTE FUNCTION tailpost.delayed_order();

CREATE CONSTRAINT TRIGGER commit_order AFTER INSERT ON tailpost.outbox DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (tailpost.queue_commit_order(NEW.key)) EXECUTE FUNCTION tailpost.commit_order();
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 11;
