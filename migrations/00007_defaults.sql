-- Makes the defaults safe, and stops the relays and consumers that do not have them. It is one file, so that a
-- database is never left where neither the older programs nor the newer can work. Nothing here locks the outbox,
-- so producers go on.

-- +goose Up
-- +goose StatementBegin

-- --------------------------------------------------------------------------------------------------------------
-- Stopping older programs. Each way in which they start work is removed, and no signature is reused.

DO $$
BEGIN
    -- Every running handler has written to the inbox, so this waits for them and lets no other start.
    -- Only consumers queue behind this lock, so the wait may be as long as a handler's default timeout.
    SET LOCAL lock_timeout = '35s';
    LOCK TABLE tailpost.inbox IN EXCLUSIVE MODE;
    -- The relay would queue behind these locks.
    SET LOCAL lock_timeout = '250ms';
    LOCK TABLE tailpost.log, tailpost.relay, tailpost.settings, tailpost.inbox, tailpost.dead_letters,
        tailpost.waiting, tailpost.waiting_keys, tailpost.known_controls;
END $$;

DROP FUNCTION tailpost.claim, tailpost.admit, tailpost.admit_one, tailpost.look, tailpost.unpark, tailpost.reclaim,
    tailpost.begin_handler;

-- These take a group's names, which do not tell one namespace from another.
DROP FUNCTION tailpost.confirm, tailpost.record, tailpost.give_back, tailpost.park, tailpost.take_due, tailpost.bury,
    tailpost.release, tailpost.discard, tailpost.census, tailpost.prune;

-- This one cannot record what a try has to do with an outage.
DROP FUNCTION tailpost.note;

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

-- Makes the calling transaction fit for a consumer's work. It ends by itself if its client freezes.
-- Its commit need not be durable: Redis hears of it only after a checkpoint, which is.
--
-- Each claim calls this after it has locked the inbox, so that it sees a migration for which it waited.
CREATE FUNCTION tailpost.begin_work(program int, patience_ms int) RETURNS text LANGUAGE sql VOLATILE
RETURN CASE WHEN tailpost.check_program(program) THEN
    set_config('idle_in_transaction_session_timeout', patience_ms::text, true)
END;

-- Older relays name the column holder to take or renew the lease, so both now fail. They save only
-- under the revision that they loaded, and cannot load another without taking the lease.
ALTER TABLE tailpost.relay
    DROP CONSTRAINT "this database has a namespace: upgrade the relay",
    DROP COLUMN controls_holder;
ALTER TABLE tailpost.relay RENAME COLUMN holder TO holder_id;
UPDATE tailpost.relay SET revision = gen_random_uuid();

DROP FUNCTION tailpost.promote();

-- Gives each role those of some privileges on the tables that it has on the model. It is dropped at the end.
CREATE PROCEDURE tailpost.copy_grants(model regclass, privileges text[], tables text) LANGUAGE plpgsql AS $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT acl.privilege_type AS privilege,
               CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS role
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) acl
        WHERE oid = model AND acl.privilege_type = ANY (privileges)
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', granted.privilege, tables, granted.role);
    END LOOP;
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- Subscriptions. All that a consumer stores belongs to one group of one stream of one namespace.

-- A row outlives its group, because a consumer that still runs has its id.
CREATE TABLE tailpost.subscriptions (
    id          int PRIMARY KEY,
    -- NULL for a group that this migration found, until a consumer adopts it.
    namespace   text COLLATE "C",
    stream      text COLLATE "C" NOT NULL,
    group_name  text COLLATE "C" NOT NULL,
    -- The latest control that its consumers have seen, for when Redis has lost it. The year 1 means no start.
    revision    bigint NOT NULL DEFAULT 0,
    paused      boolean NOT NULL DEFAULT false,
    start_at    timestamptz NOT NULL DEFAULT '0001-01-01 00:00+00',
    -- Set for a group that this migration found. Its ids up to then may have come from any namespace.
    migrated_at timestamptz,
    -- Set while the group in another namespace copies those ids: the last that it has looked at.
    copy_after  bytea,
    -- When its ids were last purged. After that, its handler may run again for the same events.
    purged_at   timestamptz,
    UNIQUE (stream, group_name, namespace)
);

-- The id is a hash of the names. With a serial number, a database that went back in time could give the id that a
-- running consumer has to another subscription.
CREATE FUNCTION tailpost.add_subscription(for_namespace text, for_stream text, for_group text)
RETURNS tailpost.subscriptions LANGUAGE plpgsql AS $$
DECLARE
    new_id int := hashtext(ARRAY[for_namespace, for_stream, for_group]::text COLLATE "C") & 1073741823;
    added tailpost.subscriptions;
BEGIN
    WHILE EXISTS (SELECT FROM tailpost.subscriptions WHERE id = new_id) LOOP
        new_id := new_id + 1;
    END LOOP;
    INSERT INTO tailpost.subscriptions (id, namespace, stream, group_name)
    VALUES (new_id, for_namespace, for_stream, for_group)
    RETURNING * INTO added;
    RETURN added;
END $$;

SELECT count(tailpost.add_subscription(NULL, stream, group_name)) FROM (
    SELECT stream, group_name FROM (SELECT DISTINCT stream, group_name FROM tailpost.inbox) with_ids
    UNION SELECT stream, group_name FROM tailpost.dead_letters
    UNION SELECT stream, group_name FROM tailpost.waiting_keys
    UNION SELECT stream, group_name FROM tailpost.known_controls) found;
UPDATE tailpost.subscriptions SET migrated_at = clock_timestamp();
UPDATE tailpost.subscriptions s SET revision = known.revision, paused = known.paused, start_at = known.start_at
FROM tailpost.known_controls known WHERE (known.stream, known.group_name) = (s.stream, s.group_name);
DROP TABLE tailpost.known_controls;

ALTER TABLE tailpost.dead_letters ADD subscription int;
UPDATE tailpost.dead_letters d SET subscription = s.id
FROM tailpost.subscriptions s WHERE (s.stream, s.group_name) = (d.stream, d.group_name);
ALTER TABLE tailpost.dead_letters DROP group_name, DROP stream, ADD PRIMARY KEY (event_id, subscription);
CREATE INDEX dead_letters_retry ON tailpost.dead_letters (subscription, retry, id);

-- A parked event belongs to the subscription of its key.
ALTER TABLE tailpost.waiting_keys
    ADD subscription int,
    -- See "Loading parked keys" below.
    ADD trouble text,
    ADD trouble_type text COLLATE "C";
UPDATE tailpost.waiting_keys k SET subscription = s.id
FROM tailpost.subscriptions s WHERE (s.stream, s.group_name) = (k.stream, k.group_name);

-- Each waiting key with its oldest parked event, if it has one.
CREATE OR REPLACE VIEW tailpost.waiting AS
SELECT k.id, s.group_name, s.stream, k.since, k.due, k.letter, k.holds,
       head.n, head.event_id, head.key, head.type, head.attempts, head.strikes, head.error,
       coalesce(k.last - head.n + 1, 0) AS events, coalesce(k.bytes - head.bytes_before, 0) AS bytes,
       k.subscription, s.namespace, k.trouble
FROM tailpost.waiting_keys k
LEFT JOIN tailpost.subscriptions s ON s.id = k.subscription
LEFT JOIN LATERAL (
    SELECT * FROM tailpost.parked p WHERE p.key_id = k.id AND p.n >= k.first ORDER BY p.n LIMIT 1) head ON true;

ALTER TABLE tailpost.waiting_keys DROP group_name, DROP stream, ALTER subscription SET NOT NULL;
CREATE INDEX waiting_keys_due ON tailpost.waiting_keys (subscription, due);


-- --------------------------------------------------------------------------------------------------------------
-- A smaller inbox.

-- An event id as the inbox has it: a canonical UUID as a zero byte and 16 more, and any other id as its text, which
-- never has a zero byte.
CREATE FUNCTION tailpost.pack_id(id text) RETURNS bytea LANGUAGE sql STABLE
RETURN CASE
    WHEN id COLLATE "C" LIKE '________-____-____-____-____________'
         AND octet_length(replace(id, '-', '')) = 32
         AND id COLLATE "C" !~ '[^0-9a-f-]'
    THEN '\x00'::bytea || uuid_send(id::uuid)
    ELSE convert_to(id, 'SQL_ASCII')
END;

CREATE FUNCTION tailpost.unpack_id(packed bytea) RETURNS text LANGUAGE sql STABLE
RETURN CASE
    WHEN substr(packed, 1, 1) = '\x00' THEN encode(substr(packed, 2), 'hex')::uuid::text
    ELSE convert_from(packed, 'SQL_ASCII')
END;

-- The index of ages has times in steps of ten seconds, because a B-tree stores equal values only once.
CREATE FUNCTION tailpost.age_step(at timestamptz) RETURNS timestamptz LANGUAGE sql IMMUTABLE
RETURN date_bin('10 s', at, '2000-01-01 00:00+00');

ALTER TABLE tailpost.inbox RENAME TO old_inbox;

-- The columns are in the order that needs no padding.
CREATE TABLE tailpost.inbox (
    processed_at timestamptz NOT NULL DEFAULT now(),
    -- A hash of the event's key, type and payload, which tells it from another event with the same id.
    -- NULL matches any event. That is for an id that was migrated, erased or derived from a cause.
    fingerprint  bigint,
    subscription int NOT NULL,
    -- It was a dead letter, and an operator gave it up.
    discarded    boolean NOT NULL DEFAULT false,
    event_id     bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- Copies some pages at a time, only so as to tell how far it has got.
DO $$
DECLARE
    pages CONSTANT bigint := pg_relation_size('tailpost.old_inbox') / current_setting('block_size')::int;
    pages_at_once CONSTANT bigint := greatest(pages / 20 + 1, 256);
    first_page bigint := 0;
    from_row tid;
    to_row tid;
BEGIN
    WHILE first_page < pages LOOP
        from_row := format('(%s,0)', first_page);
        to_row := format('(%s,0)', first_page + pages_at_once);
        INSERT INTO tailpost.inbox (processed_at, subscription, discarded, event_id)
        SELECT old_row.processed_at, s.id, old_row.discarded, tailpost.pack_id(old_row.event_id)
        FROM tailpost.old_inbox old_row JOIN tailpost.subscriptions s USING (stream, group_name)
        WHERE old_row.ctid >= from_row AND old_row.ctid < to_row;
        first_page := first_page + pages_at_once;
        RAISE INFO 'tailpost: converted % percent of the processed ids', least(100 * first_page / pages, 100);
    END LOOP;
    IF pages > 0 THEN
        RAISE INFO 'tailpost: indexing the processed ids';
    END IF;
END $$;

-- Roles that exist go on working. Whoever may read or add ids may do the same to their subscriptions.
CALL tailpost.copy_grants('tailpost.old_inbox', '{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,REFERENCES,TRIGGER}', 'tailpost.inbox');
CALL tailpost.copy_grants('tailpost.old_inbox', '{SELECT,INSERT,UPDATE}', 'tailpost.subscriptions');

DROP TABLE tailpost.old_inbox;
ALTER TABLE tailpost.inbox ADD PRIMARY KEY (event_id, subscription);
-- Every row meets the condition. But only a statement that repeats it can use this index, so the planner never looks
-- an id up here, whatever its statistics say.
CREATE INDEX inbox_age ON tailpost.inbox (subscription, tailpost.age_step(processed_at))
WHERE processed_at < 'infinity';
CREATE INDEX inbox_discarded ON tailpost.inbox (subscription, event_id) WHERE discarded;


-- --------------------------------------------------------------------------------------------------------------
-- Subscribing.

-- Returns a group's subscription. It writes only if that is new, or has yet to be adopted.
CREATE FUNCTION tailpost.subscribe(for_namespace text, for_stream text, for_group text) RETURNS tailpost.subscriptions
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    own tailpost.subscriptions;
BEGIN
    SELECT * INTO own FROM tailpost.subscriptions
    WHERE stream = for_stream AND group_name = for_group AND namespace = for_namespace;
    IF FOUND THEN
        RETURN own;
    END IF;

    -- This also finds the row of a rival for whom it has waited.
    PERFORM pg_advisory_xact_lock(1952541036, 22), tailpost.commit_durably();
    UPDATE tailpost.subscriptions SET namespace = for_namespace
    WHERE stream = for_stream AND group_name = for_group AND coalesce(namespace, for_namespace) = for_namespace
    RETURNING * INTO own;
    IF FOUND THEN
        RETURN own;
    END IF;

    own := tailpost.add_subscription(for_namespace, for_stream, for_group);
    PERFORM FROM tailpost.subscriptions original, LATERAL (
        SELECT FROM tailpost.inbox
        WHERE subscription = original.id AND processed_at < 'infinity'
          AND tailpost.age_step(processed_at) <= original.migrated_at
        ORDER BY tailpost.age_step(processed_at) LIMIT 1) migrated_id
    WHERE original.stream = for_stream AND original.group_name = for_group;
    IF FOUND THEN
        UPDATE tailpost.subscriptions SET copy_after = '' WHERE id = own.id RETURNING * INTO own;
    END IF;
    RETURN own;
END $$;

-- Copies some of the migrated ids that the group has adopted in another namespace, since they may be this one's.
-- It says whether there may be more.
CREATE FUNCTION tailpost.copy_migrated_ids(for_subscription int) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    own tailpost.subscriptions;
    original tailpost.subscriptions;
    last_id bytea;
BEGIN
    SELECT * INTO own FROM tailpost.subscriptions WHERE id = for_subscription AND copy_after IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    SELECT * INTO original FROM tailpost.subscriptions
    WHERE stream = own.stream AND group_name = own.group_name AND migrated_at IS NOT NULL;

    SELECT (array_agg(event_id))[count(*)] INTO last_id
    FROM (SELECT event_id FROM tailpost.inbox WHERE event_id > own.copy_after ORDER BY event_id LIMIT 10000) next;

    -- What has been erased since the migration has no fingerprint either. A parked event's id is dated far ahead.
    INSERT INTO tailpost.inbox (processed_at, subscription, discarded, event_id)
    SELECT least(processed_at, now()), for_subscription, discarded, event_id FROM tailpost.inbox
    WHERE event_id > own.copy_after AND event_id <= last_id AND subscription = original.id
      AND fingerprint IS NULL AND (NOT discarded OR processed_at <= original.migrated_at)
    ON CONFLICT DO NOTHING;

    UPDATE tailpost.subscriptions SET copy_after = last_id WHERE id = for_subscription;
    RETURN last_id IS NOT NULL;
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- Claims. These functions answer with a letter for each event:
--   n  new: it is claimed, and the transaction must apply or bury it
--   k  known: it has been applied, parked or buried before
--   w  its key waits, so it must not run
--   r  reused: a different event has its id, so it must be buried under an id of its own
--   a  it comes after a reused one of its key, so it must not run yet
-- They turn sequential scans off, because a plan made while a table was empty is kept as it fills.
-- Where they name a dead letter or a key, "subscription + 0" keeps the planner off the indexes that begin with it.

-- Records the ids and returns those that were new, packed. Sorted, so that two rivals cannot deadlock.
CREATE FUNCTION tailpost.record(for_subscription int, ids text[], fingerprints bigint[], at timestamptz) RETURNS bytea[]
LANGUAGE plpgsql SET lock_timeout = '500ms' AS $$
DECLARE
    new_ids bytea[];
BEGIN
    WITH claimed AS (
        INSERT INTO tailpost.inbox (processed_at, fingerprint, subscription, event_id)
        SELECT at, e.fingerprint, for_subscription, tailpost.pack_id(e.id) AS packed
        FROM unnest(ids, fingerprints) e (id, fingerprint) ORDER BY packed
        ON CONFLICT DO NOTHING RETURNING event_id
    )
    SELECT coalesce(array_agg(event_id), '{}') INTO new_ids FROM claimed;
    RETURN new_ids;
END $$;

-- Undoes the claims of entries that the transaction is not going to reach.
CREATE FUNCTION tailpost.give_back(for_subscription int, ids text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    DELETE FROM tailpost.inbox
    WHERE event_id = ANY (ARRAY(SELECT tailpost.pack_id(id) FROM unnest(ids) id)) AND subscription = for_subscription;
END $$;

-- The id that an event gets if a different event has the one that it came with. Go's store.Item makes the same.
CREATE FUNCTION tailpost.reused_id(id text, fingerprint bigint) RETURNS text LANGUAGE sql IMMUTABLE
RETURN id || '~reused-' || lpad(to_hex(fingerprint), 16, '0');

-- Says whether a different event has the id, and this one has yet to be recorded under an id of its own.
CREATE FUNCTION tailpost.is_reused(for_subscription int, id text, own_fingerprint bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    own_id CONSTANT text := tailpost.reused_id(id, own_fingerprint);
BEGIN
    PERFORM FROM tailpost.inbox
    WHERE event_id = tailpost.pack_id(id) AND subscription = for_subscription AND fingerprint <> own_fingerprint;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM FROM tailpost.inbox WHERE event_id = tailpost.pack_id(own_id) AND subscription = for_subscription;
    RETURN NOT FOUND;
END $$;

-- Keeps an id for as long as the event that has reused it could come again. Without it, that event would pass for new.
CREATE FUNCTION tailpost.renew_id(for_subscription int, id text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE tailpost.inbox SET processed_at = greatest(processed_at, now())
    WHERE event_id = tailpost.pack_id(id) AND subscription = for_subscription;
END $$;

-- Claims entries of a stream. The keys are looked up after the wait for the ids, in a fresh
-- snapshot: whoever had an id may have parked its event, which the key's next must not overtake.
CREATE FUNCTION tailpost.claim_entries(for_subscription int, ids text[], fingerprints bigint[], keys bytea[],
    program int, patience_ms int)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    new_ids bytea[];
    waiting bytea[];
    settings text;
    verdicts text;
    unused_ids text[];
BEGIN
    new_ids := tailpost.record(for_subscription, ids, fingerprints, now());
    waiting := ARRAY(SELECT id FROM tailpost.waiting_keys WHERE id = ANY (keys));
    settings := tailpost.begin_work(program, patience_ms);
    IF cardinality(new_ids) = cardinality(ids) AND cardinality(waiting) = 0 THEN
        RETURN repeat('n', cardinality(ids));
    END IF;

    WITH event AS MATERIALIZED (
        SELECT id, key, i, CASE
            WHEN tailpost.pack_id(id) IN (SELECT unnest(new_ids)) THEN 'n'
            WHEN tailpost.is_reused(for_subscription, id, fingerprint) THEN 'r'
            ELSE 'k'
        END AS by_id
        FROM unnest(ids, fingerprints, keys) WITH ORDINALITY e (id, fingerprint, key, i)
    ), judged AS (
        SELECT id, i, by_id, CASE
            WHEN by_id = 'k' THEN 'k'
            WHEN key IN (SELECT unnest(waiting)) THEN 'w'
            WHEN bool_or(by_id = 'r') OVER earlier THEN 'a'
            ELSE by_id
        END AS verdict
        FROM event
        WINDOW earlier AS (PARTITION BY key ORDER BY i ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    )
    SELECT string_agg(verdict, '' ORDER BY i), array_agg(id) FILTER (WHERE by_id = 'n' AND verdict <> 'n')
    INTO verdicts, unused_ids FROM judged;
    IF unused_ids IS NOT NULL THEN
        PERFORM tailpost.give_back(for_subscription, unused_ids);
    END IF;
    RETURN verdicts;
END $$;

-- The same for one entry, and it checks the ticket too. Most events come this way, and Postgres sets up each query and
-- expression anew in every transaction. So one statement claims the usual event, and claim_entries judges any other.
--
-- One snapshot is enough here. A rival that parks this event records its id, so the statement then claims nothing.
-- If a rival has parked the key's previous event, the claim of that event has waited for the rival's commit.
CREATE FUNCTION tailpost.claim_entry(for_subscription int, new_id text, new_fingerprint bigint, key_id bytea,
    program int, patience_ms int, presented text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '500ms' AS $$
DECLARE
    settings text;
BEGIN
    INSERT INTO tailpost.inbox (fingerprint, subscription, event_id)
    SELECT new_fingerprint, for_subscription, tailpost.pack_id(new_id)
    FROM tailpost.current_ticket
    WHERE ticket = presented AND NOT EXISTS (SELECT FROM tailpost.waiting_keys WHERE id = key_id)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        settings := tailpost.begin_work(program, patience_ms);
        RETURN 'n';
    END IF;

    PERFORM tailpost.check_ticket(presented);
    RETURN tailpost.claim_entries(
        for_subscription, ARRAY[new_id], ARRAY[new_fingerprint], ARRAY[key_id], program, patience_ms);
END $$;

-- Answers as claim_entry would for each of the entries, from one snapshot, and claims nothing.
CREATE FUNCTION tailpost.look_up(for_subscription int, ids text[], fingerprints bigint[], keys bytea[]) RETURNS text
LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    verdicts text;
BEGIN
    WITH event AS MATERIALIZED (
        SELECT e.key, e.i, CASE
            WHEN known.event_id IS NULL THEN 'n'
            WHEN (known.fingerprint <> e.fingerprint) IS NOT true THEN 'k'
            WHEN tailpost.is_reused(for_subscription, e.id, e.fingerprint) THEN 'r'
            ELSE 'k'
        END AS by_id
        FROM unnest(ids, fingerprints, keys) WITH ORDINALITY e (id, fingerprint, key, i)
        LEFT JOIN LATERAL (
            SELECT event_id, fingerprint FROM tailpost.inbox
            WHERE event_id = tailpost.pack_id(e.id) AND subscription = for_subscription OFFSET 0) known ON true
    )
    SELECT string_agg(CASE
        WHEN by_id = 'k' THEN 'k'
        WHEN EXISTS (SELECT FROM tailpost.waiting_keys k WHERE k.id = event.key OFFSET 0) THEN 'w'
        ELSE by_id
    END, '' ORDER BY i)
    INTO verdicts FROM event;
    RETURN verdicts;
END $$;

-- Claims parked events, by deleting their rows. A key's numbers start again once it has gone on,
-- so each event must match by its id too.
CREATE FUNCTION tailpost.claim_parked(for_subscription int, ids text[], keys bytea[], numbers bigint[],
    program int, patience_ms int) RETURNS text
LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    verdicts text := '';
    waiting_key record;
BEGIN
    FOR i IN 1 .. cardinality(ids) LOOP
        IF i = 1 OR keys[i] <> keys[i - 1] THEN
            SELECT letter IS NULL AS may_run, last INTO waiting_key
            FROM tailpost.waiting_keys WHERE id = keys[i] FOR UPDATE;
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
        WHERE event_id = tailpost.pack_id(ids[i]) AND subscription = for_subscription;
        IF numbers[i] = waiting_key.last THEN
            PERFORM tailpost.settle(ARRAY[keys[i]]);
        END IF;
    END LOOP;
    PERFORM tailpost.begin_work(program, patience_ms);
    RETURN verdicts;
END $$;

-- Claims a dead letter that is to be retried. Its id is recorded already, so deleting the letter is
-- the claim. An entry that could not be decoded was buried under another id than its own.
CREATE FUNCTION tailpost.claim_letter(for_subscription int, letter_id text, own_id text, own_fingerprint bigint,
    program int, patience_ms int)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' AS $$
DECLARE
    verdict text := 'n';
    new_ids bytea[];
BEGIN
    PERFORM FROM tailpost.dead_letters
    WHERE event_id = letter_id AND subscription + 0 = for_subscription AND retry::int = 1 FOR UPDATE;
    IF NOT FOUND THEN
        PERFORM tailpost.begin_work(program, patience_ms);
        RETURN 'k';
    END IF;

    IF own_id <> letter_id THEN
        new_ids := tailpost.record(for_subscription, ARRAY[own_id], ARRAY[own_fingerprint], now());
        IF new_ids = '{}' THEN
            verdict := CASE WHEN tailpost.is_reused(for_subscription, own_id, own_fingerprint) THEN 'r' ELSE 'k' END;
        END IF;
    END IF;
    IF verdict = 'r' THEN
        PERFORM tailpost.renew_id(for_subscription, own_id);
    ELSE
        DELETE FROM tailpost.dead_letters WHERE event_id = letter_id AND subscription + 0 = for_subscription;
        UPDATE tailpost.inbox SET processed_at = now()
        WHERE event_id = tailpost.pack_id(letter_id) AND subscription = for_subscription;
        PERFORM tailpost.release(for_subscription, ARRAY[letter_id]);
    END IF;
    PERFORM tailpost.begin_work(program, patience_ms);
    RETURN verdict;
END $$;

-- Parks entries. One with a wait begins its key's; any other only follows a key that waits already.
-- Besides n and k it answers f, if the key does not wait, and b, if another transaction has it.
-- An event that reuses an id is parked under an id of its own, so that it dies in its turn.
CREATE FUNCTION tailpost.park(for_subscription int, hold_keys boolean, ids text[], fingerprints bigint[], keys bytea[],
    whole_keys bytea[], routes bigint[], waits_ms bigint[], entry_ids text[], shown_keys text[], types text[],
    entries bytea[], failures bigint[], strike_counts bigint[], errors text[], refundables bigint[],
    outage_starts_ms bigint[], troubles text[], trouble_types text[]) RETURNS text
LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- No consumer prunes an id with this date.
    while_parked CONSTANT timestamptz := '9999-01-01 00:00+00';
    locked bytea[];
    begun bytea[];
    wanted record;
    new_ids bytea[];
    reuser record;
    verdicts text;
BEGIN
    locked := ARRAY(SELECT id FROM tailpost.waiting_keys WHERE id = ANY (keys) FOR UPDATE SKIP LOCKED);
    WITH created AS (
        INSERT INTO tailpost.waiting_keys (id, subscription, key, route, holds, due)
        SELECT key, for_subscription, whole, route, hold_keys, clock_timestamp()
        FROM unnest(keys, whole_keys, routes, waits_ms) e (key, whole, route, wait)
        WHERE wait >= 0 AND NOT EXISTS (SELECT FROM tailpost.waiting_keys k WHERE k.id = e.key OFFSET 0) ORDER BY key
        ON CONFLICT DO NOTHING RETURNING id
    )
    SELECT coalesce(array_agg(id), '{}') INTO begun FROM created;
    locked := locked || begun;

    SELECT array_agg(id) AS ids, array_agg(fingerprint) AS fingerprints INTO wanted
    FROM unnest(ids, fingerprints, keys) e (id, fingerprint, key) WHERE key IN (SELECT unnest(locked));
    new_ids := tailpost.record(for_subscription, wanted.ids, wanted.fingerprints, while_parked);

    FOR reuser IN
        SELECT id, fingerprint, i FROM unnest(ids, fingerprints, keys) WITH ORDINALITY e (id, fingerprint, key, i)
        WHERE cardinality(new_ids) < cardinality(wanted.ids) AND key IN (SELECT unnest(locked))
          AND tailpost.is_reused(for_subscription, id, fingerprint)
    LOOP
        PERFORM tailpost.renew_id(for_subscription, reuser.id);
        ids[reuser.i] := tailpost.reused_id(reuser.id, reuser.fingerprint);
        new_ids := new_ids
            || tailpost.record(for_subscription, ARRAY[ids[reuser.i]], ARRAY[reuser.fingerprint], while_parked);
    END LOOP;

    -- Only the events that are new are numbered.
    WITH event AS (
        SELECT *, row_number() OVER run AS n, sum(octet_length(entry)) OVER run AS bytes
        FROM unnest(ids, keys, waits_ms, entry_ids, shown_keys, types, entries, failures, strike_counts, errors,
                    refundables, outage_starts_ms, troubles, trouble_types)
             WITH ORDINALITY e (id, key, wait, entry_id, shown_key, type, entry, attempts, strikes, error,
                                refundable, outage_start_ms, trouble, trouble_type, i)
        WHERE tailpost.pack_id(id) IN (SELECT unnest(new_ids))
        WINDOW run AS (PARTITION BY key ORDER BY i)
    ), added AS (
        INSERT INTO tailpost.parked
            (key_id, n, bytes_before, event_id, entry_id, key, type, fields, attempts, strikes, error,
             refundable, outage_start_ms)
        SELECT e.key, k.last + e.n, k.bytes + e.bytes - octet_length(e.entry),
               e.id, e.entry_id, e.shown_key, e.type, e.entry, e.attempts, e.strikes, e.error,
               e.refundable, e.outage_start_ms
        FROM event e, LATERAL (SELECT last, bytes FROM tailpost.waiting_keys WHERE id = e.key OFFSET 0) k
    )
    UPDATE tailpost.waiting_keys k
    SET last = k.last + t.events,
        bytes = k.bytes + t.bytes,
        due = CASE WHEN t.begins THEN clock_timestamp() + t.wait * interval '1 ms' ELSE k.due END,
        -- Keys that are parked together keep their order, so that the newest can be told.
        scheduled_at = CASE WHEN t.begins THEN statement_timestamp() + t.i * interval '1 us' ELSE k.scheduled_at END,
        trouble = CASE WHEN t.begins THEN t.trouble ELSE k.trouble END,
        trouble_type = CASE WHEN t.begins THEN t.trouble_type ELSE k.trouble_type END
    FROM (SELECT key, max(n) AS events, max(bytes) AS bytes, max(wait) AS wait, min(i) AS i,
                 max(wait) > 0 AND key IN (SELECT unnest(begun)) AS begins,
                 nullif(max(trouble), '') AS trouble, max(trouble_type) AS trouble_type
          FROM event GROUP BY key) t
    WHERE k.id = t.key AND k.id = ANY (locked);
    PERFORM tailpost.settle(begun);

    SELECT string_agg(CASE
        WHEN tailpost.pack_id(id) IN (SELECT unnest(new_ids)) THEN 'n'
        WHEN key IN (SELECT unnest(locked)) THEN 'k'
        WHEN EXISTS (SELECT FROM tailpost.waiting_keys k WHERE k.id = e.key OFFSET 0) THEN 'b'
        ELSE 'f'
    END, '' ORDER BY i)
    INTO verdicts FROM unnest(ids, keys) WITH ORDINALITY e (id, key, i);
    RETURN verdicts;
END $$;

-- Deletes some of a group's ids that are older than keep, and that no refill can bring back. The
-- minutes allow for the clocks of other servers. The id of a dead letter stays, and so does one that a letter has
-- reused, or a replay and a retry could both apply the event.
CREATE FUNCTION tailpost.prune(for_subscription int, after timestamptz, keep interval, most int,
    OUT deleted int, OUT reached timestamptz)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    for_stream CONSTANT text := (SELECT stream FROM tailpost.subscriptions WHERE id = for_subscription);
    horizon CONSTANT timestamptz := (SELECT min(since) FROM tailpost.horizons WHERE stream = for_stream);
    before CONSTANT timestamptz := least(now() - keep, horizon - interval '10 min');
BEGIN
    WITH gone AS (
        DELETE FROM tailpost.inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tailpost.inbox i
            WHERE subscription = for_subscription AND processed_at < 'infinity'
              AND tailpost.age_step(processed_at) BETWEEN after AND before AND processed_at < before
              AND NOT EXISTS (
                  SELECT FROM tailpost.dead_letters d
                  WHERE d.event_id = tailpost.unpack_id(i.event_id) AND d.subscription + 0 = for_subscription OFFSET 0)
              AND NOT EXISTS (
                  SELECT FROM tailpost.dead_letters d
                  WHERE d.event_id BETWEEN tailpost.reused_id(tailpost.unpack_id(i.event_id), 0)
                                       AND tailpost.reused_id(tailpost.unpack_id(i.event_id), -1)
                    AND d.subscription + 0 = for_subscription OFFSET 0)
            ORDER BY tailpost.age_step(processed_at) LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING processed_at
    )
    SELECT count(*), coalesce(tailpost.age_step(max(processed_at)), after) INTO deleted, reached FROM gone;
END $$;

-- Counts what a group has stored.
CREATE FUNCTION tailpost.census(for_subscription int, OUT database text, OUT letters bigint, OUT retries bigint,
    OUT parked bigint, OUT due bigint, OUT parked_bytes bigint, OUT keys bigint, OUT held_keys bigint,
    OUT oldest_id text, OUT oldest_key text, OUT oldest_error text, OUT oldest_since timestamptz)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    oldest bytea;
BEGIN
    database := tailpost.identity();
    SELECT count(*), count(*) FILTER (WHERE retry) INTO letters, retries
    FROM tailpost.dead_letters WHERE subscription = for_subscription;
    SELECT coalesce(sum(w.events), 0), coalesce(sum(w.events) FILTER (WHERE w.letter IS NULL), 0),
           coalesce(sum(w.bytes), 0), count(*), count(w.letter), min(w.since)
    INTO parked, due, parked_bytes, keys, held_keys, oldest_since
    FROM tailpost.waiting w WHERE w.subscription = for_subscription;

    SELECT id INTO oldest FROM tailpost.waiting_keys
    WHERE subscription = for_subscription AND since = oldest_since LIMIT 1;
    SELECT coalesce(d.event_id, w.event_id, ''), coalesce(d.key, w.key, ''), left(coalesce(d.error, w.error, ''), 500)
    INTO oldest_id, oldest_key, oldest_error
    FROM (SELECT) one
    LEFT JOIN tailpost.waiting w ON w.id = oldest
    LEFT JOIN LATERAL (
        SELECT * FROM tailpost.dead_letters
        WHERE event_id = w.letter AND subscription + 0 = for_subscription OFFSET 0) d ON true;
END $$;

-- Tells a consumer, whose role may not read tailpost.relay, which namespace its database has.
CREATE FUNCTION tailpost.namespace() RETURNS text LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (SELECT namespace FROM tailpost.relay);


-- --------------------------------------------------------------------------------------------------------------
-- A dead letter holds its key. One that does not says so.

-- Lets the keys go on that these dead letters held.
CREATE FUNCTION tailpost.release(for_subscription int, letters text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    keys bytea[];
BEGIN
    WITH released AS (
        UPDATE tailpost.waiting_keys SET letter = NULL, due = clock_timestamp()
        WHERE letter = ANY (letters) AND subscription + 0 = for_subscription RETURNING id
    )
    SELECT array_agg(id) INTO keys FROM released;
    IF keys IS NOT NULL THEN
        PERFORM tailpost.settle(keys);
    END IF;
END $$;

-- Notes that these letters, which the caller has deleted, were given up. Returns how many they are.
-- With erase, nothing of their content is kept.
CREATE FUNCTION tailpost.discard(for_subscription int, letters text[], erase boolean) RETURNS int
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE tailpost.inbox
    SET discarded = true, processed_at = now(), fingerprint = CASE WHEN NOT erase THEN fingerprint END
    WHERE event_id = ANY (ARRAY(SELECT tailpost.pack_id(id) FROM unnest(letters) id))
      AND subscription = for_subscription;
    PERFORM tailpost.release(for_subscription, letters);
    RETURN cardinality(letters);
END $$;

-- A dead letter's entry, or NULL if the letter has gone.
CREATE FUNCTION tailpost.letter_fields(for_subscription int, letter_id text) RETURNS bytea[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN (SELECT fields FROM tailpost.dead_letters WHERE event_id = letter_id AND subscription + 0 = for_subscription);
END $$;

-- A program of schema version 4 could remove a dead letter and leave its key held.
SELECT count(tailpost.release(subscription, letters)) FROM (
    SELECT subscription, array_agg(letter) AS letters FROM tailpost.waiting_keys k
    WHERE letter IS NOT NULL AND NOT EXISTS (
        SELECT FROM tailpost.dead_letters d WHERE (d.event_id, d.subscription) = (k.letter, k.subscription))
    GROUP BY subscription) stale;

-- Its key went on without it, so a retry may apply it after newer events of that key.
ALTER TABLE tailpost.dead_letters ADD may_be_overtaken boolean NOT NULL DEFAULT false;
ALTER TABLE tailpost.dead_letters ALTER may_be_overtaken DROP DEFAULT;

-- An entry that could not be decoded has no key here, although its event may have one.
UPDATE tailpost.dead_letters d SET may_be_overtaken = true
WHERE (key <> '' OR error LIKE 'decode: %') AND NOT EXISTS (
    SELECT FROM tailpost.waiting_keys k WHERE k.letter = d.event_id AND k.subscription + 0 = d.subscription OFFSET 0);

-- This says whether an operator's burial holds the key. Running consumers keep it as they are configured.
UPDATE tailpost.waiting_keys SET holds = true WHERE NOT holds;

-- Makes a dead letter of an entry or, given its number, of a parked event. With hold, its key waits for it.
-- If it answers r, the caller is to bury the event under an id of its own.
CREATE FUNCTION tailpost.bury(for_subscription int, dead_id text, dead_fingerprint bigint, key_id bytea, number bigint,
    hold boolean, whole_key bytea, key_route bigint, shown_key text, event_type text, entry text, cause text,
    failures int, entry_fields bytea[], overtakable boolean)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' AS $$
DECLARE
    -- The caller has checked its own version.
    program CONSTANT int := tailpost.schema_version();
    patience_ms CONSTANT int := 10000;
    verdict text;
BEGIN
    IF number = 0 THEN
        verdict := tailpost.claim_entries(
            for_subscription, ARRAY[dead_id], ARRAY[dead_fingerprint], ARRAY[key_id], program, patience_ms);
    ELSE
        verdict := tailpost.claim_parked(
            for_subscription, ARRAY[dead_id], ARRAY[key_id], ARRAY[number], program, patience_ms);
    END IF;
    IF verdict = 'r' THEN
        PERFORM tailpost.renew_id(for_subscription, dead_id);
    END IF;
    IF verdict <> 'n' THEN
        RETURN verdict;
    END IF;

    INSERT INTO tailpost.dead_letters
        (subscription, event_id, key, type, entry_id, error, attempts, fields, may_be_overtaken)
    VALUES (for_subscription, dead_id, shown_key, event_type, entry, cause, failures, entry_fields, overtakable)
    ON CONFLICT DO NOTHING;
    IF hold THEN
        INSERT INTO tailpost.waiting_keys (id, subscription, key, route, holds, letter)
        VALUES (key_id, for_subscription, whole_key, key_route, true, dead_id)
        ON CONFLICT (id) DO UPDATE SET letter = dead_id, due = NULL, trouble = NULL;
    ELSIF number > 0 THEN
        UPDATE tailpost.waiting_keys SET due = clock_timestamp(), trouble = NULL WHERE id = key_id;
    END IF;
    RETURN verdict;
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- Waits that outlast a change of the clock.

-- When due was last set. The first default spares the rows that exist a rewrite.
ALTER TABLE tailpost.waiting_keys ADD scheduled_at timestamptz NOT NULL DEFAULT now();
ALTER TABLE tailpost.waiting_keys ALTER scheduled_at SET DEFAULT clock_timestamp();
CREATE INDEX waiting_keys_scheduled_at ON tailpost.waiting_keys (scheduled_at);

CREATE FUNCTION tailpost.note_scheduling() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.scheduled_at := clock_timestamp();
    RETURN NEW;
END $$;

CREATE TRIGGER note_scheduling BEFORE UPDATE OF due ON tailpost.waiting_keys
FOR EACH ROW WHEN (NEW.due IS DISTINCT FROM OLD.due AND NEW.scheduled_at = OLD.scheduled_at)
EXECUTE FUNCTION tailpost.note_scheduling();

-- --------------------------------------------------------------------------------------------------------------
-- Loading parked keys, and keys that wait for an outage.
--
-- No outage is stored. A key only says what its wait has to do with the type of events in trouble_type:
--
--   trouble     Its oldest event                                     It is loaded before it is due
--   untried     waits for the end of an outage, and was not tried    as a probe, or if the consumer knows of no
--   tried       waits for the end of an outage, and has failed       such outage. It is due in a century
--   refundable  has failures that an outage would take back          if the consumer knows of such an outage

ALTER TABLE tailpost.parked
    ADD refundable int NOT NULL DEFAULT 0,
    -- In milliseconds since 1970 by the consumer's clock, or zero.
    ADD outage_start_ms bigint NOT NULL DEFAULT 0;

-- No other index has either order, so no plan that needs one depends on statistics.
CREATE INDEX waiting_keys_troubled_by_time
ON tailpost.waiting_keys (subscription, trouble_type, trouble, (scheduled_at AT TIME ZONE 'UTC'))
WHERE trouble IS NOT NULL;
CREATE INDEX waiting_keys_troubled_by_route ON tailpost.waiting_keys (subscription, trouble_type, trouble, route)
WHERE trouble IS NOT NULL;

-- Records what became of parked events' tries. A wait that is not negative sets what the key waits for.
CREATE FUNCTION tailpost.note(ids text[], keys bytea[], numbers bigint[], waits_ms bigint[], failures bigint[],
    strike_counts bigint[], errors text[], marks text[], refundables bigint[], outage_starts_ms bigint[],
    troubles text[], trouble_types text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM FROM tailpost.waiting_keys WHERE id = ANY (keys) ORDER BY id FOR UPDATE;
    FOR i IN 1 .. cardinality(ids) LOOP
        -- The empty string keeps the planner off the index of event ids.
        UPDATE tailpost.parked
        SET attempts = failures[i], strikes = strike_counts[i], error = errors[i], running = marks[i],
            refundable = refundables[i], outage_start_ms = outage_starts_ms[i]
        WHERE key_id = keys[i] AND n = numbers[i] AND event_id || '' = ids[i];
        IF FOUND AND waits_ms[i] >= 0 THEN
            UPDATE tailpost.waiting_keys
            SET due = clock_timestamp() + waits_ms[i] * interval '1 ms',
                trouble = nullif(troubles[i], ''),
                trouble_type = trouble_types[i]
            WHERE id = keys[i] AND letter IS NULL;
        END IF;
    END LOOP;
END $$;

-- Returns the types that keys are in trouble with. It looks into the index once for each.
CREATE FUNCTION tailpost.trouble_types(for_subscription int) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    type text COLLATE "C";
BEGIN
    SELECT trouble_type INTO type FROM tailpost.waiting_keys
    WHERE subscription = for_subscription AND trouble IS NOT NULL ORDER BY trouble_type LIMIT 1;
    WHILE type IS NOT NULL LOOP
        RETURN NEXT type;
        SELECT trouble_type INTO type FROM tailpost.waiting_keys
        WHERE subscription = for_subscription AND trouble IS NOT NULL AND trouble_type > type
        ORDER BY trouble_type LIMIT 1;
    END LOOP;
END $$;

-- Returns the keys with one kind of trouble that began to wait last. It leaves out those that are due anyway.
CREATE FUNCTION tailpost.newest_troubled(for_subscription int, of_type text, kind text, parts bigint, mine bigint[],
    skip bytea[], most int) RETURNS SETOF tailpost.waiting_keys
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM tailpost.waiting_keys
    WHERE subscription = for_subscription AND trouble_type = of_type COLLATE "C" AND trouble = kind
      AND due > statement_timestamp() AND route % parts = ANY (mine) AND id <> ALL (skip)
    ORDER BY scheduled_at AT TIME ZONE 'UTC' DESC LIMIT most;
END $$;

-- Like newest_troubled, but returns the id of one key at random, or NULL. A route is a hash of 32 bits.
CREATE FUNCTION tailpost.random_troubled(for_subscription int, of_type text, kind text, parts bigint, mine bigint[],
    skip bytea[]) RETURNS bytea
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    from_route bigint;
    chosen bytea;
BEGIN
    FOREACH from_route IN ARRAY ARRAY[(random() * 2 ^ 32)::bigint, 0] LOOP
        SELECT id INTO chosen FROM tailpost.waiting_keys
        WHERE subscription = for_subscription AND trouble_type = of_type COLLATE "C" AND trouble = kind
          AND route >= from_route AND due > statement_timestamp() AND route % parts = ANY (mine) AND id <> ALL (skip)
        ORDER BY route LIMIT 1;
        EXIT WHEN FOUND;
    END LOOP;
    RETURN chosen;
END $$;

-- Returns the ids of the keys that a load is to take before they are due: a probe, the keys that are recalled, and the
-- newest of those that are released, in that order.
CREATE FUNCTION tailpost.choose_troubled(for_subscription int, parts bigint, mine bigint[], skip bytea[], max_keys int,
    outage_types text[], stopped_types text[], may_release boolean, probe_type text, probe_newest boolean,
    OUT probe bytea, OUT recalled bytea[], OUT released bytea[])
LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    IF probe_type IS NOT NULL AND probe_newest THEN
        SELECT id INTO probe FROM tailpost.newest_troubled(for_subscription, probe_type, 'untried', parts, mine, skip, 1);
    ELSIF probe_type IS NOT NULL THEN
        probe := tailpost.random_troubled(for_subscription, probe_type, 'untried', parts, mine, skip);
    END IF;
    IF probe_type IS NOT NULL AND probe IS NULL THEN
        probe := tailpost.random_troubled(for_subscription, probe_type, 'tried', parts, mine, skip);
    END IF;

    recalled := ARRAY(
        SELECT k.id
        FROM unnest(outage_types) type,
             tailpost.newest_troubled(for_subscription, type, 'refundable', parts, mine, skip, max_keys) k
        LIMIT max_keys);

    -- The consumer runs the last of them first.
    released := ARRAY(
        SELECT id FROM (
            SELECT k.id, k.trouble = 'untried' AS is_untried, k.scheduled_at
            FROM (SELECT type, kind
                  FROM tailpost.trouble_types(for_subscription) type, unnest(ARRAY['untried', 'tried']) kind
                  WHERE may_release AND type <> ALL (CASE kind WHEN 'tried' THEN outage_types ELSE stopped_types END)
                  OFFSET 0) ended,
                 tailpost.newest_troubled(for_subscription, ended.type, ended.kind, parts, mine, skip, max_keys) k
            WHERE k.id IS DISTINCT FROM probe
            ORDER BY is_untried DESC, scheduled_at DESC LIMIT max_keys) newest
        ORDER BY is_untried, scheduled_at);
END $$;

-- Returns the keys of each type, of any replica, that failed last with no sign that other keys succeed.
CREATE FUNCTION tailpost.failing_keys(for_subscription int)
RETURNS TABLE (whole_key bytea, key_route bigint, type text, is_refundable boolean, failed_ms_ago bigint,
    entry_id text, error text)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    max_types CONSTANT int := 200;
    keys_for_outage CONSTANT int := 3;
    every_part CONSTANT bigint[] := '{0}';
BEGIN
    RETURN QUERY
    SELECT k.key, k.route, k.trouble_type, k.trouble = 'refundable',
           (extract(epoch FROM statement_timestamp() - k.scheduled_at) * 1000)::bigint,
           head.entry_id, left(head.error, 500)
    FROM (SELECT name FROM tailpost.trouble_types(for_subscription) name LIMIT max_types) types,
         unnest(ARRAY['refundable', 'tried']) kind,
         tailpost.newest_troubled(for_subscription, types.name, kind, 1, every_part, '{}', keys_for_outage) k,
         LATERAL (SELECT * FROM tailpost.parked p WHERE p.key_id = k.id AND p.n >= k.first ORDER BY p.n LIMIT 1) head;
END $$;

-- Returns the oldest events of some keys that are due or that choose_troubled picks, and sends those keys to the back.
-- Of a key whose oldest has failed, it returns only that: the rest would most often be read in vain.
CREATE FUNCTION tailpost.take_due(for_subscription int, due_after timestamptz, parts bigint, mine bigint[],
    skip bytea[], max_keys int, max_events int, max_bytes bigint,
    outage_types text[], stopped_types text[], may_release boolean, probe_type text, probe_newest boolean)
RETURNS TABLE (whole_key bytea, key_route bigint, overdue_ms bigint, waited_ms bigint, reason text,
    event tailpost.parked)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    chosen record;
    taken tailpost.waiting_keys[];
    k tailpost.waiting_keys;
    head record;
    later_events int;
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

    chosen := tailpost.choose_troubled(for_subscription, parts, mine, skip, max_keys,
        outage_types, stopped_types, may_release, probe_type, probe_newest);
    taken := ARRAY(
        SELECT locked.w
        FROM unnest(chosen.probe || chosen.recalled || chosen.released) WITH ORDINALITY wanted (id, place),
             LATERAL (SELECT w FROM tailpost.waiting_keys w WHERE w.id = wanted.id FOR UPDATE SKIP LOCKED) locked
        WHERE (locked.w).trouble IS NOT NULL AND (locked.w).due > statement_timestamp()
        ORDER BY place);
    taken := taken || ARRAY(
        SELECT w FROM tailpost.waiting_keys w
        WHERE subscription = for_subscription AND due >= due_after AND due <= statement_timestamp()
          AND route % parts = ANY (mine) AND id <> ALL (skip)
        ORDER BY due LIMIT max_keys FOR UPDATE SKIP LOCKED);

    byte_share := max_bytes / greatest(cardinality(taken), 1) + 1;
    FOREACH k IN ARRAY taken LOOP
        SELECT n, bytes_before, attempts + strikes > 0 OR error <> '' AS tried INTO head
        FROM tailpost.parked WHERE key_id = k.id AND n >= k.first ORDER BY n LIMIT 1;
        IF NOT FOUND THEN
            PERFORM tailpost.settle(ARRAY[k.id]);
            CONTINUE;
        END IF;
        UPDATE tailpost.waiting_keys SET first = head.n, due = clock_timestamp(), trouble = NULL WHERE id = k.id;

        whole_key := k.key;
        key_route := k.route;
        overdue_ms := greatest(extract(epoch FROM statement_timestamp() - k.due) * 1000, 0);
        waited_ms := greatest(extract(epoch FROM statement_timestamp() - k.scheduled_at) * 1000, 0);
        reason := CASE
            WHEN k.id = chosen.probe THEN 'probe'
            WHEN k.id = ANY (chosen.recalled) THEN 'recalled'
            -- Only an operator makes such a key due.
            WHEN k.trouble IN ('untried', 'tried') AND k.due <= statement_timestamp() THEN 'probe'
            ELSE 'due'
        END;
        later_events := CASE WHEN head.tried OR reason <> 'due' THEN 0 ELSE max_events / cardinality(taken) END;
        FOR event IN
            SELECT * FROM tailpost.parked
            WHERE key_id = k.id AND n BETWEEN head.n AND head.n + later_events
              AND bytes_before < head.bytes_before + byte_share
            ORDER BY n
        LOOP
            max_bytes := max_bytes - octet_length(event.fields);
            RETURN NEXT;
        END LOOP;
        EXIT WHEN max_bytes <= 0;
    END LOOP;
END $$;

-- --------------------------------------------------------------------------------------------------------------
-- A stream's places.

-- The databases that have a part of a stream: the other sources that feed it, and those in which its groups keep ids,
-- parked events and dead letters. Redis tells of them, and the relay records them here because Redis may forget.
CREATE TABLE tailpost.places (
    stream     text COLLATE "C",
    -- Empty for a source.
    group_name text COLLATE "C",
    -- Its tailpost.identity(). Empty for a group that was seen to have no database.
    database   text COLLATE "C",
    PRIMARY KEY (stream, group_name, database)
);

-- Rises whenever an operator has places forgotten, so that what was seen in Redis before that is not recorded after it.
ALTER TABLE tailpost.relay ADD places_revision bigint NOT NULL DEFAULT 0;

-- Roles that exist go on working. Whoever may read or change the lanes may do the same to the places, and may take
-- over a pause that another source has ordered.
CALL tailpost.copy_grants('tailpost.lanes', '{SELECT,INSERT,DELETE}', 'tailpost.places');
CALL tailpost.copy_grants('tailpost.lanes', '{INSERT,UPDATE}', 'tailpost.group_controls');


-- --------------------------------------------------------------------------------------------------------------
-- Restores, changes of mode, schemas without their rows, and encodings other than UTF-8.

-- The state of a restore, on the last batch of each of its steps. Each is NULL once its part is over.
ALTER TABLE tailpost.log
    -- The id sequence was behind the rows, so events that were written here may have reused ids up to this one.
    ADD reused_to bigint,
    -- The transactions that were writing when the sequence was advanced.
    ADD reusers text[],
    -- The first batch whose ids have yet to be taken out of todo.
    ADD todo_batch bigint;

-- The transaction that last changed the mode.
ALTER TABLE tailpost.settings ADD mode_changed_by xid8;

-- Sequencing. tailpost.sequence calls the functions before it, and they run under its settings. They hand on the
-- state of the run as a row of the log, because that is where it is kept between steps.

-- Records a step that found no events.
CREATE FUNCTION tailpost.log_progress(run tailpost.log) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tailpost.commit_durably();
    INSERT INTO tailpost.log (batch, ended_below, still_open, copied_to, todo, todo_txids, todo_batch, reused_to, reusers)
    VALUES (run.batch + 1, run.ended_below, run.still_open, run.copied_to, run.todo, run.todo_txids, run.todo_batch,
            run.reused_to, run.reusers);
END $$;

-- Records one batch, given its events' ids and streams. Postgres sets a query up anew for each call, which takes longer
-- than to run it on a few events. So the usual batch, with no gap in its ids and one stream, needs only the INSERT.
CREATE FUNCTION tailpost.log_batch(run tailpost.log, low bigint, high bigint, found_ids bigint[], names text[], weight bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    events CONSTANT int := cardinality(found_ids);
    ids int8multirange := int8multirange(int8range(low, high + 1));
    streams text[] := names[1:1];
    counts int[] := ARRAY[events];
BEGIN
    IF high - low + 1 <> events THEN
        SELECT range_agg(int8range(id, id + 1)) INTO ids FROM unnest(found_ids) id;
    END IF;
    IF names[1] <> ANY (names) THEN
        SELECT array_agg(name), array_agg(total) INTO streams, counts
        FROM (SELECT name, count(*)::int AS total FROM unnest(names) name GROUP BY name) by_stream;
    END IF;
    PERFORM tailpost.commit_durably();
    INSERT INTO tailpost.log (batch, ended_below, still_open, todo, todo_txids, copied_to, bytes, events, ids, streams, counts)
    VALUES (run.batch + 1, run.ended_below, run.still_open, run.todo, run.todo_txids, run.copied_to,
            weight, events, ids, streams, counts);
END $$;

-- Records a step's events, in one batch for each 2,048 ids. Only the last batch carries the state of the run.
CREATE FUNCTION tailpost.log_events(run tailpost.log, found_ids bigint[], names text[], weights int[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    stateless tailpost.log;
    slice record;
BEGIN
    stateless.copied_to := run.copied_to;
    FOR slice IN
        SELECT lead(true) OVER (ORDER BY id >> 11) IS NULL AS is_last, min(id) AS low, max(id) AS high,
               array_agg(id) AS ids, array_agg(name) AS streams, sum(weight) AS bytes
        FROM unnest(found_ids, names, weights) event (id, name, weight)
        GROUP BY id >> 11
        ORDER BY id >> 11
    LOOP
        stateless.batch := run.batch;
        PERFORM tailpost.log_batch(CASE WHEN slice.is_last THEN run ELSE stateless END,
            slice.low, slice.high, slice.ids, slice.streams, slice.bytes);
        run.batch := run.batch + 1;
    END LOOP;
END $$;

-- Has the run go by the transactions that had ended in the snapshot.
CREATE FUNCTION tailpost.fix_run(run tailpost.log, seen pg_snapshot) RETURNS tailpost.log LANGUAGE plpgsql AS $$
BEGIN
    run.ended_below := pg_snapshot_xmax(seen)::text::bigint;
    run.still_open := '{}';
    IF pg_snapshot_xmin(seen) < pg_snapshot_xmax(seen) THEN
        run.still_open := ARRAY(SELECT run.ended_below - x::text::bigint FROM pg_snapshot_xip(seen) x);
    END IF;
    RETURN run;
END $$;

-- The transactions that may have drawn an id. No snapshot can tell, because an id is drawn before its transaction
-- has one. But the table is locked before either.
CREATE FUNCTION tailpost.writers() RETURNS TABLE (name text, pid int) LANGUAGE sql AS $$
    SELECT CASE WHEN pid IS NULL THEN 'prepared' ELSE virtualtransaction END, pid
    FROM pg_locks
    WHERE relation = 'tailpost.outbox'::regclass AND mode = 'RowExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

-- The highest id that the relay is known to have seen. Its row may be gone.
CREATE FUNCTION tailpost.highest_logged_id() RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest(
        (SELECT max(upper(ids)) - 1 FROM (SELECT ids FROM tailpost.log ORDER BY batch DESC LIMIT 1000) recent),
        (SELECT greatest(settled_id, next_id) FROM tailpost.relay))
$$;

-- The events that were written on this server, from the given transaction on, rather than copied to it with the
-- transaction id of another. One from a savepoint looks like a copy but for being newer than all that was logged.
CREATE FUNCTION tailpost.written_here(from_txid bigint, last_logged timestamptz)
RETURNS TABLE (id bigint, bytes int) LANGUAGE sql STABLE AS $$
    SELECT id, octet_length(payload)
    FROM tailpost.outbox
    WHERE txid >= from_txid::text::xid8 AND txid < pg_snapshot_xmax(pg_current_snapshot())
      AND (xmin = txid::xid OR age(xmin) <= age(txid::xid) AND created_at > last_logged)
    ORDER BY txid
$$;

-- Logical replication copies rows and leaves sequences behind, so a new event may get an id that the log has already,
-- or one below those of older events. If so, this advances the sequence far enough to leave room for such events.
CREATE FUNCTION tailpost.detect_reused_ids(run tailpost.log, copier xid) RETURNS tailpost.log LANGUAGE plpgsql AS $$
DECLARE
    -- More ids than producers can draw before setval.
    margin CONSTANT bigint := 1000000;
    next_txid CONSTANT bigint := pg_snapshot_xmax(pg_current_snapshot())::text::bigint;
    -- An xid has only the low 32 bits of a transaction id.
    after_copy CONSTANT bigint := greatest(next_txid - ((next_txid - copier::text::bigint) & 4294967295) + 1, 0);
    logged CONSTANT bigint := tailpost.highest_logged_id();
    highest CONSTANT bigint := greatest(logged, (SELECT max(id) FROM tailpost.outbox));
    drawn CONSTANT bigint := coalesce(pg_sequence_last_value('tailpost.outbox_id_seq'), 0);
    first_written bigint;
BEGIN
    SELECT min(id) INTO first_written FROM (SELECT id FROM tailpost.written_here(after_copy, run.created_at) LIMIT 100) first;
    IF drawn >= highest AND (first_written IS NULL OR first_written > logged) THEN
        RETURN run;
    END IF;

    run.reused_to := greatest(highest, drawn) + margin;
    PERFORM setval('tailpost.outbox_id_seq', 2 * run.reused_to);
    run.reusers := ARRAY(SELECT name FROM tailpost.writers());
    run.ended_below := after_copy;
    run.still_open := '{}';
    run.todo := '{}';
    RETURN run;
END $$;

-- Moves some events with reused ids into the room that was left for them, which keeps their order. It says whether
-- there were any.
CREATE FUNCTION tailpost.renumber(run tailpost.log) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    last_logged CONSTANT timestamptz := (SELECT created_at FROM tailpost.log WHERE batch = run.batch - 1);
    blocker text;
BEGIN
    SELECT coalesce('process ' || pid, 'a prepared transaction') INTO blocker
    FROM tailpost.writers() WHERE name = ANY (run.reusers);
    IF FOUND THEN
        RAISE object_in_use USING MESSAGE = format(
            'tailpost: this database was copied without tailpost.outbox_id_seq, and %s wrote an event before that was '
            'put right. Relaying goes on when its transaction ends', blocker);
    END IF;

    -- These events committed long ago, so the trigger commit_order must not move them behind newer ones.
    PERFORM set_config('tailpost.commit_order', 'settled', true);
    WITH reused AS (
        SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before
        FROM (SELECT * FROM tailpost.written_here(run.ended_below, last_logged) WHERE id <= run.reused_to LIMIT 4096) next
    ), removed AS (
        DELETE FROM tailpost.outbox WHERE id = ANY (ARRAY(SELECT id FROM reused WHERE bytes_before < 16777216)) RETURNING *
    )
    INSERT INTO tailpost.outbox (id, created_at, event_id, stream, key, type, headers, payload) OVERRIDING SYSTEM VALUE
    SELECT id + run.reused_to, created_at, event_id, stream, key, type, headers, payload FROM removed;
    RETURN FOUND;
END $$;

-- Begins the run that follows a restore. It cannot go by transaction ids, so it takes every row that is in no batch.
CREATE FUNCTION tailpost.begin_restore(run tailpost.log) RETURNS tailpost.log LANGUAGE plpgsql AS $$
DECLARE
    seen pg_snapshot;
    newest bigint;
    has_foreign_rows boolean;
    highest bigint;
BEGIN
    -- A row that is visible although its transaction has not ended came from elsewhere.
    SELECT snapshot, (SELECT max(id) FROM tailpost.outbox),
           EXISTS (SELECT FROM tailpost.outbox WHERE txid >= pg_snapshot_xmax(snapshot))
           OR EXISTS (SELECT FROM tailpost.outbox WHERE txid = ANY (ARRAY(SELECT pg_snapshot_xip(snapshot))))
    INTO seen, newest, has_foreign_rows
    FROM pg_current_snapshot() snapshot;
    IF has_foreign_rows THEN
        run.copied_to := greatest(run.copied_to, newest);
    END IF;

    -- Rows that were copied in by hand may have brought their ids.
    highest := greatest(newest, tailpost.highest_logged_id());
    IF highest > coalesce(pg_sequence_last_value('tailpost.outbox_id_seq'), 0) THEN
        PERFORM setval('tailpost.outbox_id_seq', highest);
    END IF;

    run.todo := int8multirange(int8range(0, highest + 1));
    run.todo_batch := 0;
    run.reused_to := NULL;
    run.reusers := NULL;
    RETURN tailpost.fix_run(run, seen);
END $$;

-- Takes the ids of the next few batches out of todo.
CREATE FUNCTION tailpost.skip_logged(run tailpost.log) RETURNS tailpost.log LANGUAGE plpgsql AS $$
DECLARE
    last_read bigint;
    logged int8multirange;
BEGIN
    WITH next AS MATERIALIZED (
        SELECT batch, ids FROM (
            SELECT batch, ids, sum(pg_column_size(ids)) OVER (ORDER BY batch) - pg_column_size(ids) AS bytes_before
            FROM (SELECT batch, ids FROM tailpost.log WHERE batch >= run.todo_batch ORDER BY batch LIMIT 4096) batches
        ) sized WHERE bytes_before < 131072
    )
    SELECT (SELECT max(batch) FROM next), (SELECT coalesce(range_agg(r), '{}') FROM next, unnest(ids) r)
    INTO last_read, logged;

    -- Every rollback leaves a gap between logged ids. Keeping them all would make todo grow with the log.
    SELECT coalesce(range_agg(r), '{}') INTO run.todo
    FROM unnest(run.todo - logged) r
    WHERE NOT r <@ range_merge(logged)
       OR (SELECT id FROM tailpost.outbox WHERE id >= lower(r) AND id < upper(r) ORDER BY id LIMIT 1) IS NOT NULL;
    run.todo_batch := CASE WHEN last_read < run.batch THEN last_read + 1 END;
    RETURN run;
END $$;

-- Takes the next step of a run that has a todo: a backlog, or what a restore left in no batch.
CREATE FUNCTION tailpost.sequence_by_id(run tailpost.log, step int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ended CONSTANT int8multirange := tailpost.ended(run.ended_below, run.still_open);
    examined int;
    highest bigint;
    found_ids bigint[];
    names text[];
    weights int[];
BEGIN
    SELECT count(*), max(id),
           array_agg(id) FILTER (WHERE fresh), array_agg(stream) FILTER (WHERE fresh), array_agg(weight) FILTER (WHERE fresh)
    INTO examined, highest, found_ids, names, weights
    FROM (
        SELECT o.id, o.stream, tailpost.weight(o.key, o.type, o.event_id, o.headers, o.payload) AS weight,
               CASE
                   -- A backlog, by the same rule as in tailpost.sequence.
                   WHEN run.todo_txids IS NOT NULL THEN
                       run.todo_txids @> o.txid::text::bigint
                       AND (o.id > run.copied_to OR o.xmin = o.txid::xid
                            OR age(o.xmin) <= age(o.txid::xid) AND (SELECT tailpost.unlogged()) @> o.id)
                   WHEN ended @> o.txid::text::bigint THEN true
                   -- A copied row, unless it has been committed here since the run began, and so is for the next.
                   ELSE o.id <= run.copied_to
                       AND NOT (age(o.xmin) <= age(o.txid::xid) AND pg_visible_in_snapshot(o.txid, (SELECT pg_current_snapshot())))
               END AS fresh
        FROM unnest(run.todo) r,
             LATERAL (SELECT *, xmin FROM tailpost.outbox WHERE id >= lower(r) AND id < upper(r) ORDER BY id OFFSET 0) o
        LIMIT step
    ) o;

    IF examined = step THEN
        run.todo := run.todo - int8multirange(int8range(0, highest + 1));
    ELSE
        run.todo := NULL;
        run.todo_txids := NULL;
    END IF;
    IF found_ids IS NULL THEN
        PERFORM tailpost.log_progress(run);
    ELSE
        PERFORM tailpost.log_events(run, found_ids, names, weights);
    END IF;
END $$;

-- Takes the next step of a run that has a todo, or that a restore calls for.
CREATE FUNCTION tailpost.continue_run(run tailpost.log, step int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moved_some boolean;
BEGIN
    IF run.reused_to IS NOT NULL THEN
        moved_some := tailpost.renumber(run);
        IF moved_some THEN
            RETURN;
        END IF;
        run := tailpost.begin_restore(run);
    END IF;
    IF run.todo_batch IS NOT NULL THEN
        run := tailpost.skip_logged(run);
    END IF;
    IF run.todo_batch IS NOT NULL THEN
        PERFORM tailpost.log_progress(run);
    ELSE
        PERFORM tailpost.sequence_by_id(run, step);
    END IF;
END $$;

-- Takes the first step after a restore, which puts an end to any run that was under way.
CREATE FUNCTION tailpost.restart_run(run tailpost.log, step int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    copier xid;
BEGIN
    run.todo_txids := NULL;
    run.todo_batch := NULL;
    run.reused_to := NULL;
    -- A batch whose writer is 0 only asks for a rescan.
    SELECT xmin, created_at INTO copier, run.created_at
    FROM tailpost.log WHERE batch = run.batch AND xmin <> writer::xid AND writer <> '0';
    IF FOUND THEN
        run := tailpost.detect_reused_ids(run, copier);
    END IF;
    IF run.reused_to IS NOT NULL THEN
        PERFORM tailpost.log_progress(run);
    ELSE
        PERFORM tailpost.continue_run(tailpost.begin_restore(run), step);
    END IF;
END $$;

-- Takes one step of sequencing. A run fixes the set of transactions that have ended since the last, and appends their
-- events in id order: at once if they are few, or else in as many steps as it takes. Returns the snapshot up to which
-- all is in the log, or 'more'. Call it in a READ COMMITTED transaction of its own.
CREATE OR REPLACE FUNCTION tailpost.sequence() RETURNS text LANGUAGE plpgsql
SET jit = off SET enable_hashagg = off SET enable_seqscan = off SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan SET work_mem = '16MB' AS $$
DECLARE
    step CONSTANT int := 8192;
    txid_index CONSTANT oid := 'tailpost.outbox_txid'::regclass;
    run tailpost.log;
    restored boolean;
    seen pg_snapshot;
    ended_before int8multirange;
    newly_ended int8multirange;
    pages_before bigint;
    examined int;
    lowest bigint;
    highest bigint;
    total_weight bigint;
    found_ids bigint[];
    names text[];
    weights int[];
BEGIN
    PERFORM pg_advisory_xact_lock(1952541036, 1);
    SELECT batch, ended_below, still_open, copied_to, todo, todo_txids, todo_batch, reused_to, reusers,
           -- Transaction ids also go back when an upgrade loses their epoch.
           xmin <> writer::xid OR ended_below > pg_snapshot_xmax(pg_current_snapshot())::text::bigint
    INTO STRICT run.batch, run.ended_below, run.still_open, run.copied_to, run.todo, run.todo_txids, run.todo_batch,
                run.reused_to, run.reusers, restored
    FROM tailpost.log ORDER BY batch DESC LIMIT 1;
    IF restored THEN
        PERFORM tailpost.restart_run(run, step);
        RETURN 'more';
    ELSIF run.todo IS NOT NULL THEN
        PERFORM tailpost.continue_run(run, step);
        RETURN 'more';
    END IF;

    ended_before := tailpost.ended(run.ended_below, run.still_open);
    seen := pg_current_snapshot();
    run := tailpost.fix_run(run, seen);
    newly_ended := tailpost.ended(run.ended_below, run.still_open) - ended_before;

    pages_before := pg_stat_get_xact_blocks_fetched(txid_index);
    SELECT count(*), min(id), max(id), sum(weight),
           array_agg(id) FILTER (WHERE fresh), array_agg(stream) FILTER (WHERE fresh), array_agg(weight) FILTER (WHERE fresh)
    INTO examined, lowest, highest, total_weight, found_ids, names, weights
    FROM (
        SELECT event.* FROM unnest(newly_ended) r, LATERAL (
            SELECT o.id, o.stream, tailpost.weight(o.key, o.type, o.event_id, o.headers, o.payload) AS weight,
                   -- A transaction that was open at a restore may have an id among the copied ones. Unlike theirs, its
                   -- row is no older than its txid. The log is searched only if the row was written in a savepoint.
                   o.id > run.copied_to OR o.xmin = o.txid::xid
                       OR age(o.xmin) <= age(o.txid::xid) AND (SELECT tailpost.unlogged()) @> o.id AS fresh
            FROM tailpost.outbox o
            WHERE o.txid >= lower(r)::text::xid8 AND o.txid < upper(r)::text::xid8
            OFFSET 0
        ) event
        LIMIT step + 1
    ) o;

    IF examined > step THEN
        -- An id below the settled one did not come from the sequence, and others may not have either.
        SELECT int8multirange(int8range(
            CASE WHEN lowest > settled_id THEN settled_id + 1 ELSE 0 END, (SELECT max(id) + 1 FROM tailpost.outbox)))
        INTO STRICT run.todo FROM tailpost.relay;
        run.todo_txids := newly_ended;
        PERFORM tailpost.sequence_by_id(run, step);
        RETURN 'more';
    ELSIF cardinality(found_ids) = examined AND lowest >> 11 = highest >> 11 THEN
        -- They make one batch, which spares the usual poll the query that divides them.
        PERFORM tailpost.log_batch(run, lowest, highest, found_ids, names, total_weight);
    ELSIF found_ids IS NOT NULL THEN
        PERFORM tailpost.log_events(run, found_ids, names, weights);
    ELSIF pg_stat_get_xact_blocks_fetched(txid_index) - pages_before > 64 THEN
        -- A run without events writes nothing, unless it waded through a large rollback that every later run would
        -- have to cross again.
        PERFORM tailpost.log_progress(run);
    END IF;
    RETURN seen::text;
END $$;

-- Changes of mode.

-- For whoever may change settings, but not read the outbox. In a copy, the sequence may be behind the rows.
CREATE OR REPLACE FUNCTION tailpost.id_range(OUT oldest bigint, OUT newest bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
    SELECT min(id), greatest(max(id), pg_sequence_last_value('tailpost.outbox_id_seq'), 0)
    INTO oldest, newest FROM tailpost.outbox;
END $$;

CREATE OR REPLACE FUNCTION tailpost.set_stream(name text, max_len bigint DEFAULT NULL, keep interval DEFAULT NULL,
    on_full text DEFAULT NULL, shards int DEFAULT NULL, mode text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
    old_mode text;
BEGIN
    PERFORM tailpost.check_stream(name);
    IF max_len NOT BETWEEN 1 AND 1e12 THEN
        PERFORM tailpost.refuse(format('max_len is %s', max_len), 'Use 1 to 10^12.');
    ELSIF keep NOT BETWEEN '0' AND '10 years' THEN
        PERFORM tailpost.refuse(format('keep is %s', keep), 'Use 0 to 10 years.');
    ELSIF on_full NOT IN ('hold', 'trim') THEN
        PERFORM tailpost.refuse(format('on_full is %L', on_full), 'Use hold or trim.');
    ELSIF shards NOT BETWEEN 1 AND 256 THEN
        PERFORM tailpost.refuse(format('shards is %s', shards), 'Use 1 to 256.');
    ELSIF mode NOT IN ('stream', 'pubsub', 'both') THEN
        PERFORM tailpost.refuse(format('mode is %L', mode), 'Use stream, pubsub or both.');
    END IF;

    INSERT INTO tailpost.settings AS s VALUES (name, max_len, keep, on_full, shards)
    ON CONFLICT (stream) DO UPDATE SET
        max_len = coalesce(excluded.max_len, s.max_len),
        keep    = coalesce(excluded.keep, s.keep),
        on_full = coalesce(excluded.on_full, s.on_full),
        shards  = coalesce(excluded.shards, s.shards)
    RETURNING coalesce(s.mode, 'stream') INTO old_mode;
    IF mode IS NULL OR mode = old_mode THEN
        RETURN;
    END IF;

    -- What has been written so far keeps its mode. A mode whose events have all gone is forgotten.
    SET CONSTRAINTS tailpost.mode_changed DEFERRED;
    UPDATE tailpost.settings s
    SET mode = set_stream.mode,
        mode_changed_by = pg_current_xact_id(),
        (earlier_modes, earlier_ids) = (
            SELECT array_agg(earlier.mode ORDER BY place), array_agg(last_id ORDER BY place)
            FROM tailpost.id_range(),
                 unnest(s.earlier_modes || old_mode, s.earlier_ids || newest) WITH ORDINALITY earlier (mode, last_id, place)
            WHERE last_id >= oldest OR last_id = newest)
    WHERE s.stream = name;
END $$;

-- A trigger that has its owner's rights calls this if someone has put it on another table, whose rows they could forge.
CREATE FUNCTION tailpost.refuse_table(other regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = format('tailpost: this trigger is not for table %s: drop it', other);
END $$;

-- Until a change of mode commits, other sessions write under the old mode, and the relay treats their events so.
-- This runs at the commit, and extends the old mode over them.
CREATE FUNCTION tailpost.commit_mode() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    changed_at bigint;
    committed_at CONSTANT bigint := (tailpost.id_range()).newest;
    own_events bigint;
    wrote_to_stream boolean;
    mode_meanwhile text;
BEGIN
    IF TG_RELID <> 'tailpost.settings'::regclass THEN
        PERFORM tailpost.refuse_table(TG_RELID);
    END IF;
    changed_at := NEW.earlier_ids[cardinality(NEW.earlier_ids)];
    mode_meanwhile := coalesce(OLD.mode, 'stream');
    SELECT count(*), bool_or(stream = NEW.stream) INTO own_events, wrote_to_stream
    FROM (SELECT id, stream FROM tailpost.outbox WHERE txid = NEW.mode_changed_by OFFSET 0) own
    WHERE id > changed_at;
    -- If the trigger commit_order has given its events new ids, some may have been written before the change.
    IF own_events = committed_at - changed_at AND current_setting('tailpost.events_moved', true) IS DISTINCT FROM 'on' THEN
        RETURN NULL;
    END IF;
    -- Its own events are owed the new mode, and lie among the others. Going both ways loses none of either.
    IF wrote_to_stream THEN
        mode_meanwhile := 'both';
    END IF;

    UPDATE tailpost.settings
    SET earlier_modes = NEW.earlier_modes || mode_meanwhile, earlier_ids = NEW.earlier_ids || committed_at
    WHERE stream = NEW.stream;
    RETURN NULL;
END $$;

-- A schema without its rows, as pg_dump --schema-only makes it.

-- Says whether the rows that every database starts with are there, to a role that may not read them.
CREATE FUNCTION tailpost.seeded() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET row_security = off AS $$
BEGIN
    RETURN (SELECT max(batch) FROM tailpost.log) IS NOT NULL
       AND (SELECT max(batch) FROM tailpost.published) IS NOT NULL
       AND EXISTS (SELECT FROM tailpost.relay WHERE one);
END $$;

-- Adds those that are missing.
CREATE FUNCTION tailpost.seed() RETURNS void LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
    first tailpost.log;
BEGIN
    PERFORM pg_advisory_xact_lock(1952541036, 1);
    IF NOT EXISTS (SELECT FROM tailpost.log) THEN
        -- A new log starts after every position that is left of the old. Its writer of 0 asks for a rescan.
        INSERT INTO tailpost.log (batch, writer, ended_below, still_open)
        SELECT coalesce(max(batch) + 1, 0), '0', 0, '{}'
        FROM (SELECT checkpoint_batch FROM tailpost.relay
              UNION ALL SELECT head_batch FROM tailpost.lanes
              UNION ALL SELECT batch FROM tailpost.published) known (batch)
        RETURNING * INTO first;
        -- Markers in Redis are positions in the old log, so this database needs an identity of its own.
        UPDATE tailpost.relay
        SET source = DEFAULT, revision = DEFAULT, settled_id = 0, next_id = 0,
            checkpoint_batch = first.batch, checkpoint_id = 0, checkpoint_token = first.token;
        DELETE FROM tailpost.leftovers;
    END IF;

    INSERT INTO tailpost.relay (checkpoint_batch, checkpoint_id, checkpoint_token)
    SELECT batch, 0, token FROM tailpost.log ORDER BY batch LIMIT 1
    ON CONFLICT DO NOTHING;
    INSERT INTO tailpost.published
    SELECT checkpoint_batch, checkpoint_id FROM tailpost.relay WHERE NOT EXISTS (SELECT FROM tailpost.published);
END $$;

-- Encodings. In a database with one byte to a character, such as WIN1252, text has two spellings. Most clients have
-- Postgres convert it. But pgx names no encoding, so its UTF-8 is stored byte for byte.

-- The text that was meant, in UTF-8. Postgres hands a bytea to every client unchanged.
CREATE FUNCTION tailpost.utf8(stored text) RETURNS bytea LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    bytes CONSTANT bytea := convert_to(stored, 'SQL_ASCII');
BEGIN
    IF getdatabaseencoding() IN ('UTF8', 'SQL_ASCII') OR stored !~ '[^\x01-\x7f]' THEN
        RETURN bytes;
    END IF;
    IF pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) = 1 THEN
        BEGIN
            PERFORM length(bytes, 'UTF8');
            RETURN bytes;
        EXCEPTION WHEN character_not_in_repertoire THEN
            NULL; -- It is not UTF-8, so it is in the database's encoding.
        END;
    END IF;
    BEGIN
        RETURN convert_to(stored, 'UTF8');
    EXCEPTION WHEN untranslatable_character THEN
        RETURN bytes; -- It means nothing in either, and must not stop the relay.
    END;
END $$;

-- The text in the spelling that reaches this connection as UTF-8, for showing it.
CREATE FUNCTION tailpost.readable(stored text) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF pg_client_encoding() = 'UTF8' THEN
        RETURN convert_from(tailpost.utf8(stored), 'UTF8');
    END IF;
    RETURN convert_from(tailpost.utf8(stored), 'SQL_ASCII');
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
    RETURN stored;
END $$;

-- Every way in which the text may be stored. Whatever looks for a key or an event id must look for each.
CREATE FUNCTION tailpost.spellings(given text) RETURNS SETOF text LANGUAGE plpgsql STABLE STRICT ROWS 1 AS $$
DECLARE
    meant CONSTANT bytea := tailpost.utf8(given);
    encoding text;
    spelling text;
BEGIN
    RETURN NEXT given;
    FOREACH encoding IN ARRAY ARRAY['UTF8', 'SQL_ASCII'] LOOP
        BEGIN
            spelling := convert_from(meant, encoding);
            IF spelling <> given AND tailpost.utf8(spelling) = meant THEN
                RETURN NEXT spelling;
            END IF;
        EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
            NULL; -- The database cannot store it in that way.
        END;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION tailpost.cancel(event_id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM tailpost.delayed d WHERE d.event_id = ANY (ARRAY(SELECT tailpost.spellings(cancel.event_id)));
    RETURN FOUND;
END $$;

-- Whoever could cancel an event still can, even where new functions are closed by default. These two read no table.
GRANT EXECUTE ON FUNCTION tailpost.utf8, tailpost.spellings TO PUBLIC;

CREATE CONSTRAINT TRIGGER mode_changed AFTER UPDATE ON tailpost.settings DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.mode_changed_by IS DISTINCT FROM OLD.mode_changed_by) EXECUTE FUNCTION tailpost.commit_mode();


-- --------------------------------------------------------------------------------------------------------------
-- A consumer's database that goes back in time. The ticket guards what the consumer has in memory, and the checkpoint
-- guards what it has acknowledged in Redis.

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
    -- True once a checkpoint has located every source, and until the database may next have gone back. No recovery
    -- is under way then, so the sources' floors keep whatever the group lacks.
    confirmed    boolean NOT NULL DEFAULT false,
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
    may_have_gone_back CONSTANT boolean := previous_id <> ALL (new_earlier)
        OR NOT EXISTS (SELECT FROM tailpost.histories WHERE subscription = for_subscription AND ticket = new_ticket);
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
        UPDATE tailpost.progress SET history = new_id, confirmed = confirmed AND NOT may_have_gone_back
        WHERE subscription = for_subscription;
        RETURN true;
    END IF;

    WITH gone AS (DELETE FROM tailpost.progress WHERE subscription = for_subscription RETURNING *)
    SELECT coalesce(sum(calls), 0) AS calls, coalesce(sum(call_ms), 0) AS call_ms,
           coalesce(sum(underived), 0) AS underived, coalesce(bool_and(confirmed), false) AS confirmed
    INTO totals FROM gone;
    INSERT INTO tailpost.progress (subscription, shard, history, positions, confirmed)
    SELECT for_subscription, shard, new_id, start_positions, totals.confirmed AND NOT may_have_gone_back
    FROM generate_series(0, shards - 1) shard;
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
            confirmed = p.confirmed OR coalesce(NOT given.positions @? '$.* ? (@ == "")', false),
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
CALL tailpost.copy_grants('tailpost.inbox', '{SELECT,INSERT,UPDATE,DELETE}', 'tailpost.histories, tailpost.progress');
CALL tailpost.copy_grants('tailpost.inbox', '{SELECT,INSERT}', 'tailpost.ticket');
CALL tailpost.copy_grants('tailpost.inbox', '{SELECT}', 'tailpost.current_ticket');


-- --------------------------------------------------------------------------------------------------------------
-- What a source must know to send a group's events again: where the group began, and what has been cleaned up.

-- Where in the log each group began. It is never given the events up to there, since it may have had later ones.
CREATE TABLE tailpost.beginnings (
    stream        text COLLATE "C",
    group_name    text COLLATE "C",
    -- The stream's floor at that time, from which all of the group's events can be sent again.
    floor_batch   bigint NOT NULL,
    floor_id      bigint NOT NULL,
    floor_token   uuid NOT NULL,
    -- The last position before the group's first event, for each shard that the stream had then.
    after_batches bigint[] NOT NULL,
    after_ids     bigint[] NOT NULL,
    -- The group is older than this table, so it is not known which of the earlier events it got.
    assumed       boolean NOT NULL DEFAULT false,
    -- Where Redis could not tell exactly, the group may have missed later events too, but none beyond this.
    doubt_batch   bigint NOT NULL DEFAULT 0,
    doubt_id      bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (stream, group_name)
);

-- Every group has finished with the events up to each shard's floor, and may have forgotten their ids.
INSERT INTO tailpost.beginnings
SELECT known.stream, known.name, lowest.floor_batch, lowest.floor_id, lowest.floor_token, by_shard.batches, by_shard.ids, true
FROM (SELECT DISTINCT stream, unnest(groups) AS name FROM tailpost.lanes) known
JOIN (SELECT DISTINCT ON (stream) * FROM tailpost.lanes ORDER BY stream, floor_batch, floor_id) lowest USING (stream)
JOIN (SELECT stream, array_agg(floor_batch ORDER BY shard) AS batches, array_agg(floor_id ORDER BY shard) AS ids
      FROM tailpost.lanes GROUP BY stream) by_shard USING (stream);

-- The position of each shard's last event that clean-up has deleted. The outbox has all the later ones.
-- A row whose count of shards is not the stream's present one holds for all of its shards.
CREATE TABLE tailpost.cleaned (
    stream text COLLATE "C",
    shards int,
    shard  int,
    batch  bigint NOT NULL,
    id     bigint NOT NULL,
    token  uuid NOT NULL,
    PRIMARY KEY (stream, shards, shard)
) WITH (fillfactor = 50);

-- Roles that exist go on working. Whoever may read or change the lanes may do the same to these tables.
CALL tailpost.copy_grants('tailpost.lanes', '{SELECT,INSERT,UPDATE,DELETE}', 'tailpost.beginnings, tailpost.cleaned');

-- Each time that a handler has set or cancelled a timer, within the retention. See tailpost.begin_timer_change.
CREATE TABLE tailpost.timer_changes (
    -- It is derived from the event that was handled, so a rerun arrives at the same.
    id           bytea PRIMARY KEY,
    stream       text COLLATE "C" NOT NULL,
    -- A hash of the stream and the name, which may be personal data.
    timer        bytea NOT NULL,
    subscription int NOT NULL,
    -- What a cancellation answered.
    was_pending  boolean NOT NULL,
    made_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX timer_changes_by_timer ON tailpost.timer_changes (timer, made_at);
CREATE INDEX timer_changes_by_age ON tailpost.timer_changes (made_at);
CALL tailpost.copy_grants('tailpost.lanes', '{SELECT,DELETE}', 'tailpost.timer_changes');

-- Takes one bounded step of clean-up, and says whether there may be more to do.
CREATE OR REPLACE FUNCTION tailpost.clean(retention interval) RETURNS boolean LANGUAGE plpgsql
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    max_events CONSTANT int := 10000;
    max_bytes CONSTANT int := 33554432;
    -- Routing is slow in SQL, and so many of a stream's newest keys reach nearly every shard that had an event.
    routed_keys_per_shard CONSTANT int := 16;
    progress tailpost.relay;
    due record;
    due_batches bigint[] := '{}';
    due_ids int8multirange[] := '{}';
    events bigint := 0;
    bytes bigint := 0;
    last_swept bigint;
    forgotten_changes int;
BEGIN
    IF NOT pg_try_advisory_xact_lock(1952541036, 2) THEN
        RETURN false;
    END IF;
    SELECT * INTO progress FROM tailpost.relay;

    DELETE FROM tailpost.timer_changes WHERE id = ANY (ARRAY(
        SELECT id FROM tailpost.timer_changes WHERE made_at <= now() - retention ORDER BY made_at LIMIT max_events));
    GET DIAGNOSTICS forgotten_changes = ROW_COUNT;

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
        RETURN forgotten_changes = max_events;
    END IF;

    WITH event AS MATERIALIZED (
        SELECT o.place, o.id, o.stream, d.batch, coalesce((d.batch, o.id) <= (f.batch, f.id), false) AS spent,
               sharded.shards,
               CASE WHEN sharded.shards > 1 THEN o.key END AS key,
               CASE WHEN sharded.shards > 1 AND o.key = '' THEN o.event_id ELSE '' END AS keyless_id
        FROM unnest(due_batches, due_ids) d (batch, ids) CROSS JOIN unnest(d.ids) r
        CROSS JOIN LATERAL (
            SELECT ctid AS place, id, stream, key, event_id FROM tailpost.outbox
            WHERE id >= lower(r) AND id < upper(r) OFFSET 0) o
        -- A full join can only be hashed or merged: never a scan of the floors for each event.
        FULL JOIN tailpost.floors f ON f.stream = o.stream
        FULL JOIN (SELECT stream, shards FROM tailpost.lanes WHERE shard = 0 AND shards > 1) sharded ON sharded.stream = o.stream
    ), gone AS (
        DELETE FROM tailpost.outbox WHERE ctid = ANY (ARRAY(SELECT place FROM event WHERE spent))
    ), keyed AS (
        SELECT stream, shards, key, keyless_id, max(ARRAY[batch, id]) AS last,
               row_number() OVER (PARTITION BY stream ORDER BY max(ARRAY[batch, id]) DESC) AS age
        FROM event WHERE spent AND id IS NOT NULL GROUP BY stream, shards, key, keyless_id
    ), routed AS (
        SELECT stream, shards, tailpost.route(tailpost.utf8(key), tailpost.utf8(keyless_id)) % shards AS shard, last
        FROM keyed WHERE age <= routed_keys_per_shard * shards
        UNION ALL
        -- The others count as events of an unsharded stream, and so for every shard.
        SELECT stream, 1, 0, last FROM keyed WHERE shards IS NULL OR age > routed_keys_per_shard * shards
    ), noted AS (
        INSERT INTO tailpost.cleaned AS stored
        SELECT newest.stream, newest.shards, newest.shard, newest.last[1], newest.last[2],
               (SELECT l.token FROM tailpost.log l WHERE l.batch = newest.last[1])
        FROM (SELECT stream, shards, shard, max(last) AS last FROM routed GROUP BY stream, shards, shard) newest
        ON CONFLICT (stream, shards, shard) DO UPDATE SET batch = excluded.batch, id = excluded.id, token = excluded.token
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


-- --------------------------------------------------------------------------------------------------------------
-- How far each run of `tailpost backfill` has got.

CREATE TABLE tailpost.backfills (
    -- A hash of all that the command was given, by which the same command finds its run again.
    name        text COLLATE "C" PRIMARY KEY,
    -- Replaced when the backfill starts again from its first row.
    run         uuid NOT NULL DEFAULT gen_random_uuid(),
    stream      text COLLATE "C" NOT NULL,
    -- Empty if the events are for every group.
    group_name  text COLLATE "C" NOT NULL,
    table_name  text NOT NULL,
    -- Primary keys, each as an array of its columns' texts. The run covers the rows up to last_key, which is NULL if
    -- the table was empty. It has done those up to done_key, which is NULL before the first chunk.
    last_key    jsonb,
    done_key    jsonb,
    events      bigint NOT NULL DEFAULT 0,
    began_at    timestamptz NOT NULL DEFAULT now(),
    finished    boolean NOT NULL DEFAULT false
);

-- Begins a chunk's transaction, and fails it unless the run is where the caller last saw it. So two commands that
-- share a run never write the same chunk.
CREATE FUNCTION tailpost.claim_chunk(of_run uuid, after_key jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM tailpost.backfills WHERE run = of_run AND done_key IS NOT DISTINCT FROM after_key FOR UPDATE;
    IF NOT FOUND THEN
        RAISE serialization_failure USING MESSAGE = 'tailpost: another command has moved this backfill on';
    END IF;
END $$;

-- Roles that exist go on working. Whoever may read or change the settings may do the same to the backfills.
CALL tailpost.copy_grants('tailpost.settings', '{SELECT,INSERT,UPDATE,DELETE}', 'tailpost.backfills');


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
                        SELECT json_build_object('batch', batch, 'id', id) FROM tailpost.cleaned WHERE stream = wanted
                        ORDER BY batch DESC, id DESC LIMIT 1),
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
                            'after', ARRAY(
                                SELECT json_build_object('batch', a.batch, 'id', a.id)
                                FROM unnest(after_batches, after_ids) WITH ORDINALITY a (batch, id, n) ORDER BY a.n),
                            'assumed', assumed,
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
-- Roles.

DROP PROCEDURE tailpost.copy_grants;

-- Unless pg_temp is named, it is searched first, and a caller's temporary type could stand in for one of Postgres's.
CREATE OR REPLACE FUNCTION tailpost.identity() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (SELECT source FROM tailpost.relay);

-- Tells a batch of this log from one that was lost when the database went back. A batch that clean-up has deleted
-- cannot be compared, and is taken to have been this log's. It has its owner's rights, since a consumer has none on the log.
CREATE FUNCTION tailpost.is_in_log(of_batch bigint, of_token uuid) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off
RETURN (SELECT coalesce((SELECT token = of_token FROM tailpost.log WHERE batch = of_batch), of_batch <= swept)
        FROM tailpost.relay);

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

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 7;
