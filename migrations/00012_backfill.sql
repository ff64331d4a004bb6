-- How far each run of `tailpost backfill` has got.

-- +goose Up
-- +goose StatementBegin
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
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT acl.privilege_type AS privilege,
               CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS role
        FROM pg_class settings, aclexplode(coalesce(settings.relacl, acldefault('r', settings.relowner))) acl
        WHERE settings.oid = 'tailpost.settings'::regclass
          AND acl.privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    LOOP
        EXECUTE format('GRANT %s ON tailpost.backfills TO %s', granted.privilege, granted.role);
    END LOOP;
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 12;
