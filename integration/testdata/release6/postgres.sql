-- PostgreSQL database dump
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA tailpost;


CREATE FUNCTION tailpost.admit(for_group text, for_stream text, ids text[], keys bytea[], patience_ms integer) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    settings text := tailpost.begin_handler(patience_ms);
    fresh text[] := tailpost.record(for_group, for_stream, ids, now());
    waiting bytea[] := ARRAY(SELECT id FROM tailpost.waiting_keys WHERE id = ANY (keys));
    verdicts text := repeat('n', cardinality(ids));
BEGIN
    IF cardinality(fresh) < cardinality(ids) OR cardinality(waiting) > 0 THEN
        WITH event AS (
            SELECT id, i, CASE WHEN id NOT IN (SELECT unnest(fresh)) THEN 'k' WHEN key IN (SELECT unnest(waiting)) THEN 'w' ELSE 'n' END AS verdict
            FROM unnest(ids, keys) WITH ORDINALITY e (id, key, i)
        ), given_back AS (
            DELETE FROM tailpost.inbox WHERE event_id = ANY (ARRAY(SELECT id FROM event WHERE verdict = 'w'))
              AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream]
        ) SELECT string_agg(verdict, '' ORDER BY i) INTO verdicts FROM event;
    END IF;
    RETURN verdicts;
END $$;


CREATE FUNCTION tailpost.admit_one(for_group text, for_stream text, new_id text, key_id bytea, patience_ms integer) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    usual_timeout text := current_setting('lock_timeout');
    usual_scans text := current_setting('enable_seqscan');
    settings text := tailpost.begin_handler(patience_ms) || set_config('lock_timeout', '500ms', true) || set_config('enable_seqscan', 'off', true);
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
    settings := set_config('lock_timeout', usual_timeout, true) || set_config('enable_seqscan', usual_scans, true);
    RETURN verdict;
END $$;


CREATE FUNCTION tailpost.commit_durably() RETURNS text
    LANGUAGE sql
    RETURN CASE WHEN (current_setting('synchronous_commit'::text) <> 'remote_apply'::text) THEN set_config('synchronous_commit'::text, 'on'::text, true) ELSE NULL::text END;


CREATE FUNCTION tailpost.begin_handler(patience_ms integer) RETURNS text
    LANGUAGE sql
    RETURN (set_config('idle_in_transaction_session_timeout'::text, (patience_ms)::text, true) || tailpost.commit_durably());


CREATE FUNCTION tailpost.bury(for_group text, for_stream text, dead_id text, key_id bytea, number bigint, hold boolean, whole_key bytea, key_route bigint, shown_key text, event_type text, entry text, cause text, failures integer, entry_fields bytea[]) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '500ms'
    AS $$
DECLARE
    verdict text := CASE WHEN number = 0 THEN tailpost.admit_one(for_group, for_stream, dead_id, key_id, 10000)
                         ELSE tailpost.unpark(for_group, for_stream, ARRAY[dead_id], ARRAY[key_id], ARRAY[number], 10000) END;
BEGIN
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


CREATE FUNCTION tailpost.cancel(event_id text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM tailpost.delayed d WHERE d.event_id = cancel.event_id;
    RETURN FOUND;
END $$;


CREATE FUNCTION tailpost.census(for_group text, for_stream text, OUT database text, OUT letters bigint, OUT retries bigint, OUT parked bigint, OUT due bigint, OUT parked_bytes bigint, OUT keys bigint, OUT held_keys bigint, OUT oldest_id text, OUT oldest_key text, OUT oldest_error text, OUT oldest_since timestamp with time zone, OUT orphans text[]) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    AS $$
DECLARE
    oldest bytea;
BEGIN
    database := tailpost.identity();
    SELECT count(*), count(*) FILTER (WHERE retry) INTO letters, retries
    FROM tailpost.dead_letters WHERE group_name = for_group AND stream = for_stream;
    SELECT coalesce(sum(w.events), 0), coalesce(sum(w.events) FILTER (WHERE w.letter IS NULL), 0), coalesce(sum(w.bytes), 0),
           count(*), count(w.letter), min(w.since),
           array_agg(w.letter) FILTER (WHERE w.letter IS NOT NULL AND NOT EXISTS (
               SELECT FROM tailpost.dead_letters d WHERE d.event_id = w.letter AND ARRAY[d.group_name, d.stream] = ARRAY[for_group, for_stream] OFFSET 0))
    INTO parked, due, parked_bytes, keys, held_keys, oldest_since, orphans
    FROM tailpost.waiting w WHERE w.group_name = for_group AND w.stream = for_stream;

    SELECT id INTO oldest FROM tailpost.waiting_keys WHERE group_name = for_group AND stream = for_stream AND since = oldest_since LIMIT 1;
    SELECT coalesce(d.event_id, w.event_id, ''), coalesce(d.key, w.key, ''), left(coalesce(d.error, w.error, ''), 500)
    INTO oldest_id, oldest_key, oldest_error
    FROM (SELECT) one LEFT JOIN tailpost.waiting w ON w.id = oldest
    LEFT JOIN LATERAL (SELECT * FROM tailpost.dead_letters WHERE event_id = w.letter AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream] OFFSET 0) d ON true;
END $$;


CREATE FUNCTION tailpost.check_anchor(anchor bigint, anchor_token uuid) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM tailpost.log WHERE batch = anchor AND token = anchor_token) THEN
        RAISE 'tailpost: batch % is no longer in the log: Postgres went back, or another relay moved on', anchor;
    END IF;
    RETURN true;
END $$;


CREATE FUNCTION tailpost.check_event(stream text, key text, type text, event_id text, headers jsonb, payload bytea) RETURNS boolean
    LANGUAGE plpgsql
    AS $_$
BEGIN
    IF octet_length(stream) BETWEEN 1 AND 255 AND stream NOT LIKE 'tailpost:%' AND stream NOT LIKE '%:dlq'
        AND octet_length(key) <= 1024 AND octet_length(type) <= 255 AND octet_length(event_id) BETWEEN 1 AND 255
        AND octet_length(payload) <= 8388608 AND headers IS NULL AND octet_length(convert_to(stream, 'UTF8')) = length(stream) THEN
        RETURN true;
    END IF;
    RETURN tailpost.check_stream(stream) AND CASE
        WHEN octet_length(key) > 1024 THEN
            tailpost.refuse(format('the key is %s bytes', octet_length(key)), 'Use at most 1024 bytes.')
        WHEN octet_length(type) > 255 THEN
            tailpost.refuse(format('the type is %s bytes', octet_length(type)), 'Use at most 255 bytes.')
        WHEN octet_length(event_id) NOT BETWEEN 1 AND 255 THEN
            tailpost.refuse(format('the event id is %s bytes', octet_length(event_id)), 'Use 1 to 255 bytes, or leave it out.')
        WHEN octet_length(payload) > 8388608 THEN
            tailpost.refuse(format('the payload is %s bytes', octet_length(payload)), 'Use at most 8 MiB: store the rest elsewhere and send a reference.')
        WHEN jsonb_typeof(headers) <> 'object' OR headers @? 'strict $.* ? (@.type() != "string")' THEN
            tailpost.refuse('the headers are not an object of strings', 'Write them like {"tenant": "7"}.')
        WHEN octet_length(headers::text) > 65536 THEN
            tailpost.refuse(format('the headers are %s bytes', octet_length(headers::text)), 'Use at most 64 KiB.')
        ELSE true
    END;
END $_$;


CREATE FUNCTION tailpost.check_stream(stream text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF stream IS NULL OR octet_length(stream) NOT BETWEEN 1 AND 255 THEN
        RETURN tailpost.refuse(format('the stream name is %s bytes', coalesce(octet_length(stream), 0)), 'Use 1 to 255 bytes.');
    ELSIF stream LIKE 'tailpost:%' OR stream LIKE '%:dlq' THEN
        RETURN tailpost.refuse(format('the stream name %L is reserved', stream),
            'Choose one that neither starts with "tailpost:" nor ends with ":dlq".');
    ELSIF convert_to(stream, 'UTF8') <> convert_to(stream, 'SQL_ASCII') THEN
        RETURN tailpost.refuse(format('the stream name %L is not stored as UTF-8', stream), 'In a database of this encoding, use ASCII.');
    END IF;
    RETURN true;
END $$;


CREATE FUNCTION tailpost.claim(for_group text, for_stream text, ids text[], patience_ms integer) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    settings text := tailpost.begin_handler(patience_ms);
    fresh text[] := tailpost.record(for_group, for_stream, ids, now());
BEGIN
    IF EXISTS (SELECT FROM tailpost.waiting_keys WHERE group_name = for_group AND stream = for_stream) THEN
        RAISE 'tailpost: group % has parked events or held keys, which this consumer is too old to see: upgrade it, or empty `tailpost parked list` first', quote_literal(for_group);
    END IF;
    RETURN fresh;
END $$;


CREATE FUNCTION tailpost.claim_publishing(to_batch bigint, to_id bigint, to_token uuid, OUT after_batch bigint, OUT after_id bigint) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1952541036, 3), tailpost.check_anchor(to_batch, to_token), tailpost.commit_durably();
    SELECT batch, id INTO after_batch, after_id FROM tailpost.published ORDER BY batch DESC, id DESC LIMIT 1;
    IF (to_batch, to_id) > (after_batch, after_id) THEN
        INSERT INTO tailpost.published VALUES (to_batch, to_id);
        DELETE FROM tailpost.published WHERE (batch, id) = (after_batch, after_id);
    END IF;
END $$;


CREATE FUNCTION tailpost.clean(retention interval) RETURNS boolean
    LANGUAGE plpgsql
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


CREATE FUNCTION tailpost.confirm(for_group text, for_stream text, ids text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    PERFORM FROM tailpost.inbox WHERE event_id = ANY (ids) AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream]
    LIMIT 1 FOR KEY SHARE;
END $$;


CREATE FUNCTION tailpost.discard(for_group text, for_stream text, letters text[]) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    UPDATE tailpost.inbox SET discarded = true WHERE event_id = ANY (letters) AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream];
    PERFORM tailpost.release(for_group, for_stream, letters);
    RETURN cardinality(letters);
END $$;


CREATE FUNCTION tailpost.emit(stream text, payload bytea, key text DEFAULT ''::text, type text DEFAULT ''::text, event_id text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    event_id := coalesce(event_id, tailpost.uuidv7()::text);
    key := coalesce(key, '');
    type := coalesce(type, '');
    IF deliver_at IS NULL OR deliver_at <= clock_timestamp() THEN
        INSERT INTO tailpost.outbox (event_id, stream, key, type, headers, payload)
        VALUES (event_id, stream, key, type, headers, payload);
    ELSIF EXISTS (SELECT FROM tailpost.outbox o WHERE o.event_id = emit.event_id) THEN
        RAISE unique_violation USING MESSAGE = format('tailpost: event id %L is already in the outbox', event_id),
            HINT = 'Give each event an id of its own, or leave it out.';
    ELSE
        INSERT INTO tailpost.delayed (deliver_at, event_id, stream, key, type, headers, payload)
        VALUES (deliver_at, event_id, stream, key, type, headers, payload);
    END IF;
    RETURN event_id;
END $$;


CREATE FUNCTION tailpost.emit(stream text, payload text, key text DEFAULT ''::text, type text DEFAULT ''::text, event_id text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE sql
    RETURN tailpost.emit(stream, convert_to(payload, 'UTF8'::name), key, type, event_id, headers, deliver_at);


CREATE FUNCTION tailpost.emit(stream text, payload json, key text DEFAULT ''::text, type text DEFAULT ''::text, event_id text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE sql
    RETURN tailpost.emit(stream, (payload)::text, key, type, event_id, headers, deliver_at);


CREATE FUNCTION tailpost.emit(stream text, payload jsonb, key text DEFAULT ''::text, type text DEFAULT ''::text, event_id text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE sql
    RETURN tailpost.emit(stream, (payload)::text, key, type, event_id, headers, deliver_at);


CREATE FUNCTION tailpost.ended(ended_below bigint, still_open integer[]) RETURNS int8multirange
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    IF still_open = '{}' THEN
        RETURN int8multirange(int8range(0, ended_below));
    END IF;
    RETURN int8multirange(int8range(0, ended_below))
        - (SELECT range_agg(int8range(ended_below - d, ended_below - d + 1)) FROM unnest(still_open) d);
END $$;


CREATE FUNCTION tailpost.give_back(for_group text, for_stream text, ids text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    DELETE FROM tailpost.inbox WHERE event_id = ANY (ids) AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream];
END $$;


CREATE FUNCTION tailpost.id_range(OUT oldest bigint, OUT newest bigint) RETURNS record
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog'
    AS $$SELECT (SELECT min(id) FROM tailpost.outbox), coalesce(pg_sequence_last_value('tailpost.outbox_id_seq'), 0)$$;


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE tailpost.relay (
    one boolean DEFAULT true NOT NULL,
    source text DEFAULT "right"((gen_random_uuid())::text, 12) NOT NULL,
    holder uuid,
    holder_name text DEFAULT ''::text NOT NULL,
    expires_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    revision uuid DEFAULT gen_random_uuid() NOT NULL,
    checkpoint_batch bigint NOT NULL,
    checkpoint_id bigint NOT NULL,
    checkpoint_token uuid NOT NULL,
    swept bigint DEFAULT '-1'::integer NOT NULL,
    controls_holder uuid,
    settled_id bigint DEFAULT 0 NOT NULL,
    next_id bigint DEFAULT 0 NOT NULL,
    next_writers text[] DEFAULT '{}'::text[] NOT NULL,
    namespace text DEFAULT ''::text NOT NULL,
    CONSTRAINT relay_one_check CHECK (one),
    CONSTRAINT "this database has a namespace: upgrade the relay" CHECK (((namespace = ''::text) OR (holder IS NULL) OR (NOT (holder IS DISTINCT FROM controls_holder))))
);


CREATE FUNCTION tailpost.identity() RETURNS text
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog'
    RETURN (SELECT relay.source FROM tailpost.relay);


CREATE FUNCTION tailpost.look(for_group text, for_stream text, ids text[], keys bytea[]) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '500ms'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    verdicts text;
BEGIN
    SELECT string_agg(CASE
        WHEN EXISTS (SELECT FROM tailpost.inbox WHERE event_id = e.id AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream] OFFSET 0) THEN 'k'
        WHEN EXISTS (SELECT FROM tailpost.waiting_keys k WHERE k.id = e.key OFFSET 0) THEN 'w'
        ELSE 'n' END, '' ORDER BY i)
    INTO verdicts FROM unnest(ids, keys) WITH ORDINALITY e (id, key, i);
    IF strpos(verdicts, 'k') > 0 THEN
        PERFORM tailpost.confirm(for_group, for_stream, ids);
    END IF;
    RETURN verdicts;
END $$;


CREATE FUNCTION tailpost.note(ids text[], keys bytea[], numbers bigint[], waits_ms bigint[], failures bigint[], strike_counts bigint[], errors text[], marks text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    PERFORM FROM tailpost.waiting_keys WHERE id = ANY (keys) ORDER BY id FOR UPDATE;
    FOR i IN 1 .. cardinality(ids) LOOP
        UPDATE tailpost.parked SET attempts = failures[i], strikes = strike_counts[i], error = errors[i], running = marks[i]
        WHERE key_id = keys[i] AND n = numbers[i] AND event_id || '' = ids[i];
        IF FOUND AND waits_ms[i] >= 0 THEN
            UPDATE tailpost.waiting_keys SET due = clock_timestamp() + waits_ms[i] * interval '1 ms' WHERE id = keys[i] AND letter IS NULL;
        END IF;
    END LOOP;
END $$;


CREATE FUNCTION tailpost.park(for_group text, for_stream text, hold_keys boolean, ids text[], keys bytea[], whole_keys bytea[], routes bigint[], waits_ms bigint[], entry_ids text[], shown_keys text[], types text[], entries bytea[], failures bigint[], strike_counts bigint[], errors text[]) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '500ms'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    locked bytea[];
    begun bytea[];
    fresh text[];
    verdicts text;
BEGIN
    locked := ARRAY(SELECT id FROM tailpost.waiting_keys WHERE id = ANY (keys) FOR UPDATE SKIP LOCKED);
    WITH created AS (
        INSERT INTO tailpost.waiting_keys (id, group_name, stream, key, route, holds, due)
        SELECT key, for_group, for_stream, whole, route, hold_keys, clock_timestamp()
        FROM unnest(keys, whole_keys, routes, waits_ms) e (key, whole, route, wait)
        WHERE wait >= 0 AND NOT EXISTS (SELECT FROM tailpost.waiting_keys k WHERE k.id = e.key OFFSET 0) ORDER BY key
        ON CONFLICT DO NOTHING RETURNING id
    ) SELECT coalesce(array_agg(id), '{}') INTO begun FROM created;
    locked := locked || begun;

    -- Dated so that no consumer prunes them while they are parked. Only then are they numbered.
    fresh := tailpost.record(for_group, for_stream,
        ARRAY(SELECT id FROM unnest(ids, keys) e (id, key) WHERE key IN (SELECT unnest(locked))), '9999-01-01 00:00+00');
    WITH event AS (
        SELECT *, row_number() OVER run AS n, sum(octet_length(entry)) OVER run AS bytes
        FROM unnest(ids, keys, waits_ms, entry_ids, shown_keys, types, entries, failures, strike_counts, errors)
             WITH ORDINALITY e (id, key, wait, entry_id, shown_key, type, entry, attempts, strikes, error, i)
        WHERE id IN (SELECT unnest(fresh))
        WINDOW run AS (PARTITION BY key ORDER BY i)
    ), added AS (
        INSERT INTO tailpost.parked
        SELECT e.key, k.last + e.n, k.bytes + e.bytes - octet_length(e.entry), e.id, e.entry_id, e.shown_key, e.type, e.entry, e.attempts, e.strikes, e.error
        FROM event e, LATERAL (SELECT last, bytes FROM tailpost.waiting_keys WHERE id = e.key OFFSET 0) k
    )
    UPDATE tailpost.waiting_keys k SET last = k.last + t.events, bytes = k.bytes + t.bytes,
        due = CASE WHEN k.id = ANY (begun) AND t.wait > 0 THEN clock_timestamp() + t.wait * interval '1 ms' ELSE k.due END
    FROM (SELECT key, max(n) AS events, max(bytes) AS bytes, max(wait) AS wait FROM event GROUP BY key) t
    WHERE k.id = t.key AND k.id = ANY (locked);
    PERFORM tailpost.settle(begun);

    SELECT string_agg(CASE
        WHEN id IN (SELECT unnest(fresh)) THEN 'n'
        WHEN key IN (SELECT unnest(locked)) THEN 'k'
        WHEN EXISTS (SELECT FROM tailpost.waiting_keys k WHERE k.id = e.key OFFSET 0) THEN 'b'
        ELSE 'f' END, '' ORDER BY i)
    INTO verdicts FROM unnest(ids, keys) WITH ORDINALITY e (id, key, i);
    RETURN verdicts;
END $$;


CREATE FUNCTION tailpost.promote() RETURNS TABLE(due_id text, repeated boolean)
    LANGUAGE plpgsql
    SET lock_timeout TO '20ms'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    ids text[];
    one text;
BEGIN
    ids := ARRAY(
        SELECT event_id FROM (
            SELECT event_id, sum(bytes) OVER (ORDER BY deliver_at, id) - bytes AS bytes_before
            FROM (SELECT event_id, deliver_at, id, octet_length(payload) AS bytes FROM tailpost.delayed
                  WHERE deliver_at <= statement_timestamp() ORDER BY deliver_at, id LIMIT 1000 FOR UPDATE SKIP LOCKED) due
        ) due WHERE bytes_before < 16777216);
    IF ids = '{}' THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM tailpost.undelay(ids);
EXCEPTION WHEN lock_not_available THEN
    -- An open transaction wrote one of the ids. Find that event, and have it step aside. Few at
    -- a time: beyond 64 subtransactions, every snapshot on the server slows.
    FOREACH one IN ARRAY coalesce(ids[1:60], '{}') LOOP
        BEGIN
            RETURN QUERY SELECT * FROM tailpost.undelay(ARRAY[one]);
        EXCEPTION WHEN lock_not_available THEN
            UPDATE tailpost.delayed SET deliver_at = clock_timestamp() + interval '1 s'
            WHERE event_id = (SELECT event_id FROM tailpost.delayed WHERE event_id = one FOR UPDATE SKIP LOCKED);
        END;
    END LOOP;
END $$;


CREATE FUNCTION tailpost.promote(after_time timestamp with time zone, after_id bigint) RETURNS TABLE(due_id text, repeated boolean, due_time timestamp with time zone, due_number bigint)
    LANGUAGE plpgsql
    SET lock_timeout TO '20ms'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    ids text[];
    times timestamptz[];
    numbers bigint[];
BEGIN
    SELECT array_agg(event_id), array_agg(deliver_at), array_agg(id) INTO ids, times, numbers FROM (
        SELECT *, sum(bytes) OVER (ORDER BY deliver_at, id) - bytes AS bytes_before
        FROM (SELECT event_id, deliver_at, id, octet_length(payload) AS bytes FROM tailpost.delayed
              WHERE (deliver_at, id) > (after_time, after_id) AND deliver_at <= statement_timestamp()
              ORDER BY deliver_at, id LIMIT 1000 FOR UPDATE SKIP LOCKED) due
    ) due WHERE bytes_before < 16777216;
    IF ids IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT u.*, e.at, e.n FROM tailpost.undelay(ids) u JOIN unnest(ids, times, numbers) e (id, at, n) ON e.id = u.due_id ORDER BY 3, 4;
EXCEPTION WHEN lock_not_available THEN
    -- An open transaction wrote one of the ids. Find that event, and have it step aside. Few at
    -- a time: beyond 64 subtransactions, every snapshot on the server slows.
    FOR i IN 1 .. least(coalesce(cardinality(ids), 0), 60) LOOP
        BEGIN
            RETURN QUERY SELECT u.*, times[i], numbers[i] FROM tailpost.undelay(ids[i:i]) u;
        EXCEPTION WHEN lock_not_available THEN
            UPDATE tailpost.delayed SET deliver_at = clock_timestamp() + interval '1 s'
            WHERE event_id = (SELECT event_id FROM tailpost.delayed WHERE event_id = ids[i] FOR UPDATE SKIP LOCKED);
        END;
    END LOOP;
END $$;


CREATE FUNCTION tailpost.prune(for_group text, for_stream text, after timestamp with time zone, keep interval, most integer, OUT deleted integer, OUT reached timestamp with time zone) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    before timestamptz := least(now() - keep, (SELECT min(since) - interval '10 min' FROM tailpost.horizons WHERE stream = for_stream));
BEGIN
    WITH gone AS (
        DELETE FROM tailpost.inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tailpost.inbox i
            WHERE group_name = for_group AND stream = for_stream AND processed_at >= after AND processed_at < before AND NOT EXISTS (
                SELECT FROM tailpost.dead_letters d WHERE d.event_id = i.event_id AND ARRAY[d.group_name, d.stream] = ARRAY[for_group, for_stream] OFFSET 0)
            ORDER BY processed_at LIMIT most FOR UPDATE SKIP LOCKED)) RETURNING processed_at
    ) SELECT count(*), coalesce(max(processed_at), after) INTO deleted, reached FROM gone;
END $$;


CREATE FUNCTION tailpost.read_log(anchor bigint, anchor_token uuid, after_batch bigint, after_id bigint, through_batch bigint, through_id bigint, only_streams text[], max_bytes bigint, max_events bigint) RETURNS TABLE(batch bigint, token uuid, id bigint, stream text, event_id text, type text, key text, created_at timestamp with time zone, payload bytea, headers text)
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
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


CREATE FUNCTION tailpost.reclaim(for_group text, for_stream text, letter_id text, own_id text, patience_ms integer) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '500ms'
    AS $$
DECLARE
    settings text := tailpost.begin_handler(patience_ms);
BEGIN
    DELETE FROM tailpost.dead_letters
    WHERE event_id = letter_id AND ARRAY[group_name, stream, retry::text] = ARRAY[for_group, for_stream, 'true'];
    IF NOT FOUND THEN
        RETURN 'k';
    END IF;
    UPDATE tailpost.inbox SET processed_at = now() WHERE event_id = letter_id AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream];
    PERFORM tailpost.release(for_group, for_stream, ARRAY[letter_id]);
    IF own_id <> letter_id AND tailpost.record(for_group, for_stream, ARRAY[own_id], now()) = '{}' THEN
        RETURN 'k';
    END IF;
    RETURN 'n';
END $$;


CREATE FUNCTION tailpost.record(for_group text, for_stream text, ids text[], at timestamp with time zone) RETURNS text[]
    LANGUAGE plpgsql
    SET lock_timeout TO '500ms'
    AS $$
DECLARE
    fresh text[];
BEGIN
    WITH claimed AS (
        INSERT INTO tailpost.inbox SELECT for_group, for_stream, id, at FROM unnest(ids) id ORDER BY id COLLATE "C"
        ON CONFLICT DO NOTHING RETURNING event_id
    ) SELECT coalesce(array_agg(event_id), '{}') INTO fresh FROM claimed;
    IF fresh = '{}' THEN
        PERFORM tailpost.confirm(for_group, for_stream, ids);
    END IF;
    RETURN fresh;
END $$;


CREATE FUNCTION tailpost.refuse(problem text, cure text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE check_violation USING MESSAGE = 'tailpost: ' || problem, HINT = cure;
END $$;


CREATE FUNCTION tailpost.refuse_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE = 'tailpost: a handler must not commit its transaction',
        HINT = 'Return nil, and the kit commits.';
END $$;


CREATE FUNCTION tailpost.release(for_group text, for_stream text, letters text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    keys bytea[];
BEGIN
    WITH released AS (
        UPDATE tailpost.waiting_keys SET letter = NULL, due = clock_timestamp()
        WHERE letter = ANY (letters) AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream] RETURNING id
    ) SELECT array_agg(id) INTO keys FROM released;
    IF keys IS NOT NULL THEN
        PERFORM tailpost.settle(keys);
    END IF;
END $$;


CREATE FUNCTION tailpost.save(known_revision uuid, at_batch bigint, at_id bigint, at_token uuid, changed json) RETURNS uuid
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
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


CREATE FUNCTION tailpost.schema_version() RETURNS integer
    LANGUAGE sql STABLE
    RETURN 6;


CREATE FUNCTION tailpost.sequence() RETURNS text
    LANGUAGE plpgsql
    SET jit TO 'off'
    SET enable_hashagg TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '16MB'
    AS $$
DECLARE
    step CONSTANT int := 8192;
    txid_index CONSTANT oid := 'tailpost.outbox_txid'::regclass;
    run tailpost.log;
    restored boolean;
    seen pg_snapshot;
    before int8multirange;
    pages bigint;
    examined int;
    lowest bigint;
    highest bigint;
    found_ids bigint[];
    names text[];
    weights int[];
    answer text := 'more';
BEGIN
    PERFORM pg_advisory_xact_lock(1952541036, 1);
    SELECT batch, ended_below, still_open, copied_to, todo, todo_txids,
           -- Transaction ids also go back when an upgrade loses their epoch.
           xmin <> writer::xid OR ended_below > pg_snapshot_xmax(pg_current_snapshot())::text::bigint
    INTO STRICT run.batch, run.ended_below, run.still_open, run.copied_to, run.todo, run.todo_txids, restored
    FROM tailpost.log ORDER BY batch DESC LIMIT 1;

    IF restored THEN
        -- A row that is visible although its transaction has not ended came from elsewhere.
        SELECT pg_current_snapshot(), greatest(run.copied_to, max(id)) INTO seen, run.copied_to
        FROM tailpost.outbox WHERE NOT pg_visible_in_snapshot(txid, (SELECT pg_current_snapshot()));
        run.todo := tailpost.unlogged();
        run.todo_txids := NULL;
        highest := greatest((SELECT max(lower(r)) - 1 FROM unnest(run.todo) r), (SELECT max(id) FROM tailpost.outbox));
        run.todo := run.todo * int8multirange(int8range(0, highest + 1));
        -- Logical replication leaves sequences behind.
        PERFORM setval('tailpost.outbox_id_seq', highest) WHERE highest > coalesce(pg_sequence_last_value('tailpost.outbox_id_seq'), 0);
    ELSIF run.todo IS NULL THEN
        seen := pg_current_snapshot();
        before := tailpost.ended(run.ended_below, run.still_open);
    END IF;
    IF seen IS NOT NULL THEN
        run.ended_below := pg_snapshot_xmax(seen)::text::bigint;
        run.still_open := ARRAY(SELECT run.ended_below - x::text::bigint FROM pg_snapshot_xip(seen) x);
    END IF;

    IF run.todo IS NULL THEN
        run.todo_txids := tailpost.ended(run.ended_below, run.still_open) - before;
        pages := pg_stat_get_xact_blocks_fetched(txid_index);
        SELECT count(*), min(id), array_agg(id) FILTER (WHERE fresh), array_agg(stream) FILTER (WHERE fresh), array_agg(weight) FILTER (WHERE fresh)
        INTO examined, lowest, found_ids, names, weights FROM (
            SELECT o.id, o.stream, tailpost.weight(o.key, o.type, o.event_id, o.headers, o.payload) AS weight,
                   -- A transaction that was open during a copy may have an id among the copied ones.
                   -- Unlike them, its row is no older than its txid, so the log is rarely searched.
                   o.id > run.copied_to OR age(o.xmin) <= age(o.txid::xid) AND (SELECT tailpost.unlogged()) @> o.id AS fresh
            FROM (SELECT lower(r)::text::xid8 AS low, upper(r)::text::xid8 AS high FROM unnest(run.todo_txids) r OFFSET 0) r,
                 LATERAL (SELECT *, xmin FROM tailpost.outbox WHERE txid >= r.low AND txid < r.high OFFSET 0) o
            LIMIT step + 1) o;
        IF examined > step THEN
            -- An id below the settled one did not come from the sequence, and others may not have either.
            SELECT int8multirange(int8range(CASE WHEN lowest > settled_id THEN settled_id + 1 ELSE 0 END, (SELECT max(id) + 1 FROM tailpost.outbox)))
            INTO run.todo FROM tailpost.relay;
        -- A run without events writes nothing, unless it waded through a large rollback that every
        -- later run would have to cross again.
        ELSIF found_ids IS NULL AND pg_stat_get_xact_blocks_fetched(txid_index) - pages <= 64 THEN
            RETURN seen::text;
        ELSE
            answer := seen::text;
        END IF;
    END IF;

    IF run.todo IS NOT NULL THEN
        before := tailpost.ended(run.ended_below, run.still_open);
        SELECT count(*), max(id), array_agg(id) FILTER (WHERE fresh), array_agg(stream) FILTER (WHERE fresh), array_agg(weight) FILTER (WHERE fresh)
        INTO examined, highest, found_ids, names, weights FROM (
            SELECT o.id, o.stream, tailpost.weight(o.key, o.type, o.event_id, o.headers, o.payload) AS weight,
                   CASE WHEN run.todo_txids IS NOT NULL THEN run.todo_txids @> o.txid::text::bigint
                            AND (o.id > run.copied_to OR age(o.xmin) <= age(o.txid::xid) AND (SELECT tailpost.unlogged()) @> o.id)
                        -- What has been committed here since the run began is for the next.
                        ELSE before @> o.txid::text::bigint OR o.id <= run.copied_to
                            AND NOT (age(o.xmin) <= age(o.txid::xid) AND pg_visible_in_snapshot(o.txid, (SELECT pg_current_snapshot())))
                   END AS fresh
            FROM unnest(run.todo) r, LATERAL (SELECT *, xmin FROM tailpost.outbox WHERE id >= lower(r) AND id < upper(r) ORDER BY id OFFSET 0) o
            LIMIT step) o;
        run.todo := CASE WHEN examined = step THEN run.todo - int8multirange(int8range(0, highest + 1)) END;
    END IF;

    PERFORM tailpost.commit_durably();
    IF run.todo IS NULL THEN
        run.todo_txids := NULL;
    END IF;
    IF found_ids IS NULL THEN
        INSERT INTO tailpost.log (batch, ended_below, still_open, copied_to, todo, todo_txids)
        VALUES (run.batch + 1, run.ended_below, run.still_open, run.copied_to, run.todo, run.todo_txids);
        RETURN answer;
    END IF;
    INSERT INTO tailpost.log (batch, ended_below, still_open, todo, todo_txids, copied_to, bytes, events, ids, streams, counts)
    SELECT run.batch + b.n, CASE WHEN b.last THEN run.ended_below END, CASE WHEN b.last THEN run.still_open END,
           CASE WHEN b.last THEN run.todo END, CASE WHEN b.last THEN run.todo_txids END, run.copied_to, b.bytes, b.events,
           -- The common case, one stream and no gap, skips the costly aggregates.
           CASE WHEN b.high - b.low + 1 = b.events THEN int8multirange(int8range(b.low, b.high + 1))
                ELSE (SELECT range_agg(int8range(i, i + 1)) FROM unnest(b.ids) i) END,
           tally.streams, tally.counts
    FROM (
        SELECT row_number() OVER slices AS n, lead(true) OVER slices IS NULL AS last, min(id) AS low, max(id) AS high,
               count(*)::int AS events, sum(weight) AS bytes, array_agg(id) AS ids, array_agg(name) AS streams
        FROM unnest(found_ids, names, weights) e (id, name, weight) GROUP BY id >> 11 WINDOW slices AS (ORDER BY id >> 11)
    ) b, LATERAL (
        SELECT b.streams[1:1] AS streams, ARRAY[b.events] AS counts WHERE b.streams[1] = ALL (b.streams)
        UNION ALL
        SELECT array_agg(name), array_agg(n) FROM (SELECT name, count(*)::int AS n FROM unnest(b.streams) name GROUP BY 1) t
        LIMIT 1
    ) tally;
    RETURN answer;
END $$;


CREATE FUNCTION tailpost.set_stream(name text, max_len bigint DEFAULT NULL::bigint, keep interval DEFAULT NULL::interval, on_full text DEFAULT NULL::text, shards integer DEFAULT NULL::integer, mode text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM tailpost.check_stream(name), CASE
        WHEN max_len NOT BETWEEN 1 AND 1e12 THEN tailpost.refuse(format('max_len is %s', max_len), 'Use 1 to 10^12.')
        WHEN keep NOT BETWEEN '0' AND '10 years' THEN tailpost.refuse(format('keep is %s', keep), 'Use 0 to 10 years.')
        WHEN on_full NOT IN ('hold', 'trim') THEN tailpost.refuse(format('on_full is %L', on_full), 'Use hold or trim.')
        WHEN shards NOT BETWEEN 1 AND 256 THEN tailpost.refuse(format('shards is %s', shards), 'Use 1 to 256.')
        WHEN mode NOT IN ('stream', 'pubsub', 'both') THEN tailpost.refuse(format('mode is %L', mode), 'Use stream, pubsub or both.')
    END;
    INSERT INTO tailpost.settings AS s VALUES (name, max_len, keep, on_full, shards)
    ON CONFLICT (stream) DO UPDATE SET
        max_len = coalesce(excluded.max_len, s.max_len),
        keep    = coalesce(excluded.keep, s.keep),
        on_full = coalesce(excluded.on_full, s.on_full),
        shards  = coalesce(excluded.shards, s.shards);

    -- What has been written so far keeps its mode. A mode whose events have all gone is forgotten.
    UPDATE tailpost.settings s SET mode = set_stream.mode, (earlier_modes, earlier_ids) = (
        SELECT array_agg(m ORDER BY n), array_agg(id ORDER BY n)
        FROM tailpost.id_range(), unnest(s.earlier_modes || coalesce(s.mode, 'stream'), s.earlier_ids || newest) WITH ORDINALITY e (m, id, n)
        WHERE id >= oldest OR id = newest)
    WHERE s.stream = name AND set_stream.mode <> coalesce(s.mode, 'stream');
END $$;


CREATE FUNCTION tailpost.settle(keys bytea[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    DELETE FROM tailpost.waiting_keys k WHERE id = ANY (keys) AND letter IS NULL
      AND NOT EXISTS (SELECT FROM tailpost.parked p WHERE p.key_id = k.id AND p.n >= k.first OFFSET 0);
END $$;


CREATE FUNCTION tailpost.settle_ids() RETURNS void
    LANGUAGE plpgsql
    SET jit TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    head record;
    known tailpost.relay;
    writers text[];
    ended_id bigint;
BEGIN
    SELECT ended_below, still_open, upper(ids) - 1 AS top, todo IS NULL AND xmin = writer::xid AS level
    INTO head FROM tailpost.log ORDER BY batch DESC LIMIT 1;
    SELECT * INTO known FROM tailpost.relay;
    IF NOT head.level OR coalesce(head.top, 0) <= known.settled_id THEN
        RETURN;
    END IF;

    writers := ARRAY(
        SELECT CASE WHEN pid IS NULL THEN 'prepared' ELSE virtualtransaction END FROM pg_locks
        WHERE relation = 'tailpost.outbox'::regclass AND mode = 'RowExclusiveLock'
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
    IF writers && (known.next_writers || '{prepared}') THEN
        RETURN;
    END IF;
    SELECT least(CASE WHEN writers = '{}' THEN head.top ELSE known.next_id END, min(id) - 1) INTO ended_id FROM (
        SELECT o.id FROM unnest('{[0,9223372036854775807)}' - tailpost.ended(head.ended_below, head.still_open)) r,
             LATERAL (SELECT id FROM tailpost.outbox WHERE txid >= lower(r)::text::xid8 AND txid < upper(r)::text::xid8 OFFSET 0) o
        LIMIT 8192) unsequenced
    HAVING count(*) < 8192;
    UPDATE tailpost.relay SET settled_id = greatest(settled_id, ended_id), next_id = head.top, next_writers = writers;
END $$;


CREATE TABLE tailpost.parked (
    key_id bytea NOT NULL,
    n bigint NOT NULL,
    bytes_before bigint NOT NULL,
    event_id text NOT NULL COLLATE pg_catalog."C",
    entry_id text NOT NULL,
    key text NOT NULL,
    type text NOT NULL,
    fields bytea NOT NULL,
    attempts integer NOT NULL,
    strikes integer NOT NULL,
    error text NOT NULL,
    running text DEFAULT ''::text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');


CREATE FUNCTION tailpost.take_due(for_group text, for_stream text, due_after timestamp with time zone, parts bigint, mine bigint[], skip bytea[], max_keys integer, max_events integer, max_bytes bigint) RETURNS TABLE(whole_key bytea, key_route bigint, overdue_ms bigint, event tailpost.parked)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    taken tailpost.waiting_keys[];
    k tailpost.waiting_keys;
    head record;
    byte_share bigint;
BEGIN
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


CREATE FUNCTION tailpost.undelay(ids text[]) RETURNS TABLE(due_id text, repeated boolean)
    LANGUAGE sql
    AS $$
    WITH due AS (
        DELETE FROM tailpost.delayed WHERE event_id = ANY (ids) RETURNING *
    ), written AS (
        INSERT INTO tailpost.outbox (event_id, stream, key, type, headers, payload)
        SELECT event_id, stream, key, type, headers, payload FROM due ORDER BY deliver_at, id
        ON CONFLICT (event_id) DO NOTHING RETURNING event_id
    )
    SELECT event_id, event_id NOT IN (SELECT event_id FROM written) FROM due
$$;


CREATE FUNCTION tailpost.unlogged() RETURNS int8multirange
    LANGUAGE sql STABLE
    AS $$
    SELECT int8multirange(int8range(0, 9223372036854775807)) - coalesce(range_agg(r), '{}')
    FROM (SELECT range_agg(r) AS ids FROM tailpost.log, unnest(ids) r GROUP BY batch / 10000) part, unnest(part.ids) r
$$;


CREATE FUNCTION tailpost.unpack(packed bytea) RETURNS bytea[]
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
    fields bytea[] := '{}';
    at int := 1;
    size int;
BEGIN
    WHILE at <= octet_length(packed) LOOP
        size := ('x' || encode(substr(packed, at, 4), 'hex'))::bit(32)::int;
        fields := fields || substr(packed, at + 4, size);
        at := at + 4 + size;
    END LOOP;
    RETURN fields;
END $$;


CREATE FUNCTION tailpost.unpark(for_group text, for_stream text, ids text[], keys bytea[], numbers bigint[], patience_ms integer) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '500ms'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    verdicts text := '';
    settings text := tailpost.begin_handler(patience_ms);
    k record;
BEGIN
    FOR i IN 1 .. cardinality(ids) LOOP
        IF i = 1 OR keys[i] <> keys[i - 1] THEN
            SELECT letter IS NULL AS open, last INTO k FROM tailpost.waiting_keys WHERE id = keys[i] FOR UPDATE;
        END IF;
        IF k.open IS NOT true THEN
            verdicts := verdicts || 'w';
            CONTINUE;
        END IF;
        DELETE FROM tailpost.parked WHERE key_id = keys[i] AND n = numbers[i] AND event_id || '' = ids[i];
        IF NOT FOUND THEN
            verdicts := verdicts || 'k';
            CONTINUE;
        END IF;
        verdicts := verdicts || 'n';
        UPDATE tailpost.inbox SET processed_at = now() WHERE event_id = ids[i] AND ARRAY[group_name, stream] = ARRAY[for_group, for_stream];
        IF numbers[i] = k.last THEN
            PERFORM tailpost.settle(ARRAY[keys[i]]);
        END IF;
    END LOOP;
    RETURN verdicts;
END $$;


CREATE FUNCTION tailpost.uuidv7() RETURNS uuid
    LANGUAGE sql
    RETURN (encode(set_bit(set_bit(OVERLAY(uuid_send(gen_random_uuid()) PLACING substr(int8send((floor((date_part('epoch'::text, clock_timestamp()) * (1000)::double precision)))::bigint), 3) FROM 1 FOR 6), (52)::bigint, 1), (53)::bigint, 1), 'hex'::text))::uuid;


CREATE FUNCTION tailpost.weight(key text, type text, event_id text, headers jsonb, payload bytea) RETURNS integer
    LANGUAGE sql STABLE
    RETURN (((((128 + octet_length(key)) + octet_length(type)) + octet_length(event_id)) + octet_length(payload)) + COALESCE(octet_length((headers)::text), 0));


CREATE TABLE public.effects (
    n bigint NOT NULL,
    event_id text,
    key text,
    attempt integer,
    worker text
);


ALTER TABLE public.effects ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.effects_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE tailpost.dead_letters (
    id bigint NOT NULL,
    group_name text NOT NULL COLLATE pg_catalog."C",
    stream text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL,
    type text NOT NULL,
    entry_id text NOT NULL,
    fields bytea[] NOT NULL,
    error text NOT NULL,
    attempts integer NOT NULL,
    died_at timestamp with time zone DEFAULT now() NOT NULL,
    retry boolean DEFAULT false NOT NULL,
    running text DEFAULT ''::text NOT NULL
);


ALTER TABLE tailpost.dead_letters ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tailpost.dead_letters_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE tailpost.declared_groups (
    stream text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL
);


CREATE TABLE tailpost.delayed (
    id bigint NOT NULL,
    txid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    deliver_at timestamp with time zone NOT NULL,
    event_id text NOT NULL COLLATE pg_catalog."C",
    stream text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL,
    type text NOT NULL,
    headers jsonb,
    payload bytea NOT NULL,
    CONSTRAINT delayed_limits CHECK (tailpost.check_event(stream, key, type, event_id, headers, payload))
)
WITH (autovacuum_vacuum_scale_factor='0.02');


ALTER TABLE tailpost.delayed ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tailpost.delayed_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE tailpost.lanes (
    stream text NOT NULL COLLATE pg_catalog."C",
    shard integer NOT NULL,
    shards integer NOT NULL,
    replays integer NOT NULL,
    floor_batch bigint NOT NULL,
    floor_id bigint NOT NULL,
    floor_token uuid NOT NULL,
    head_batch bigint NOT NULL,
    head_id bigint NOT NULL,
    head_token uuid NOT NULL,
    behind boolean NOT NULL,
    groups text[] NOT NULL,
    hold text NOT NULL,
    cause text NOT NULL
)
WITH (fillfactor='50');


CREATE VIEW tailpost.floors AS
 SELECT DISTINCT ON (lane.stream) lane.stream,
        CASE
            WHEN lane.idle THEN relay.checkpoint_batch
            ELSE lane.floor_batch
        END AS batch,
        CASE
            WHEN lane.idle THEN relay.checkpoint_id
            ELSE lane.floor_id
        END AS id
   FROM ( SELECT lanes.stream,
            lanes.shard,
            lanes.shards,
            lanes.replays,
            lanes.floor_batch,
            lanes.floor_id,
            lanes.floor_token,
            lanes.head_batch,
            lanes.head_id,
            lanes.head_token,
            lanes.behind,
            lanes.groups,
            lanes.hold,
            lanes.cause,
            ((NOT lanes.behind) AND (ROW(lanes.floor_batch, lanes.floor_id) >= ROW(lanes.head_batch, lanes.head_id))) AS idle
           FROM tailpost.lanes) lane,
    tailpost.relay
  ORDER BY lane.stream,
        CASE
            WHEN lane.idle THEN relay.checkpoint_batch
            ELSE lane.floor_batch
        END,
        CASE
            WHEN lane.idle THEN relay.checkpoint_id
            ELSE lane.floor_id
        END;


CREATE TABLE tailpost.goose_version (
    id integer NOT NULL,
    version_id bigint NOT NULL,
    is_applied boolean NOT NULL,
    tstamp timestamp without time zone DEFAULT now() NOT NULL
);


ALTER TABLE tailpost.goose_version ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME tailpost.goose_version_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE tailpost.group_controls (
    stream text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    paused boolean NOT NULL,
    start_at timestamp with time zone DEFAULT '0001-01-01 00:00:00+00'::timestamp with time zone NOT NULL
);


CREATE TABLE tailpost.horizons (
    stream text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    since timestamp with time zone NOT NULL
);


CREATE TABLE tailpost.inbox (
    group_name text NOT NULL COLLATE pg_catalog."C",
    stream text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    processed_at timestamp with time zone DEFAULT now() NOT NULL,
    discarded boolean DEFAULT false NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');


CREATE TABLE tailpost.known_controls (
    stream text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    paused boolean NOT NULL,
    start_at timestamp with time zone DEFAULT '0001-01-01 00:00:00+00'::timestamp with time zone NOT NULL
);


CREATE TABLE tailpost.leftovers (
    stream text NOT NULL COLLATE pg_catalog."C",
    batch bigint NOT NULL,
    ids int8multirange NOT NULL
);


CREATE TABLE tailpost.log (
    batch bigint NOT NULL,
    token uuid DEFAULT tailpost.uuidv7() NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    writer xid8 DEFAULT pg_current_xact_id() NOT NULL,
    ended_below bigint,
    copied_to bigint DEFAULT 0 NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    events integer DEFAULT 0 NOT NULL,
    still_open integer[],
    ids int8multirange DEFAULT '{}'::int8multirange NOT NULL,
    streams text[] DEFAULT '{}'::text[] NOT NULL COLLATE pg_catalog."C",
    counts integer[] DEFAULT '{}'::integer[] NOT NULL,
    todo int8multirange,
    todo_txids int8multirange
)
WITH (autovacuum_vacuum_scale_factor='0.02');
ALTER TABLE ONLY tailpost.log ALTER COLUMN streams SET STORAGE EXTERNAL;


CREATE TABLE tailpost.outbox (
    id bigint NOT NULL,
    txid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    event_id text DEFAULT tailpost.uuidv7() NOT NULL COLLATE pg_catalog."C",
    stream text NOT NULL COLLATE pg_catalog."C",
    key text DEFAULT ''::text NOT NULL,
    type text DEFAULT ''::text NOT NULL,
    headers jsonb,
    payload bytea NOT NULL,
    CONSTRAINT outbox_limits CHECK (tailpost.check_event(stream, key, type, event_id, headers, payload))
)
WITH (autovacuum_vacuum_scale_factor='0.02');


ALTER TABLE tailpost.outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tailpost.outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE tailpost.published (
    batch bigint NOT NULL,
    id bigint NOT NULL
);


CREATE TABLE tailpost.settings (
    stream text NOT NULL COLLATE pg_catalog."C",
    max_len bigint,
    keep interval,
    on_full text,
    shards integer,
    mode text,
    earlier_modes text[] DEFAULT '{}'::text[] NOT NULL,
    earlier_ids bigint[] DEFAULT '{}'::bigint[] NOT NULL
);


CREATE TABLE tailpost.waiting_keys (
    id bytea NOT NULL,
    group_name text NOT NULL COLLATE pg_catalog."C",
    stream text NOT NULL COLLATE pg_catalog."C",
    key bytea NOT NULL,
    route bigint NOT NULL,
    holds boolean NOT NULL,
    since timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    due timestamp with time zone,
    letter text COLLATE pg_catalog."C",
    first bigint DEFAULT 1 NOT NULL,
    last bigint DEFAULT 0 NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    CONSTRAINT waiting_keys_check CHECK (((due IS NULL) <> (letter IS NULL)))
)
WITH (autovacuum_vacuum_scale_factor='0.02');


CREATE VIEW tailpost.waiting AS
 SELECT k.id,
    k.group_name,
    k.stream,
    k.since,
    k.due,
    k.letter,
    k.holds,
    head.n,
    head.event_id,
    head.key,
    head.type,
    head.attempts,
    head.strikes,
    head.error,
    COALESCE(((k.last - head.n) + 1), (0)::bigint) AS events,
    COALESCE((k.bytes - head.bytes_before), (0)::bigint) AS bytes
   FROM (tailpost.waiting_keys k
     LEFT JOIN LATERAL ( SELECT p.key_id,
            p.n,
            p.bytes_before,
            p.event_id,
            p.entry_id,
            p.key,
            p.type,
            p.fields,
            p.attempts,
            p.strikes,
            p.error,
            p.running
           FROM tailpost.parked p
          WHERE ((p.key_id = k.id) AND (p.n >= k.first))
          ORDER BY p.n
         LIMIT 1) head ON (true));


INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (1, 'applied', '1', 1, 'billing');
INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (2, 'applied', '1', 1, 'ledger');
INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (3, 'after dead', '4', 1, 'billing');


INSERT INTO tailpost.dead_letters OVERRIDING SYSTEM VALUE VALUES (1, 'billing', 'orders', 'dead', '4', 'bad', '1798581840070-0@0', '{"\\x6576656e745f6964","\\x64656164","\\x74797065","\\x626164","\\x6b6579","\\x34","\\x637265617465645f6174","\\x323032362d31322d32395432323a30333a35392e39393135355a","\\x7061796c6f6164","\\x00ff"}', 'no such customer', 1, '2026-12-29 22:04:00.466918+00', false, '');
INSERT INTO tailpost.dead_letters OVERRIDING SYSTEM VALUE VALUES (2, 'ledger', 'orders', 'dead', '4', 'bad', '1798581840070-0@0', '{"\\x6576656e745f6964","\\x64656164","\\x74797065","\\x626164","\\x6b6579","\\x34","\\x637265617465645f6174","\\x323032362d31322d32395432323a30333a35392e39393135355a","\\x7061796c6f6164","\\x00ff"}', 'no such customer', 1, '2026-12-29 22:04:00.60315+00', false, '');


INSERT INTO tailpost.delayed OVERRIDING SYSTEM VALUE VALUES (1, '797', '2026-12-29 22:04:05.761292+00', 'delayed', 'orders', '1', '', NULL, '\x');


INSERT INTO tailpost.goose_version VALUES (1, 0, true, '2026-12-29 22:03:58.468873');
INSERT INTO tailpost.goose_version VALUES (2, 1, true, '2026-12-29 22:03:58.534752');
INSERT INTO tailpost.goose_version VALUES (3, 2, true, '2026-12-29 22:03:58.635735');
INSERT INTO tailpost.goose_version VALUES (4, 3, true, '2026-12-29 22:03:58.687636');
INSERT INTO tailpost.goose_version VALUES (5, 4, true, '2026-12-29 22:03:58.7344');
INSERT INTO tailpost.goose_version VALUES (6, 5, true, '2026-12-29 22:03:58.767722');
INSERT INTO tailpost.goose_version VALUES (7, 6, true, '2026-12-29 22:03:58.842403');


INSERT INTO tailpost.group_controls VALUES ('orders', 'audit', 1798581839823221, true, '0001-01-01 00:00:00+00');


INSERT INTO tailpost.horizons VALUES ('orders', '7bd0676a2454', '2026-12-29 22:00:00+00');


INSERT INTO tailpost.inbox VALUES ('billing', 'orders', 'applied', '2026-12-29 22:04:00.369483+00', false);
INSERT INTO tailpost.inbox VALUES ('billing', 'orders', 'dead', '2026-12-29 22:04:00.466918+00', false);
INSERT INTO tailpost.inbox VALUES ('ledger', 'orders', 'applied', '2026-12-29 22:04:00.537614+00', false);
INSERT INTO tailpost.inbox VALUES ('billing', 'orders', 'after dead', '2026-12-29 22:04:00.542143+00', false);
INSERT INTO tailpost.inbox VALUES ('billing', 'orders', 'behind', '9999-01-01 00:00:00+00', false);
INSERT INTO tailpost.inbox VALUES ('billing', 'orders', 'failing', '9999-01-01 00:00:00+00', false);
INSERT INTO tailpost.inbox VALUES ('ledger', 'orders', 'behind', '9999-01-01 00:00:00+00', false);
INSERT INTO tailpost.inbox VALUES ('ledger', 'orders', 'failing', '9999-01-01 00:00:00+00', false);
INSERT INTO tailpost.inbox VALUES ('ledger', 'orders', 'dead', '2026-12-29 22:04:00.60315+00', false);
INSERT INTO tailpost.inbox VALUES ('ledger', 'orders', 'after dead', '9999-01-01 00:00:00+00', false);


INSERT INTO tailpost.known_controls VALUES ('orders', 'audit', 1798581839823221, true, '0001-01-01 00:00:00+00');


INSERT INTO tailpost.lanes VALUES ('held', 0, 1, 0, 0, 9223372036854775807, '01a2c3d4-e340-7046-a5d7-842cb5f82b6e', 1, 8, '01a2c3d4-e895-7ed7-83f2-4faa9eca199b', true, '{billing}', 'full', 'the stream is at its max-len of 3, and group "billing" has entries to acknowledge. Run its consumers, or run `tailpost group drop held billing`, or raise --max-len');
INSERT INTO tailpost.lanes VALUES ('orders', 0, 2, 0, 0, 9223372036854775807, '01a2c3d4-e340-7046-a5d7-842cb5f82b6e', 1, 5, '01a2c3d4-e895-7ed7-83f2-4faa9eca199b', false, '{audit}', '', '');
INSERT INTO tailpost.lanes VALUES ('orders', 1, 2, 0, 0, 9223372036854775807, '01a2c3d4-e340-7046-a5d7-842cb5f82b6e', 1, 3, '01a2c3d4-e895-7ed7-83f2-4faa9eca199b', false, '{audit}', '', '');


INSERT INTO tailpost.log VALUES (0, '01a2c3d4-e340-7046-a5d7-842cb5f82b6e', '2026-12-29 22:03:58.656658+00', '755', 0, 0, 0, 0, '{}', '{}', '{}', '{}', NULL, NULL);
INSERT INTO tailpost.log VALUES (1, '01a2c3d4-e895-7ed7-83f2-4faa9eca199b', '2026-12-29 22:04:00.021806+00', '778', 778, 0, 1213, 9, '{}', '{[1,10)}', '{held,orders}', '{4,5}', NULL, NULL);


INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (1, '769', '2026-12-29 22:03:59.959584+00', 'applied', 'orders', '1', '', NULL, '\x');
INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (2, '770', '2026-12-29 22:03:59.981422+00', 'failing', 'orders', '1', 'flaky', NULL, '\x');
INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (3, '771', '2026-12-29 22:03:59.990892+00', 'behind', 'orders', '1', '', NULL, '\x');
INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (4, '772', '2026-12-29 22:03:59.99155+00', 'dead', 'orders', '4', 'bad', NULL, '\x00ff');
INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (5, '773', '2026-12-29 22:03:59.992226+00', 'after dead', 'orders', '4', '', NULL, '\x');
INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (6, '774', '2026-12-29 22:03:59.992792+00', 'h1', 'held', 'h', '', NULL, '\x');
INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (7, '775', '2026-12-29 22:03:59.994244+00', 'h2', 'held', 'h', '', NULL, '\x');
INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (8, '776', '2026-12-29 22:04:00.003999+00', 'h3', 'held', 'h', '', NULL, '\x');
INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (9, '777', '2026-12-29 22:04:00.006064+00', 'h4', 'held', 'h', '', NULL, '\x');
INSERT INTO tailpost.outbox OVERRIDING SYSTEM VALUE VALUES (10, '797', '2026-12-29 22:04:00.764753+00', 'unseen', 'orders', '1', '', NULL, '\x');


INSERT INTO tailpost.parked VALUES ('\xb1410a75ba6d6e968061ca5e8e20458c', 1, 0, 'failing', '1798581840084-0@1', '1', 'flaky', '\x000000086576656e745f6964000000076661696c696e67000000047479706500000005666c616b79000000036b657900000001310000000a637265617465645f61740000001b323032362d31322d32395432323a30333a35392e3938313432325a000000077061796c6f616400000000', 1, 0, 'not yet', '');
INSERT INTO tailpost.parked VALUES ('\xb1410a75ba6d6e968061ca5e8e20458c', 2, 112, 'behind', '1798581840084-1@1', '1', '', '\x000000086576656e745f696400000006626568696e64000000047479706500000000000000036b657900000001310000000a637265617465645f61740000001b323032362d31322d32395432323a30333a35392e3939303839325a000000077061796c6f616400000000', 0, 0, '', '');
INSERT INTO tailpost.parked VALUES ('\x0c5bff4c59d0023df031ad153d9d3e20', 1, 0, 'failing', '1798581840084-0@1', '1', 'flaky', '\x000000086576656e745f6964000000076661696c696e67000000047479706500000005666c616b79000000036b657900000001310000000a637265617465645f61740000001b323032362d31322d32395432323a30333a35392e3938313432325a000000077061796c6f616400000000', 1, 0, 'not yet', '');
INSERT INTO tailpost.parked VALUES ('\x0c5bff4c59d0023df031ad153d9d3e20', 2, 112, 'behind', '1798581840084-1@1', '1', '', '\x000000086576656e745f696400000006626568696e64000000047479706500000000000000036b657900000001310000000a637265617465645f61740000001b323032362d31322d32395432323a30333a35392e3939303839325a000000077061796c6f616400000000', 0, 0, '', '');
INSERT INTO tailpost.parked VALUES ('\x1ac2fcab34362f6ac52376d2ed54a275', 1, 0, 'after dead', '1798581840070-1@0', '4', '', '\x000000086576656e745f69640000000a61667465722064656164000000047479706500000000000000036b657900000001340000000a637265617465645f61740000001b323032362d31322d32395432323a30333a35392e3939323232365a000000077061796c6f616400000000', 0, 0, '', '');


INSERT INTO tailpost.published VALUES (0, 0);


INSERT INTO tailpost.relay VALUES (true, '7bd0676a2454', 'e4162b26-d600-4767-a1ea-063f4b5d2a29', 'released', '2026-12-29 22:04:02.876787+00', 'af2c3b5e-ac27-433a-b6ef-80650a72bff1', 1, 9223372036854775807, '01a2c3d4-e895-7ed7-83f2-4faa9eca199b', -1, 'e4162b26-d600-4767-a1ea-063f4b5d2a29', 0, 0, '{}', 'staging');


INSERT INTO tailpost.settings VALUES ('orders', NULL, NULL, NULL, 2, NULL, '{}', '{}');
INSERT INTO tailpost.settings VALUES ('held', 3, NULL, NULL, NULL, NULL, '{}', '{}');


INSERT INTO tailpost.waiting_keys VALUES ('\xb1410a75ba6d6e968061ca5e8e20458c', 'billing', 'orders', '\x31', 2212294583, false, '2026-12-29 22:04:00.544606+00', '2026-12-29 23:04:00.50207+00', NULL, 1, 2, 218);
INSERT INTO tailpost.waiting_keys VALUES ('\x0c5bff4c59d0023df031ad153d9d3e20', 'ledger', 'orders', '\x31', 2212294583, true, '2026-12-29 22:04:00.592488+00', '2026-12-29 23:04:00.602741+00', NULL, 1, 2, 218);
INSERT INTO tailpost.waiting_keys VALUES ('\x1ac2fcab34362f6ac52376d2ed54a275', 'ledger', 'orders', '\x34', 4088798008, true, '2026-12-29 22:04:00.608688+00', NULL, 'dead', 1, 1, 110);


SELECT pg_catalog.setval('public.effects_n_seq', 3, true);


SELECT pg_catalog.setval('tailpost.dead_letters_id_seq', 2, true);


SELECT pg_catalog.setval('tailpost.delayed_id_seq', 1, true);


SELECT pg_catalog.setval('tailpost.goose_version_id_seq', 7, true);


SELECT pg_catalog.setval('tailpost.outbox_id_seq', 10, true);


ALTER TABLE ONLY tailpost.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (event_id, group_name, stream);


ALTER TABLE ONLY tailpost.declared_groups
    ADD CONSTRAINT declared_groups_pkey PRIMARY KEY (stream, name);


ALTER TABLE ONLY tailpost.delayed
    ADD CONSTRAINT delayed_event_id PRIMARY KEY (event_id);


ALTER TABLE ONLY tailpost.goose_version
    ADD CONSTRAINT goose_version_pkey PRIMARY KEY (id);


ALTER TABLE ONLY tailpost.group_controls
    ADD CONSTRAINT group_controls_pkey PRIMARY KEY (stream, group_name);


ALTER TABLE ONLY tailpost.horizons
    ADD CONSTRAINT horizons_pkey PRIMARY KEY (stream, source);


ALTER TABLE ONLY tailpost.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (event_id, group_name, stream);


ALTER TABLE ONLY tailpost.known_controls
    ADD CONSTRAINT known_controls_pkey PRIMARY KEY (stream, group_name);


ALTER TABLE ONLY tailpost.lanes
    ADD CONSTRAINT lanes_pkey PRIMARY KEY (stream, shard);


ALTER TABLE ONLY tailpost.leftovers
    ADD CONSTRAINT leftovers_pkey PRIMARY KEY (stream, batch);


ALTER TABLE ONLY tailpost.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (batch);


ALTER TABLE ONLY tailpost.outbox
    ADD CONSTRAINT outbox_event_id UNIQUE (event_id);


ALTER TABLE ONLY tailpost.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);


ALTER TABLE ONLY tailpost.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (key_id, n);


ALTER TABLE ONLY tailpost.published
    ADD CONSTRAINT published_pkey PRIMARY KEY (batch, id);


ALTER TABLE ONLY tailpost.relay
    ADD CONSTRAINT relay_pkey PRIMARY KEY (one);


ALTER TABLE ONLY tailpost.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (stream);


ALTER TABLE ONLY tailpost.waiting_keys
    ADD CONSTRAINT waiting_keys_pkey PRIMARY KEY (id);


CREATE INDEX dead_letters_group ON tailpost.dead_letters USING btree (group_name, stream, retry);


CREATE INDEX dead_letters_retry ON tailpost.dead_letters USING btree (group_name, stream, id) WHERE retry;


CREATE INDEX delayed_due ON tailpost.delayed USING btree (deliver_at, id);


CREATE INDEX inbox_age ON tailpost.inbox USING btree (group_name, stream, processed_at);


CREATE INDEX leftovers_batch ON tailpost.leftovers USING btree (batch);


CREATE INDEX log_created_at ON tailpost.log USING btree (created_at);


CREATE INDEX outbox_txid ON tailpost.outbox USING btree (txid);


CREATE INDEX parked_event_id ON tailpost.parked USING btree (event_id);


CREATE INDEX waiting_keys_due ON tailpost.waiting_keys USING btree (group_name, stream, due);


CREATE INDEX waiting_keys_letter ON tailpost.waiting_keys USING btree (letter) WHERE (letter IS NOT NULL);


-- PostgreSQL database dump complete
