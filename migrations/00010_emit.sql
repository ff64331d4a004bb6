-- +goose Up
-- +goose StatementBegin
SELECT;
-- +goose StatementEnd

CREATE OR REPLACE FUNCTION tailpost.schema_version() RETURNS int LANGUAGE sql STABLE RETURN 10;
