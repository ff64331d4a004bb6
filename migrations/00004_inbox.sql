-- What consumers keep: processed ids and dead letters.

-- +goose Up
CREATE TABLE tailpost.inbox (
    group_name   text COLLATE "C",
    stream       text COLLATE "C",
    event_id     text COLLATE "C",
    processed_at timestamptz NOT NULL DEFAULT now(),
    -- It was a dead letter, and an operator gave it up.
    discarded    boolean NOT NULL DEFAULT false,
    PRIMARY KEY (event_id, group_name, stream)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX inbox_age ON tailpost.inbox (group_name, stream, processed_at);

-- For each database that feeds a stream: no event that was sequenced before `since` can come
-- again. Kept here because an emptied Redis no longer knows who feeds it.
CREATE TABLE tailpost.horizons (
    stream text COLLATE "C",
    source text COLLATE "C",
    since  timestamptz NOT NULL,
    PRIMARY KEY (stream, source)
);

CREATE TABLE tailpost.dead_letters (
    id         bigint GENERATED ALWAYS AS IDENTITY,
    group_name text COLLATE "C",
    stream     text COLLATE "C",
    event_id   text COLLATE "C",
    key        text NOT NULL,
    type       text NOT NULL,
    entry_id   text NOT NULL,
    -- The entry as Redis held it: name, value, name, value.
    fields     bytea[] NOT NULL,
    error      text NOT NULL,
    attempts   int NOT NULL,
    died_at    timestamptz NOT NULL DEFAULT now(),
    retry      boolean NOT NULL DEFAULT false,
    PRIMARY KEY (event_id, group_name, stream)
);
CREATE INDEX dead_letters_retry ON tailpost.dead_letters (group_name, stream, id) WHERE retry;

-- +goose StatementBegin
-- Makes the calling transaction fit to run a handler. It ends by itself if its client freezes,
-- and it is durable by the time Redis hears of it.
CREATE FUNCTION tailpost.begin_handler(patience_ms int) RETURNS text LANGUAGE sql VOLATILE
RETURN set_config('idle_in_transaction_session_timeout', patience_ms::text, true) || tailpost.commit_durably();

-- Records the ids and returns those that were new. It waits for a rival's transaction, but not long.
-- The timeout is set by hand, because with a SET clause Postgres walks all its settings on each call.
CREATE FUNCTION tailpost.claim(for_group text, for_stream text, ids text[], patience_ms int) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    fresh text[];
    usual text := current_setting('lock_timeout');
    settings text := tailpost.begin_handler(patience_ms) || set_config('lock_timeout', '500ms', true);
BEGIN
    IF cardinality(ids) = 1 THEN
        INSERT INTO tailpost.inbox VALUES (for_group, for_stream, ids[1]) ON CONFLICT DO NOTHING;
        fresh := CASE WHEN FOUND THEN ids ELSE '{}' END;
    ELSE
        -- Sorted, so that two rivals cannot deadlock.
        WITH claimed AS (
            INSERT INTO tailpost.inbox SELECT for_group, for_stream, id FROM unnest(ids) id ORDER BY id COLLATE "C"
            ON CONFLICT DO NOTHING RETURNING event_id
        ) SELECT coalesce(array_agg(event_id), '{}') INTO fresh FROM claimed;
    END IF;
    settings := set_config('lock_timeout', usual, true);
    RETURN fresh;
END $$;

-- COMMIT runs the query of every open WITH HOLD cursor. The kit opens one on this function and
-- closes it after the handler, so a handler's own COMMIT fails and rolls back.
CREATE FUNCTION tailpost.refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE = 'tailpost: a handler must not commit its transaction',
        HINT = 'Return nil, and the kit commits.';
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 4;
