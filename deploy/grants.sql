-- The least that each role needs. Run it as the owner of the tailpost schema, after the migrations:
--   psql -v producer=shop -v relay=relay -v consumer=billing -f grants.sql
GRANT USAGE ON SCHEMA tailpost TO :"producer", :"relay", :"consumer";

-- Some databases close functions by default. These change nothing that their caller could not change without them.
-- The second statement covers the functions of later migrations.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA tailpost TO :"producer", :"relay", :"consumer";
ALTER DEFAULT PRIVILEGES IN SCHEMA tailpost GRANT EXECUTE ON FUNCTIONS TO :"producer", :"relay", :"consumer";

-- A producer writes events and cancels delayed ones. It cannot read anyone's payload.
GRANT INSERT, SELECT (event_id) ON tailpost.outbox TO :"producer";
GRANT INSERT, SELECT (event_id, stream, timer), DELETE ON tailpost.delayed TO :"producer";

-- The relay, with a dashboard that only shows.
GRANT SELECT, INSERT, DELETE ON tailpost.outbox, tailpost.log, tailpost.published, tailpost.leftovers TO :"relay";
GRANT SELECT, UPDATE, DELETE ON tailpost.delayed TO :"relay";
GRANT SELECT, INSERT, UPDATE, DELETE ON tailpost.lanes, tailpost.beginnings, tailpost.cleaned TO :"relay";
GRANT SELECT, UPDATE ON tailpost.relay, tailpost.outbox_id_seq TO :"relay";
GRANT SELECT, DELETE ON tailpost.declared_groups, tailpost.timer_changes TO :"relay";
GRANT SELECT, INSERT ON tailpost.places TO :"relay";
GRANT SELECT, INSERT, UPDATE ON tailpost.group_controls TO :"relay";
GRANT SELECT ON tailpost.settings, tailpost.floors TO :"relay";
GRANT SELECT ON tailpost.subscriptions, tailpost.inbox, tailpost.dead_letters TO :"relay";
GRANT SELECT ON tailpost.waiting_keys, tailpost.parked, tailpost.waiting TO :"relay";

-- A consumer, in its own database. One that emits events is a producer too.
GRANT SELECT, INSERT, UPDATE, DELETE ON tailpost.inbox, tailpost.horizons, tailpost.dead_letters TO :"consumer";
GRANT SELECT, INSERT, UPDATE, DELETE ON tailpost.waiting_keys, tailpost.parked TO :"consumer";
GRANT SELECT, INSERT, UPDATE ON tailpost.subscriptions TO :"consumer";
GRANT SELECT, INSERT, UPDATE, DELETE ON tailpost.histories, tailpost.progress TO :"consumer";
GRANT SELECT, INSERT ON tailpost.ticket TO :"consumer";
GRANT SELECT ON tailpost.waiting, tailpost.current_ticket TO :"consumer";

-- Two more roles are optional: add -v viewer=NAME and -v operator=NAME. Grant them in consumers' databases too.
\if :{?viewer}
-- A viewer runs every command that changes nothing. It can read payloads.
GRANT USAGE ON SCHEMA tailpost TO :"viewer";
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA tailpost TO :"viewer";
ALTER DEFAULT PRIVILEGES IN SCHEMA tailpost GRANT EXECUTE ON FUNCTIONS TO :"viewer";
GRANT SELECT ON ALL TABLES IN SCHEMA tailpost TO :"viewer";
\endif
\if :{?operator}
-- An operator runs every command but migrate, emit and backfill; for the last two, make it a producer too.
-- For the dashboard's buttons, name the relay's role here.
GRANT USAGE ON SCHEMA tailpost TO :"operator";
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA tailpost TO :"operator";
ALTER DEFAULT PRIVILEGES IN SCHEMA tailpost GRANT EXECUTE ON FUNCTIONS TO :"operator";
GRANT SELECT ON ALL TABLES IN SCHEMA tailpost TO :"operator";
GRANT UPDATE ON tailpost.relay, tailpost.progress TO :"operator";
GRANT INSERT ON tailpost.log TO :"operator";
GRANT INSERT, UPDATE, DELETE ON tailpost.backfills TO :"operator";
GRANT INSERT, DELETE ON tailpost.places TO :"operator";
GRANT DELETE ON tailpost.outbox, tailpost.delayed, tailpost.leftovers, tailpost.horizons TO :"operator";
GRANT DELETE ON tailpost.timer_changes TO :"operator";
GRANT INSERT, UPDATE ON tailpost.subscriptions TO :"operator";
GRANT INSERT, UPDATE, DELETE ON tailpost.beginnings, tailpost.cleaned TO :"operator";
GRANT INSERT, UPDATE, DELETE ON tailpost.settings, tailpost.lanes, tailpost.declared_groups, tailpost.group_controls,
    tailpost.inbox, tailpost.dead_letters, tailpost.waiting_keys, tailpost.parked TO :"operator";
\endif
