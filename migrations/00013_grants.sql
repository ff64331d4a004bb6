-- +goose Up
-- +goose StatementBegin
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

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 13;
