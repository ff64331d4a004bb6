-- The relay's lease, which programs from before tailpost.check_program may no longer hold.

-- +goose Up
-- Those programs name the column holder to take or renew the lease, so both now fail. They save only
-- under the revision that they loaded, and cannot load another without taking the lease.
ALTER TABLE tailpost.relay
    DROP CONSTRAINT "this database has a namespace: upgrade the relay",
    DROP COLUMN controls_holder;
ALTER TABLE tailpost.relay RENAME COLUMN holder TO holder_id;
UPDATE tailpost.relay SET revision = gen_random_uuid();

DROP FUNCTION tailpost.promote();

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 11;
