-- +goose Up
-- +goose StatementBegin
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
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 9;
