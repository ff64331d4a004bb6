-- A dead letter holds its key. One that does not says so.

-- +goose Up
-- Its key went on without it, so a retry may apply it after newer events of that key.
ALTER TABLE tailpost.dead_letters ADD may_be_overtaken boolean NOT NULL DEFAULT false;

-- An entry that could not be decoded has no key here, although its event may have one.
UPDATE tailpost.dead_letters d SET may_be_overtaken = true
WHERE (key <> '' OR error LIKE 'decode: %') AND NOT EXISTS (
    SELECT FROM tailpost.waiting_keys k
    WHERE k.letter = d.event_id AND ARRAY[k.group_name, k.stream] = ARRAY[d.group_name, d.stream] OFFSET 0);

-- This says whether an operator's burial holds the key. Running consumers keep it as they are configured.
UPDATE tailpost.waiting_keys SET holds = true WHERE NOT holds;

DROP FUNCTION tailpost.bury;

-- +goose StatementBegin
-- Makes a dead letter of an entry or, given its number, of a parked event. With hold, its key waits for it.
CREATE FUNCTION tailpost.bury(for_group text, for_stream text, dead_id text, key_id bytea, number bigint, hold boolean,
    whole_key bytea, key_route bigint, shown_key text, event_type text, entry text, cause text, failures int,
    entry_fields bytea[], overtakable boolean)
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
    INSERT INTO tailpost.dead_letters (group_name, stream, event_id, key, type, entry_id, error, attempts, fields, may_be_overtaken)
    VALUES (for_group, for_stream, dead_id, shown_key, event_type, entry, cause, failures, entry_fields, overtakable)
    ON CONFLICT DO NOTHING;
    IF hold THEN
        INSERT INTO tailpost.waiting_keys (id, group_name, stream, key, route, holds, letter)
        VALUES (key_id, for_group, for_stream, whole_key, key_route, true, dead_id)
        ON CONFLICT (id) DO UPDATE SET letter = dead_id, due = NULL;
    ELSIF number > 0 THEN
        UPDATE tailpost.waiting_keys SET due = clock_timestamp() WHERE id = key_id;
    END IF;
    RETURN verdict;
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 8;
