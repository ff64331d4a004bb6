-- The relay's lease, which programs from before tailpost.check_program may no longer hold, and waits
-- that outlast a change of the clock.

-- +goose Up
-- Those programs name the column holder to take or renew the lease, so both now fail. They save only
-- under the revision that they loaded, and cannot load another without taking the lease.
ALTER TABLE tailpost.relay
    DROP CONSTRAINT "this database has a namespace: upgrade the relay",
    DROP COLUMN controls_holder;
ALTER TABLE tailpost.relay RENAME COLUMN holder TO holder_id;
UPDATE tailpost.relay SET revision = gen_random_uuid();

DROP FUNCTION tailpost.promote();

-- When due was last set. The first default spares the rows that exist a rewrite.
ALTER TABLE tailpost.waiting_keys ADD scheduled_at timestamptz NOT NULL DEFAULT now();
ALTER TABLE tailpost.waiting_keys ALTER scheduled_at SET DEFAULT clock_timestamp();
CREATE INDEX waiting_keys_scheduled_at ON tailpost.waiting_keys (scheduled_at);

-- +goose StatementBegin
CREATE FUNCTION tailpost.note_scheduling() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.scheduled_at := clock_timestamp();
    RETURN NEW;
END $$;

CREATE TRIGGER note_scheduling BEFORE UPDATE OF due ON tailpost.waiting_keys
FOR EACH ROW WHEN (NEW.due IS DISTINCT FROM OLD.due AND NEW.scheduled_at = OLD.scheduled_at)
EXECUTE FUNCTION tailpost.note_scheduling();

-- Returns the oldest events of some keys that are due, and sends those keys to the back. Of a key
-- whose oldest has failed, it returns only that: the rest would most often be read in vain.
CREATE OR REPLACE FUNCTION tailpost.take_due(for_group text, for_stream text, due_after timestamptz, parts bigint, mine bigint[],
    skip bytea[], max_keys int, max_events int, max_bytes bigint)
RETURNS TABLE (whole_key bytea, key_route bigint, overdue_ms bigint, event tailpost.parked)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    taken tailpost.waiting_keys[];
    k tailpost.waiting_keys;
    head record;
    byte_share bigint;
    -- The second allows for keys that are scheduled while this statement runs.
    future timestamptz := clock_timestamp() + interval '1 s';
BEGIN
    -- A key that was scheduled in the future was scheduled before the clock went back. Its wait starts again
    -- from now. The clock is the same for all groups, so whichever consumer comes by sees to it.
    UPDATE tailpost.waiting_keys SET due = clock_timestamp() + (due - scheduled_at), scheduled_at = clock_timestamp()
    WHERE id = ANY (ARRAY(
        SELECT id FROM tailpost.waiting_keys WHERE scheduled_at > future
        ORDER BY scheduled_at LIMIT 1000 FOR UPDATE SKIP LOCKED));

    taken := ARRAY(
        SELECT w FROM tailpost.waiting_keys w
        WHERE group_name = for_group AND stream = for_stream AND due >= due_after AND due <= statement_timestamp()
          AND route % parts = ANY (mine) AND id <> ALL (skip)
        ORDER BY due LIMIT max_keys FOR UPDATE SKIP LOCKED);
    byte_share := max_bytes / greatest(cardinality(taken), 1) + 1;
    FOREACH k IN ARRAY taken LOOP
        SELECT n, bytes_before, attempts + strikes > 0 AS tried INTO head
        FROM tailpost.parked WHERE key_id = k.id AND n >= k.first ORDER BY n LIMIT 1;
        IF NOT FOUND THEN
            PERFORM tailpost.settle(ARRAY[k.id]);
            CONTINUE;
        END IF;
        UPDATE tailpost.waiting_keys SET first = head.n, due = clock_timestamp() WHERE id = k.id;
        whole_key := k.key;
        key_route := k.route;
        overdue_ms := extract(epoch FROM statement_timestamp() - k.due) * 1000;
        FOR event IN SELECT * FROM tailpost.parked
                     WHERE key_id = k.id AND n BETWEEN head.n AND head.n + CASE WHEN head.tried THEN 0 ELSE max_events / cardinality(taken) END
                       AND bytes_before < head.bytes_before + byte_share ORDER BY n LOOP
            max_bytes := max_bytes - octet_length(event.fields);
            RETURN NEXT;
        END LOOP;
        EXIT WHEN max_bytes <= 0;
    END LOOP;
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 11;
