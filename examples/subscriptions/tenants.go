package subscriptions

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
)

// Policies keeps tenants' invoices apart for the role tenant_app, and announces each new invoice.
// The trigger says nothing of the tenant: the event inherits it.
const Policies = `
	CREATE ROLE tenant_app;
	GRANT tenant_app TO CURRENT_USER;
	GRANT SELECT, INSERT ON invoices TO tenant_app;
	GRANT USAGE ON SCHEMA tailpost TO tenant_app;
	GRANT INSERT, SELECT (event_id) ON tailpost.outbox TO tenant_app;

	ALTER TABLE invoices ENABLE ROW LEVEL SECURITY;
	CREATE POLICY own_tenant ON invoices USING (tenant = current_setting('app.tenant'));

	CREATE FUNCTION announce_invoice() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
	    PERFORM tailpost.emit('invoices', '{}', key => NEW.account, type => 'invoice.created');
	    RETURN NULL;
	END $$;
	CREATE TRIGGER announce AFTER INSERT ON invoices FOR EACH ROW EXECUTE FUNCTION announce_invoice()`

// WithTenants has a consumer hand the tenant on to the events that its handler writes.
func WithTenants(cfg consumerkit.Config) consumerkit.Config {
	cfg.Propagate = []string{"tenant"}
	return cfg
}

// AsTenant runs a handler with the rights of its event's tenant. Both settings end with the transaction.
func AsTenant(next consumerkit.Handler) consumerkit.Handler {
	return func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		tenant := m.Headers["tenant"]
		if tenant == "" {
			return consumerkit.Permanent(errors.New("the event has no tenant"))
		}
		const become = `SELECT set_config('role', 'tenant_app', true), set_config('app.tenant', $1, true)`
		if _, err := tx.Exec(ctx, become, tenant); err != nil {
			return err
		}
		return next(ctx, tx, m)
	}
}

// InvoiceOnce gives an account its first invoice. It sees only the invoices of its own tenant.
func InvoiceOnce(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
	const insert = `INSERT INTO invoices (account) SELECT $1 WHERE NOT EXISTS (SELECT FROM invoices WHERE account = $1)`
	_, err := tx.Exec(ctx, insert, m.Key)
	return err
}
