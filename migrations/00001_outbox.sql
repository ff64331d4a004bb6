-- What producers see: the outbox, delayed events, and the functions that write them.

-- +goose Up
CREATE SCHEMA IF NOT EXISTS tailpost;

-- One expression and no FROM, so that Postgres inlines it: 5 µs a call in place of 75.
CREATE FUNCTION tailpost.uuidv7() RETURNS uuid LANGUAGE sql VOLATILE
RETURN encode(set_bit(set_bit(overlay(uuid_send(gen_random_uuid())
    PLACING substr(int8send(floor(date_part('epoch', clock_timestamp()) * 1000)::bigint), 3)
    FROM 1 FOR 6), 52, 1), 53, 1), 'hex')::uuid;

-- +goose StatementBegin
CREATE FUNCTION tailpost.refuse(problem text, cure text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = 'tailpost: ' || problem, HINT = cure;
END $$;

CREATE FUNCTION tailpost.check_stream(stream text) RETURNS boolean LANGUAGE plpgsql AS $$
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

-- One function in one CHECK: every INSERT parses a table's constraints anew, and this costs
-- half of what a CHECK for each limit would.
CREATE FUNCTION tailpost.check_event(stream text, key text, type text, event_id text, headers jsonb, payload bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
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
END $$;
-- +goose StatementEnd

CREATE TABLE tailpost.outbox (
    -- Order rests on ids that rise across sessions: never give this sequence a cache.
    id         bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    txid       xid8 NOT NULL DEFAULT pg_current_xact_id(),
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    event_id   text COLLATE "C" NOT NULL DEFAULT tailpost.uuidv7() CONSTRAINT outbox_event_id UNIQUE,
    stream     text COLLATE "C" NOT NULL,
    key        text NOT NULL DEFAULT '',
    type       text NOT NULL DEFAULT '',
    headers    jsonb,
    payload    bytea NOT NULL,
    CONSTRAINT outbox_limits CHECK (tailpost.check_event(stream, key, type, event_id, headers, payload))
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX outbox_txid ON tailpost.outbox (txid);

CREATE TABLE tailpost.delayed (
    id         bigint GENERATED ALWAYS AS IDENTITY,
    txid       xid8 NOT NULL DEFAULT pg_current_xact_id(),
    deliver_at timestamptz NOT NULL,
    event_id   text COLLATE "C" CONSTRAINT delayed_event_id PRIMARY KEY,
    stream     text COLLATE "C" NOT NULL,
    key        text NOT NULL,
    type       text NOT NULL,
    headers    jsonb,
    payload    bytea NOT NULL,
    CONSTRAINT delayed_limits CHECK (tailpost.check_event(stream, key, type, event_id, headers, payload))
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX delayed_due ON tailpost.delayed (deliver_at, id);

-- +goose StatementBegin
CREATE FUNCTION tailpost.emit(stream text, payload bytea, key text DEFAULT '', type text DEFAULT '',
    event_id text DEFAULT NULL, headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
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
-- +goose StatementEnd

-- A bare literal resolves to this one, so its backslashes stay as typed.
CREATE FUNCTION tailpost.emit(stream text, payload text, key text DEFAULT '', type text DEFAULT '',
    event_id text DEFAULT NULL, headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE sql
RETURN tailpost.emit(stream, convert_to(payload, 'UTF8'), key, type, event_id, headers, deliver_at);

CREATE FUNCTION tailpost.emit(stream text, payload json, key text DEFAULT '', type text DEFAULT '',
    event_id text DEFAULT NULL, headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE sql
RETURN tailpost.emit(stream, payload::text, key, type, event_id, headers, deliver_at);

CREATE FUNCTION tailpost.emit(stream text, payload jsonb, key text DEFAULT '', type text DEFAULT '',
    event_id text DEFAULT NULL, headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE sql
RETURN tailpost.emit(stream, payload::text, key, type, event_id, headers, deliver_at);

-- +goose StatementBegin
CREATE FUNCTION tailpost.cancel(event_id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM tailpost.delayed d WHERE d.event_id = cancel.event_id;
    RETURN FOUND;
END $$;

-- Moves delayed events into the outbox. One whose id the outbox already holds is the same event
-- by definition, and is dropped as repeated.
CREATE FUNCTION tailpost.undelay(ids text[]) RETURNS TABLE (due_id text, repeated boolean) LANGUAGE sql AS $$
    WITH due AS (
        DELETE FROM tailpost.delayed WHERE event_id = ANY (ids) RETURNING *
    ), written AS (
        INSERT INTO tailpost.outbox (event_id, stream, key, type, headers, payload)
        SELECT event_id, stream, key, type, headers, payload FROM due ORDER BY deliver_at, id
        ON CONFLICT (event_id) DO NOTHING RETURNING event_id
    )
    SELECT event_id, event_id NOT IN (SELECT event_id FROM written) FROM due
$$;

-- Moves a bounded number of the events that have fallen due.
CREATE FUNCTION tailpost.promote() RETURNS TABLE (due_id text, repeated boolean) LANGUAGE plpgsql
SET lock_timeout = '20ms' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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
-- +goose StatementEnd

-- Programs ask this, not a version table, which belongs to whichever tool ran the migrations.
CREATE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 1;
