-- Stops the consumers of schema versions 4 and 6, which would let a key's later events overtake its
-- dead letter. It removes each function through which they start work, and reuses no signature.
-- Producers are not affected.
--
-- The functions that claim events answer with a letter for each event:
--   n  new: it is claimed, and the transaction must apply or bury it
--   k  known: it has been applied, parked or buried before
--   w  its key waits, so it must not run
-- They turn sequential scans off, because a plan made while a table was empty is kept as it fills.
-- Comparing ARRAY[group_name, stream] keeps the planner off inbox_age, for the same reason.

-- +goose Up
-- +goose StatementBegin
DO $$
BEGIN
    -- Every running handler has written to the inbox, so this waits for them and lets no other start.
    -- Only consumers queue behind this lock, so the wait may be as long as a handler's default timeout.
    SET LOCAL lock_timeout = '35s';
    LOCK TABLE tailpost.inbox IN EXCLUSIVE MODE;
    -- The relay would queue behind the locks that follow.
    SET LOCAL lock_timeout = '250ms';
END $$;

DROP FUNCTION tailpost.claim, tailpost.admit, tailpost.admit_one, tailpost.look, tailpost.unpark, tailpost.reclaim,
    tailpost.begin_handler;

-- In the consumer's database: the latest control that it has seen, for when Redis has lost it.
ALTER TABLE tailpost.known_controls RENAME TO seen_controls;
ALTER TABLE tailpost.seen_controls RENAME CONSTRAINT known_controls_pkey TO seen_controls_pkey;

-- A program is known by the schema version that it was built for. A migration raises this number only
-- if older programs would do harm, because services that share a database deploy on different days.
CREATE FUNCTION tailpost.oldest_program() RETURNS int LANGUAGE sql STABLE RETURN 7;

CREATE FUNCTION tailpost.refuse_program(version int) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format(
        'tailpost: this program was built for schema version %s, and the database needs %s or later: upgrade the program',
        version, tailpost.oldest_program());
END $$;

-- Fails if the program is too old. It is one expression, so that Postgres inlines it.
CREATE FUNCTION tailpost.check_program(version int) RETURNS boolean LANGUAGE sql VOLATILE
RETURN CASE WHEN version >= tailpost.oldest_program() THEN true ELSE tailpost.refuse_program(version) END;

-- Makes the calling transaction fit for a consumer's work. It ends by itself if its client freezes,
-- and it is durable by the time Redis hears of it.
--
-- Each claim calls this after it has locked the inbox, so that it sees a migration for which it waited.
CREATE FUNCTION tailpost.begin_work(program int, patience_ms int) RETURNS text LANGUAGE sql VOLATILE
RETURN CASE WHEN tailpost.check_program(program) THEN
    set_config('idle_in_transaction_session_timeout', patience_ms::text, true) || tailpost.commit_durably()
END;

-- Claims entries of a stream. The keys are looked up after the wait for the ids, in a fresh
-- snapshot: whoever had an id may have parked its event, which the key's next must not overtake.
CREATE FUNCTION tailpost.claim_entries(for_group text, for_stream text, ids text[], keys bytea[], program int, patience_ms int)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    new_ids text[];
    waiting bytea[];
    settings text;
    verdicts text;
BEGIN
    new_ids := tailpost.record(for_group, for_stream, ids, now());
    waiting := ARRAY(SELECT id FROM tailpost.waiting_keys WHERE id = ANY (keys));
    settings := tailpost.begin_work(program, patience_ms);
    IF cardinality(new_ids) = cardinality(ids) AND cardinality(waiting) = 0 THEN
        RETURN repeat('n', cardinality(ids));
    END IF;

    WITH event AS (
        SELECT id, i, CASE
            WHEN id NOT IN (SELECT unnest(new_ids)) THEN 'k'
            WHEN key IN (SELECT unnest(waiting)) THEN 'w'
            ELSE 'n'
        END AS verdict
        FROM unnest(ids, keys) WITH ORDINALITY e (id, key, i)
    ), given_back AS (
        DELETE FROM tailpost.inbox
        WHERE event_id = ANY (ARRAY(SELECT id FROM event WHERE verdict = 'w'))
          AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream]
    )
    SELECT string_agg(verdict, '' ORDER BY i) INTO verdicts FROM event;
    RETURN verdicts;
END $$;

-- The same for one entry, in as few expressions as can be: each is set up anew in every transaction.
-- The settings are made by hand, because with a SET clause Postgres walks all of them on each call.
CREATE FUNCTION tailpost.claim_entry(for_group text, for_stream text, new_id text, key_id bytea, program int, patience_ms int)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    usual_timeout text := current_setting('lock_timeout');
    usual_scans text := current_setting('enable_seqscan');
    settings text := set_config('lock_timeout', '500ms', true) || set_config('enable_seqscan', 'off', true);
    verdict text := 'n';
BEGIN
    INSERT INTO tailpost.inbox VALUES (for_group, for_stream, new_id) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM FROM tailpost.waiting_keys WHERE id = key_id;
        IF FOUND THEN
            verdict := 'w';
            PERFORM tailpost.give_back(for_group, for_stream, ARRAY[new_id]);
        END IF;
    ELSE
        verdict := 'k';
        PERFORM tailpost.confirm(for_group, for_stream, ARRAY[new_id]);
    END IF;
    settings := set_config('lock_timeout', usual_timeout, true)
        || set_config('enable_seqscan', usual_scans, true)
        || tailpost.begin_work(program, patience_ms);
    RETURN verdict;
END $$;

-- Answers as claim_entries would, from one snapshot, and claims nothing.
CREATE FUNCTION tailpost.look_up(for_group text, for_stream text, ids text[], keys bytea[]) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    verdicts text;
BEGIN
    SELECT string_agg(CASE
        WHEN EXISTS (
            SELECT FROM tailpost.inbox
            WHERE event_id = e.id AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream] OFFSET 0) THEN 'k'
        WHEN EXISTS (SELECT FROM tailpost.waiting_keys k WHERE k.id = e.key OFFSET 0) THEN 'w'
        ELSE 'n'
    END, '' ORDER BY i)
    INTO verdicts FROM unnest(ids, keys) WITH ORDINALITY e (id, key, i);
    IF strpos(verdicts, 'k') > 0 THEN
        PERFORM tailpost.confirm(for_group, for_stream, ids);
    END IF;
    RETURN verdicts;
END $$;

-- Claims parked events, by deleting their rows. A key's numbers start again once it has gone on,
-- so each event must match by its id too.
CREATE FUNCTION tailpost.claim_parked(for_group text, for_stream text, ids text[], keys bytea[], numbers bigint[],
    program int, patience_ms int) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    verdicts text := '';
    waiting_key record;
BEGIN
    FOR i IN 1 .. cardinality(ids) LOOP
        IF i = 1 OR keys[i] <> keys[i - 1] THEN
            SELECT letter IS NULL AS may_run, last INTO waiting_key FROM tailpost.waiting_keys WHERE id = keys[i] FOR UPDATE;
        END IF;
        IF waiting_key.may_run IS NOT true THEN
            verdicts := verdicts || 'w';
            CONTINUE;
        END IF;
        -- The empty string keeps the planner off the index of event ids.
        DELETE FROM tailpost.parked WHERE key_id = keys[i] AND n = numbers[i] AND event_id || '' = ids[i];
        IF NOT FOUND THEN
            verdicts := verdicts || 'k';
            CONTINUE;
        END IF;
        verdicts := verdicts || 'n';
        UPDATE tailpost.inbox SET processed_at = now()
        WHERE event_id = ids[i] AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream];
        IF numbers[i] = waiting_key.last THEN
            PERFORM tailpost.settle(ARRAY[keys[i]]);
        END IF;
    END LOOP;
    PERFORM tailpost.begin_work(program, patience_ms);
    RETURN verdicts;
END $$;

-- Claims a dead letter that is to be retried. Its id is recorded already, so deleting the letter is
-- the claim. An entry that could not be decoded was buried under another id than its own.
CREATE FUNCTION tailpost.claim_letter(for_group text, for_stream text, letter_id text, own_id text, program int, patience_ms int)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' AS $$
DECLARE
    verdict text := 'k';
BEGIN
    DELETE FROM tailpost.dead_letters
    WHERE event_id = letter_id AND ARRAY[group_name, stream, retry::text] = ARRAY[for_group, for_stream, 'true'];
    IF FOUND THEN
        UPDATE tailpost.inbox SET processed_at = now()
        WHERE event_id = letter_id AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream];
        PERFORM tailpost.release(for_group, for_stream, ARRAY[letter_id]);
        IF own_id = letter_id THEN
            verdict := 'n';
        ELSIF tailpost.record(for_group, for_stream, ARRAY[own_id], now()) <> '{}' THEN
            verdict := 'n';
        END IF;
    END IF;
    PERFORM tailpost.begin_work(program, patience_ms);
    RETURN verdict;
END $$;

-- Makes a dead letter of an entry or, given its number, of a parked event. With hold, its key waits for it.
CREATE OR REPLACE FUNCTION tailpost.bury(for_group text, for_stream text, dead_id text, key_id bytea, number bigint, hold boolean,
    whole_key bytea, key_route bigint, shown_key text, event_type text, entry text, cause text, failures int, entry_fields bytea[])
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' AS $$
DECLARE
    -- The caller has checked its own version.
    program CONSTANT int := tailpost.schema_version();
    patience_ms CONSTANT int := 10000;
    verdict text;
BEGIN
    IF number = 0 THEN
        verdict := tailpost.claim_entry(for_group, for_stream, dead_id, key_id, program, patience_ms);
    ELSE
        verdict := tailpost.claim_parked(for_group, for_stream, ARRAY[dead_id], ARRAY[key_id], ARRAY[number], program, patience_ms);
    END IF;
    IF verdict <> 'n' THEN
        RETURN verdict;
    END IF;
    INSERT INTO tailpost.dead_letters (group_name, stream, event_id, key, type, entry_id, error, attempts, fields)
    VALUES (for_group, for_stream, dead_id, shown_key, event_type, entry, cause, failures, entry_fields) ON CONFLICT DO NOTHING;
    IF hold THEN
        INSERT INTO tailpost.waiting_keys (id, group_name, stream, key, route, holds, letter)
        VALUES (key_id, for_group, for_stream, whole_key, key_route, true, dead_id)
        ON CONFLICT (id) DO UPDATE SET letter = dead_id, due = NULL;
    ELSIF number > 0 THEN
        UPDATE tailpost.waiting_keys SET due = clock_timestamp() WHERE id = key_id;
    END IF;
    RETURN verdict;
END $$;

-- A program of schema version 4 could remove a dead letter and leave its key held.
DO $$
DECLARE
    stale record;
BEGIN
    FOR stale IN
        SELECT group_name, stream, array_agg(letter) AS letters FROM tailpost.waiting_keys k
        WHERE letter IS NOT NULL AND NOT EXISTS (
            SELECT FROM tailpost.dead_letters d WHERE (d.event_id, d.group_name, d.stream) = (k.letter, k.group_name, k.stream))
        GROUP BY group_name, stream
    LOOP
        PERFORM tailpost.release(stale.group_name, stale.stream, stale.letters);
    END LOOP;
END $$;
-- +goose StatementEnd

-- Tells a consumer, whose role may not read tailpost.relay, which namespace its database has.
CREATE FUNCTION tailpost.namespace() RETURNS text LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog
RETURN (SELECT namespace FROM tailpost.relay);

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 7;
