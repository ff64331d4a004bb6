-- Changes what happens when an event is written: commit order, the ids and headers of a handler's events, named timers,
-- and a cheaper check of the limits. It locks the producers' tables, so it stands alone, and takes those locks last.

-- +goose Up
-- +goose StatementBegin

-- --------------------------------------------------------------------------------------------------------------
-- Events that a handler writes. The consumer kit and these functions speak through five settings.
--
--   tailpost.cause       Set by the kit, for the transaction. It is "SEED:HEADERS:SUBSCRIPTION" while one event is
--                        handled, with the headers to inherit as JSON in base64. Otherwise it is one of these words:
--                          batch    the call handles several events
--                          unnamed  calls share the transaction, and the kit does not say which one is running
--                          ended    calls have shared the transaction, and it is committing
--   tailpost.counts      How many ids the call has derived for each stream, as "HASH=COUNT;" for each.
--   tailpost.derived_id  The latest of those ids.
--   tailpost.skipped_id  The latest of them that was not written, because an earlier run of the handler had written it.
--   tailpost.wrote       What the transaction has written: nothing, derived, underivable or unnamed. It is set for the
--                        session, so that the kit can read it after the commit, when deferred triggers have run.
--
-- A savepoint that rolls back takes the settings back with its events.

-- This is a function because every INSERT parses a trigger's condition anew, which costs more than the call.
CREATE FUNCTION tailpost.is_in_handler() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN current_setting('tailpost.cause', true) <> '';
END $$;

-- Whoever could write an event still can, even where new functions are closed by default.
GRANT EXECUTE ON FUNCTION tailpost.is_in_handler TO PUBLIC;

-- Returns the id of the handler's next event in the stream, or NULL if there is no one cause to derive it from.
-- The id has the form that wire.IsDerivedID tests. It begins as the seed does, so that ids of one time sort together.
CREATE FUNCTION tailpost.derived_id(stream text) RETURNS text LANGUAGE plpgsql STRICT AS $$
DECLARE
    cause CONSTANT text := current_setting('tailpost.cause', true);
    seed CONSTANT text := split_part(cause, ':', 1);
    counts CONSTANT text := coalesce(current_setting('tailpost.counts', true), '');
    label CONSTANT text := left(encode(sha256(convert_to(stream, 'UTF8')), 'hex'), 16) || '=';
    earlier text;
    number bigint;
    hash text;
BEGIN
    IF cause IS NULL OR seed = cause THEN
        RETURN NULL;
    END IF;
    -- Plain text, because to parse JSON for each event would slow a handler that writes to thousands of streams.
    earlier := split_part(split_part(counts, label, 2), ';', 1);
    number := coalesce(nullif(earlier, '')::bigint, 0) + 1;
    PERFORM set_config('tailpost.counts', replace(counts, label || earlier || ';', '') || label || number || ';', true);

    hash := encode(sha256(convert_to(seed || ':' || number || ':' || stream, 'UTF8')), 'hex');
    RETURN set_config('tailpost.derived_id', format('%s-%s%s-8d1d-a%s-%s',
        substr(seed, 1, 8), substr(seed, 9, 2), substr(hash, 1, 2), substr(hash, 3, 3), substr(hash, 6, 12)), true);
END $$;

-- Returns an event's own headers together with those that it inherits from the cause. The two that name the cause
-- never push it over the limit. Those of Config.Propagate do, because an event must not lose its tenant unnoticed.
CREATE FUNCTION tailpost.inherited_headers(own jsonb, cause text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    encoded CONSTANT bytea := decode(split_part(cause, ':', 2), 'base64');
    encoding name := 'UTF8';
    inherited jsonb;
    headers jsonb;
BEGIN
    IF encoded = '' THEN
        RETURN own;
    END IF;
    -- Where the connection converts nothing, text is stored as it is sent: see tailpost.utf8.
    IF pg_client_encoding() IN (getdatabaseencoding(), 'SQL_ASCII')
        AND pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) = 1 THEN
        encoding := 'SQL_ASCII';
    END IF;
    inherited := convert_from(encoded, encoding);
    headers := inherited || coalesce(own, '{}');
    IF octet_length(headers::text) > 65536 THEN
        headers := (inherited - 'causation_id' - 'correlation_id') || coalesce(own, '{}');
    END IF;
    RETURN headers;
END $$;

-- Has the kit run the calls of a shared transaction again, each in a transaction of its own.
-- No EXCEPTION WHEN OTHERS catches this code, so a user's trigger cannot swallow the error and lose its event.
CREATE FUNCTION tailpost.refuse_sharing() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RAISE assert_failure USING MESSAGE =
        'tailpost: an event was written in a shared transaction, and its cause is unknown. '
        'The consumer handles these events again, one at a time';
END $$;

-- The kit calls this before it commits a shared transaction.
CREATE FUNCTION tailpost.end_calls() RETURNS text LANGUAGE sql VOLATILE
RETURN CASE current_setting('tailpost.wrote')
    WHEN 'unnamed' THEN tailpost.refuse_sharing()
    ELSE set_config('tailpost.cause', 'ended', true)
END;

-- Says whether the outbox or a delayed event has this id. It is for tailpost.inherit, whose rights and settings it needs.
CREATE FUNCTION tailpost.has_event(wanted text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    is_free boolean;
BEGIN
    IF current_setting('transaction_isolation') <> 'serializable' THEN
        RETURN EXISTS (SELECT FROM tailpost.outbox WHERE event_id = wanted)
            OR EXISTS (SELECT FROM tailpost.delayed WHERE event_id = wanted);
    END IF;

    -- A read would lock a page of the index, and fail handlers that have nothing to do with each other.
    -- So try the id, and take that back.
    BEGIN
        PERFORM set_config('tailpost.cause', '', true);
        INSERT INTO tailpost.outbox (event_id, stream, payload) VALUES (wanted, 'trial', '') ON CONFLICT DO NOTHING;
        is_free := FOUND;
        INSERT INTO tailpost.delayed (deliver_at, event_id, stream, key, type, payload)
        VALUES ('infinity', wanted, 'trial', '', '', '') ON CONFLICT DO NOTHING;
        is_free := is_free AND FOUND;
        RAISE SQLSTATE 'TP000';
    EXCEPTION WHEN SQLSTATE 'TP000' THEN
        RETURN NOT is_free;
    END;
END $$;

-- Runs before each event that is written in a handler's transaction, by whatever statement.
-- It has its owner's rights, so that a producer needs no further grant and no policy hides an id from it.
CREATE FUNCTION tailpost.inherit() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    cause CONSTANT text := current_setting('tailpost.cause');
    wrote text;
BEGIN
    IF TG_RELID NOT IN ('tailpost.outbox'::regclass, 'tailpost.delayed'::regclass) THEN
        PERFORM tailpost.refuse_table(TG_RELID);
    END IF;
    IF cause = 'ended' THEN
        PERFORM tailpost.refuse_sharing();
    END IF;
    IF NEW.event_id IS NULL THEN
        NEW.event_id := coalesce(tailpost.derived_id(NEW.stream), tailpost.uuidv7()::text);
    END IF;

    IF cause = 'unnamed' THEN
        wrote := 'unnamed';
    ELSIF NEW.event_id IS DISTINCT FROM current_setting('tailpost.derived_id', true) THEN
        wrote := 'underivable';
    ELSIF tailpost.has_event(NEW.event_id) THEN
        PERFORM set_config('tailpost.skipped_id', NEW.event_id, true);
        RETURN NULL; -- An earlier run of the handler has written it.
    ELSIF current_setting('tailpost.wrote', true) = 'nothing' THEN
        wrote := 'derived';
    END IF;
    IF wrote IS NOT NULL THEN
        PERFORM set_config('tailpost.wrote', wrote, false);
    END IF;

    NEW.headers := tailpost.inherited_headers(NEW.headers, cause);
    RETURN NEW;
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- The outbox's limits. A trigger checks them, because a CHECK constraint is parsed anew for each statement, and also
-- runs when an event is only given a new id.

-- Postgres sets an expression up in each transaction that reaches it, at a price for each function and operator.
-- So the first tests accept the usual event with few of them, and only other events pay for the exact limits.
CREATE FUNCTION tailpost.within_limits() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF octet_length(concat(NEW.stream, NEW.key, NEW.type, NEW.event_id)) <= 255
        AND octet_length(NEW.payload) <= 8388608 AND NEW.event_id <> ''
        AND NEW.stream NOT LIKE ALL (ARRAY['', 'tailpost:%', '%:dlq']) AND getdatabaseencoding() = 'UTF8' THEN
        IF NEW.headers IS NULL THEN
            RETURN NEW;
        ELSIF jsonb_typeof(NEW.headers) = 'object' AND NOT NEW.headers @? 'strict $.* ? (@.type() != "string")'
            AND octet_length(NEW.headers::text) <= 65536 THEN
            RETURN NEW;
        END IF;
    END IF;

    -- A missing value is left to its column's NOT NULL.
    IF num_nulls(NEW.stream, NEW.key, NEW.type, NEW.event_id, NEW.payload) = 0 THEN
        PERFORM tailpost.check_event(NEW.stream, NEW.key, NEW.type, NEW.event_id, NEW.headers, NEW.payload);
    END IF;
    RETURN NEW;
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- Named timers, and emit with a parameter for them.

-- A handler that runs again must leave a timer as it is, since later events or other writers may have changed it. So each
-- change that a handler makes is recorded, and is not made twice.
--
-- The exception is a rerun that has made a new change, as when the handler has been fixed or a record has been cleaned up.
-- It then has to make that timer's later changes again, or the timer would end up as an earlier event left it.
--
-- The id is NULL if the change cannot be recorded. was_pending is NULL unless it is to be left out.
-- These two functions have their owner's rights, so that a producer needs no further grant.
CREATE FUNCTION tailpost.begin_timer_change(of_stream text, name text, kind text,
    OUT id bytea, OUT was_pending boolean, OUT is_made_again boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    cause CONSTANT text := current_setting('tailpost.cause', true);
    events_id CONSTANT text := coalesce(current_setting('tailpost.derived_id', true), '');
    derived text;
    earlier tailpost.timer_changes;
    own tailpost.subscriptions;
BEGIN
    is_made_again := false;
    IF cause = 'ended' THEN
        PERFORM tailpost.refuse_sharing();
    ELSIF cause = 'unnamed' THEN
        PERFORM set_config('tailpost.wrote', 'unnamed', false);
    END IF;
    -- No stream has such a name, so this does not disturb the count of any stream's events.
    derived := tailpost.derived_id('tailpost:timers:' || of_stream);
    PERFORM set_config('tailpost.derived_id', events_id, true);
    IF derived IS NULL OR NOT tailpost.may_change_timers() THEN
        RETURN;
    END IF;
    IF current_setting('tailpost.wrote', true) = 'nothing' THEN
        PERFORM set_config('tailpost.wrote', 'derived', false);
    END IF;

    id := substr(sha256(tailpost.utf8(derived || ':' || kind || ':' || name)), 1, 16);
    SELECT * INTO earlier FROM tailpost.timer_changes c WHERE c.id = begin_timer_change.id;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- The new change may have been made for another of the group's streams, if that is being rerun too.
    SELECT * INTO own FROM tailpost.subscriptions s WHERE s.id = earlier.subscription;
    is_made_again := EXISTS (
        SELECT FROM tailpost.timer_changes later JOIN tailpost.subscriptions s ON s.id = later.subscription
        WHERE later.timer = earlier.timer AND s.group_name = own.group_name
          AND earlier.made_at < own.purged_at AND own.purged_at < later.made_at
          AND earlier.made_at < s.purged_at AND s.purged_at < later.made_at);
    IF NOT is_made_again THEN
        was_pending := earlier.was_pending;
    END IF;
END $$;

CREATE FUNCTION tailpost.record_timer_change(change bytea, of_stream text, name text, answer boolean) RETURNS void
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    of_subscription CONSTANT int := split_part(current_setting('tailpost.cause'), ':', 3);
BEGIN
    INSERT INTO tailpost.timer_changes (id, stream, timer, subscription, was_pending)
    SELECT change, of_stream, substr(sha256(tailpost.utf8(of_stream) || decode('00', 'hex') || tailpost.utf8(name)), 1, 16),
           of_subscription, answer
    WHERE tailpost.may_change_timers()
    ON CONFLICT (id) DO UPDATE SET was_pending = excluded.was_pending, made_at = excluded.made_at;
END $$;

-- Keeps a role that may only read from writing through those functions. A consumer's role counts too, since it may change
-- timers through a function that has its owner's rights.
CREATE FUNCTION tailpost.may_change_timers() RETURNS boolean LANGUAGE sql STABLE
RETURN (
    SELECT bool_or(has_table_privilege(caller, 'tailpost.delayed', 'INSERT, DELETE')
        OR has_table_privilege(caller, 'tailpost.inbox', 'INSERT'))
    FROM unnest(ARRAY[session_user::text, nullif(current_setting('role'), 'none')]) caller);

-- Deletes the stream's pending event of that name, and says whether there was one.
CREATE FUNCTION tailpost.delete_timer(stream text, name text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    spelling text;
    rounds int := 0;
BEGIN
    -- One spelling at a time: given a list, a plan made while the table was empty reads all of the stream's timers.
    FOR spelling IN SELECT tailpost.spellings(name) LOOP
        -- A DELETE that waits for a transaction which replaces the event misses the new one, so look again.
        WHILE EXISTS (SELECT FROM tailpost.delayed d WHERE d.stream = delete_timer.stream AND d.timer = spelling) LOOP
            DELETE FROM tailpost.delayed d WHERE d.stream = delete_timer.stream AND d.timer = spelling;
            IF FOUND THEN
                RETURN true;
            END IF;
            rounds := rounds + 1;
            IF rounds = 10000 THEN
                RAISE insufficient_privilege USING
                    MESSAGE = format('tailpost: this role can see timer %L of stream %L, but not delete it', name, stream),
                    HINT = 'Check the row-level policies of tailpost.delayed.';
            END IF;
        END LOOP;
    END LOOP;
    RETURN false;
END $$;

-- Withdraws the stream's pending event of that name, and says whether there was one.
CREATE FUNCTION tailpost.cancel_timer(stream text, name text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    change bytea;
    was_pending boolean;
BEGIN
    IF tailpost.is_in_handler() THEN
        SELECT c.id, c.was_pending INTO change, was_pending FROM tailpost.begin_timer_change(stream, name, 'cancel') c;
    END IF;
    IF was_pending IS NULL THEN
        was_pending := tailpost.delete_timer(stream, name);
        PERFORM tailpost.record_timer_change(change, stream, name, was_pending);
    END IF;
    RETURN was_pending;
END $$;

-- Writes a delayed event in place of the stream's pending event of the same name.
CREATE FUNCTION tailpost.set_timer(stream text, payload bytea, key text, type text, event_id text, headers jsonb,
    deliver_at timestamptz, timer text, is_derived boolean)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    change bytea;
    is_left_out boolean := false;
    is_made_again boolean := false;
BEGIN
    IF tailpost.is_in_handler() THEN
        SELECT c.id, c.was_pending IS NOT NULL, c.is_made_again INTO change, is_left_out, is_made_again
        FROM tailpost.begin_timer_change(stream, timer, 'set') c;
    END IF;
    IF is_left_out THEN
        RETURN;
    END IF;
    -- An event with a derived id may have been written before, and must then replace nothing. The first round finds out.
    IF is_made_again OR NOT is_derived THEN
        PERFORM tailpost.delete_timer(stream, timer);
    END IF;

    -- An INSERT that conflicts has found the pending event, or has waited for another transaction that set the timer.
    -- The next round replaces that event. The bound is for an event that a policy hides from this role.
    FOR round IN 1 .. 10000 LOOP
        INSERT INTO tailpost.delayed (deliver_at, event_id, stream, key, type, headers, payload, timer)
        VALUES (deliver_at, event_id, stream, key, type, headers, payload, timer)
        ON CONFLICT (stream, timer) WHERE timer IS NOT NULL DO NOTHING;
        IF FOUND THEN
            PERFORM tailpost.record_timer_change(change, stream, timer, false);
            RETURN;
        ELSIF is_derived AND current_setting('tailpost.skipped_id', true) = event_id THEN
            RETURN;
        END IF;
        PERFORM tailpost.delete_timer(stream, timer);
    END LOOP;
    RAISE insufficient_privilege USING
        MESSAGE = format('tailpost: timer %L of stream %L is set, and this role cannot see it', timer, stream),
        HINT = 'Under row-level security, put the tenant in the name of the timer.';
END $$;

-- To drop the earlier signatures would fail the producers that are running them, and users' views and functions may
-- depend on them. Under another name they make no call ambiguous.
ALTER FUNCTION tailpost.emit(text, bytea, text, text, text, jsonb, timestamptz) RENAME TO emit_without_timer;
ALTER FUNCTION tailpost.emit(text, text, text, text, text, jsonb, timestamptz) RENAME TO emit_without_timer;
ALTER FUNCTION tailpost.emit(text, json, text, text, text, jsonb, timestamptz) RENAME TO emit_without_timer;
ALTER FUNCTION tailpost.emit(text, jsonb, text, text, text, jsonb, timestamptz) RENAME TO emit_without_timer;

CREATE FUNCTION tailpost.emit(stream text, payload bytea, key text DEFAULT '', type text DEFAULT '',
    event_id text DEFAULT NULL, headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, timer text DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    derived text;
BEGIN
    IF event_id IS NULL AND current_setting('tailpost.cause', true) <> '' THEN
        derived := tailpost.derived_id(stream);
    END IF;
    event_id := coalesce(event_id, derived, tailpost.uuidv7()::text);
    key := coalesce(key, '');
    type := coalesce(type, '');

    IF timer IS NULL AND (deliver_at IS NULL OR deliver_at <= clock_timestamp()) THEN
        INSERT INTO tailpost.outbox (event_id, stream, key, type, headers, payload)
        VALUES (event_id, stream, key, type, headers, payload);
        RETURN event_id;
    END IF;

    IF octet_length(timer) NOT BETWEEN 1 AND 255 THEN
        PERFORM tailpost.refuse(format('the name of the timer is %s bytes', octet_length(timer)), 'Use 1 to 255 bytes.');
    ELSIF deliver_at IS NULL THEN
        PERFORM tailpost.refuse(format('timer %L has no time', timer), 'Give deliver_at too.');
    END IF;

    -- A derived id may be there because an earlier run of the handler wrote it. tailpost.inherit then skips the event.
    IF derived IS NULL AND EXISTS (SELECT FROM tailpost.outbox o WHERE o.event_id = emit.event_id) THEN
        RAISE unique_violation USING MESSAGE = format('tailpost: event id %L is already in the outbox', event_id),
            HINT = 'Give each event an id of its own, or leave it out.';
    ELSIF timer IS NULL THEN
        INSERT INTO tailpost.delayed (deliver_at, event_id, stream, key, type, headers, payload)
        VALUES (deliver_at, event_id, stream, key, type, headers, payload);
    ELSE
        -- A timer whose time has passed waits in the table too, so that of two that race only one is left.
        PERFORM tailpost.set_timer(stream, payload, key, type, event_id, headers,
            deliver_at => greatest(deliver_at, clock_timestamp()), timer => timer, is_derived => derived IS NOT NULL);
    END IF;
    RETURN event_id;
END $$;

-- A bare literal resolves to this one, so its backslashes stay as typed.
CREATE FUNCTION tailpost.emit(stream text, payload text, key text DEFAULT '', type text DEFAULT '',
    event_id text DEFAULT NULL, headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, timer text DEFAULT NULL)
RETURNS text LANGUAGE sql
RETURN tailpost.emit(stream, convert_to(payload, 'UTF8'), key, type, event_id, headers, deliver_at, timer);

CREATE FUNCTION tailpost.emit(stream text, payload json, key text DEFAULT '', type text DEFAULT '',
    event_id text DEFAULT NULL, headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, timer text DEFAULT NULL)
RETURNS text LANGUAGE sql
RETURN tailpost.emit(stream, payload::text, key, type, event_id, headers, deliver_at, timer);

CREATE FUNCTION tailpost.emit(stream text, payload jsonb, key text DEFAULT '', type text DEFAULT '',
    event_id text DEFAULT NULL, headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, timer text DEFAULT NULL)
RETURNS text LANGUAGE sql
RETURN tailpost.emit(stream, payload::text, key, type, event_id, headers, deliver_at, timer);

-- The other three of this name call this one.
CREATE OR REPLACE FUNCTION tailpost.emit_without_timer(stream text, payload bytea, key text DEFAULT '', type text DEFAULT '',
    event_id text DEFAULT NULL, headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN tailpost.emit(stream, payload, key, type, event_id, headers, deliver_at);
END $$;

-- Exactly those who could call emit still can.
DO $$
DECLARE
    pair record;
    role text;
BEGIN
    FOR pair IN
        SELECT later.oid::regprocedure AS function, coalesce(earlier.proacl, acldefault('f', earlier.proowner)) AS acl
        FROM pg_proc earlier
        JOIN pg_proc later ON later.pronamespace = earlier.pronamespace AND later.proargtypes[1] = earlier.proargtypes[1]
        WHERE earlier.pronamespace = 'tailpost'::regnamespace
          AND earlier.proname = 'emit_without_timer' AND later.proname = 'emit'
    LOOP
        EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', pair.function);
        FOR role IN SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END FROM aclexplode(pair.acl) LOOP
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', pair.function, role);
        END LOOP;
    END LOOP;
END $$;

-- emit calls these. They change nothing for a caller that may only read.
GRANT EXECUTE ON FUNCTION tailpost.derived_id, tailpost.set_timer, tailpost.cancel_timer, tailpost.delete_timer,
    tailpost.begin_timer_change, tailpost.record_timer_change TO PUBLIC;


-- --------------------------------------------------------------------------------------------------------------
-- Delayed events that fall due.

DROP FUNCTION tailpost.promote, tailpost.undelay;

-- The id for a delayed event whose own was taken while it waited. It is the same if the database goes back.
CREATE FUNCTION tailpost.spare_id(event_id text, number bigint, payload bytea) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN octet_length(event_id) <= 230 THEN event_id ELSE left(event_id, 57) END
    || '~delayed-' || left(encode(sha256(int8send(number) || payload), 'hex'), 16);

-- Moves delayed events into the outbox, in order, and says under which id each was written. That is NULL for an event
-- that the outbox has already, with the same id, stream, key, type and payload.
CREATE FUNCTION tailpost.undelay(ids text[]) RETURNS TABLE (due_id text, sent_as text) LANGUAGE sql AS $$
    WITH due AS (
        DELETE FROM tailpost.delayed WHERE event_id = ANY (ids) RETURNING *
    ), named AS (
        SELECT due.*, CASE
            WHEN holder.is_same IS NULL THEN due.event_id
            WHEN NOT holder.is_same THEN tailpost.spare_id(due.event_id, due.id, due.payload)
        END AS sent_as
        FROM due LEFT JOIN LATERAL (
            SELECT (o.stream, o.key, o.type, o.payload) = (due.stream, due.key, due.type, due.payload) AS is_same
            FROM tailpost.outbox o WHERE o.event_id = due.event_id OFFSET 0
        ) holder ON true
    ), written AS (
        INSERT INTO tailpost.outbox (event_id, stream, key, type, headers, payload)
        SELECT sent_as, stream, key, type, headers, payload FROM named WHERE sent_as IS NOT NULL ORDER BY deliver_at, id
    )
    SELECT event_id, sent_as FROM named
$$;

-- Moves a bounded number of the events that have fallen due, of those after a place in that order.
-- Under an old snapshot the index keeps every event that ever did, so a start from the first is slow.
CREATE FUNCTION tailpost.promote(after_time timestamptz, after_id bigint)
RETURNS TABLE (due_id text, sent_as text, due_time timestamptz, due_number bigint) LANGUAGE plpgsql
SET lock_timeout = '20ms' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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
    RETURN QUERY
    SELECT moved.due_id, moved.sent_as, due.at, due.number
    FROM tailpost.undelay(ids) moved JOIN unnest(ids, times, numbers) due (id, at, number) ON due.id = moved.due_id
    ORDER BY due.at, due.number;
EXCEPTION WHEN lock_not_available OR unique_violation THEN
    -- Another transaction wrote one of the ids, and is open or has just committed. Find that event, and have it step
    -- aside if it must. Few at a time: beyond 64 subtransactions, every snapshot on the server slows.
    FOR i IN 1 .. least(coalesce(cardinality(ids), 0), 60) LOOP
        BEGIN
            -- The failure has released the rows, so a timer may have been set again since, under the same id.
            PERFORM FROM tailpost.delayed WHERE event_id = ids[i] AND id = numbers[i] FOR UPDATE SKIP LOCKED;
            CONTINUE WHEN NOT FOUND;
            RETURN QUERY SELECT moved.due_id, moved.sent_as, times[i], numbers[i] FROM tailpost.undelay(ids[i:i]) moved;
        EXCEPTION WHEN lock_not_available THEN
            UPDATE tailpost.delayed SET deliver_at = clock_timestamp() + interval '1 s'
            WHERE event_id = (
                SELECT event_id FROM tailpost.delayed WHERE event_id = ids[i] AND id = numbers[i] FOR UPDATE SKIP LOCKED);
        END;
    END LOOP;
END $$;


-- --------------------------------------------------------------------------------------------------------------
-- Commit order. The log orders the transactions that one poll finds by their events' ids. That is wrong for one that
-- wrote its event, and then waited for a row's lock while another overtook it. So a deferred trigger looks for that as
-- the transaction commits, when it has all its locks, and gives the overtaken events new ids.
--
-- The trigger changes only the transaction's own rows, which nobody else can see yet. So it never waits.
--
-- The setting tailpost.commit_order says that the trigger is queued already. A rollback to a savepoint undoes the
-- setting together with the events and the queued triggers.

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
    IF TG_RELID <> 'tailpost.outbox'::regclass THEN
        PERFORM tailpost.refuse_table(TG_RELID);
    END IF;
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
    is_newest boolean;
BEGIN
    IF TG_RELID <> 'tailpost.delayed'::regclass THEN
        PERFORM tailpost.refuse_table(TG_RELID);
    END IF;
    is_newest := pg_sequence_last_value('tailpost.delayed_id_seq') = NEW.id;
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


-- --------------------------------------------------------------------------------------------------------------
-- From here on producers wait: first those of delayed events, and then all.

SET LOCAL lock_timeout = '250ms';

ALTER TABLE tailpost.delayed ADD COLUMN timer text COLLATE "C";
CREATE UNIQUE INDEX delayed_timer ON tailpost.delayed (stream, timer) WHERE timer IS NOT NULL;

-- Whoever may cancel a delayed event may find a timer by its name.
DO $$
DECLARE
    role text;
BEGIN
    FOR role IN
        SELECT CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) acl
        WHERE oid = 'tailpost.delayed'::regclass AND acl.privilege_type = 'DELETE' AND acl.grantee <> relowner
    LOOP
        EXECUTE format('GRANT SELECT (stream, timer) ON tailpost.delayed TO %s', role);
    END LOOP;
END $$;

-- The triggers also fire for a handler that has set session_replication_role.
CREATE TRIGGER inherit BEFORE INSERT ON tailpost.delayed
FOR EACH ROW WHEN (tailpost.is_in_handler()) EXECUTE FUNCTION tailpost.inherit();
ALTER TABLE tailpost.delayed ENABLE ALWAYS TRIGGER inherit;

CREATE INDEX delayed_txid ON tailpost.delayed (txid);
CREATE CONSTRAINT TRIGGER delayed_order AFTER INSERT ON tailpost.delayed DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (tailpost.queue_delayed_order()) EXECUTE FUNCTION tailpost.delayed_order();

-- In a handler's transaction the trigger fills the id in, since a default cannot see the event's stream.
ALTER TABLE tailpost.outbox ALTER COLUMN event_id
SET DEFAULT CASE WHEN current_setting('tailpost.cause', true) <> '' THEN NULL ELSE tailpost.uuidv7()::text END;
CREATE TRIGGER inherit BEFORE INSERT ON tailpost.outbox
FOR EACH ROW WHEN (tailpost.is_in_handler()) EXECUTE FUNCTION tailpost.inherit();
ALTER TABLE tailpost.outbox ENABLE ALWAYS TRIGGER inherit;

-- Triggers fire in the order of their names, so this one sees the id and the headers that inherit has filled in.
ALTER TABLE tailpost.outbox DROP CONSTRAINT outbox_limits;
CREATE TRIGGER within_limits BEFORE INSERT ON tailpost.outbox
FOR EACH ROW EXECUTE FUNCTION tailpost.within_limits();
CREATE TRIGGER within_limits_still AFTER UPDATE OF stream, key, type, event_id, headers, payload ON tailpost.outbox
FOR EACH ROW EXECUTE FUNCTION tailpost.within_limits();
ALTER TABLE tailpost.outbox ENABLE ALWAYS TRIGGER within_limits, ENABLE ALWAYS TRIGGER within_limits_still;

CREATE CONSTRAINT TRIGGER commit_order AFTER INSERT ON tailpost.outbox DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW WHEN (tailpost.queue_commit_order(NEW.key)) EXECUTE FUNCTION tailpost.commit_order();
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 8;
