-- +goose Up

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

-- +goose StatementBegin
-- Roles that exist go on working. Whoever may read or change the lanes may do the same to the places, and may take
-- over a pause that another source has ordered.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT acl.privilege_type AS privilege,
               CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS role
        FROM pg_class lanes, aclexplode(coalesce(lanes.relacl, acldefault('r', lanes.relowner))) acl
        WHERE lanes.oid = 'tailpost.lanes'::regclass
    LOOP
        IF granted.privilege IN ('SELECT', 'INSERT', 'DELETE') THEN
            EXECUTE format('GRANT %s ON tailpost.places TO %s', granted.privilege, granted.role);
        END IF;
        IF granted.privilege IN ('INSERT', 'UPDATE') THEN
            EXECUTE format('GRANT %s ON tailpost.group_controls TO %s', granted.privilege, granted.role);
        END IF;
    END LOOP;
END $$;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 9;
