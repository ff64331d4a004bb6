package action

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/wire"
)

// RenewSource gives a copied database an identity of its own, and returns it.
func (a Admin) RenewSource(ctx context.Context) (source string, err error) {
	err = catalog.Amend(ctx, a.DB, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `UPDATE tailpost.relay SET source = DEFAULT RETURNING source`).Scan(&source)
	})
	return source, err
}

// SetNamespace puts all of this database's keys and channels under a prefix, before it has any.
func (a Admin) SetNamespace(ctx context.Context, namespace wire.Namespace) error {
	if err := namespace.Check(); err != nil {
		return err
	}
	return catalog.Amend(ctx, a.DB, func(tx pgx.Tx) error {
		var present wire.Namespace
		var used bool
		err := tx.QueryRow(ctx, `SELECT namespace, EXISTS (SELECT FROM tailpost.lanes) FROM tailpost.relay`).Scan(&present, &used)
		switch {
		case err != nil || present == namespace:
			return err
		case used:
			return fmt.Errorf("this database has streams in Redis already, under the namespace %q, so it cannot be given %q: "+
				"set it before the first event, or remove them with `tailpost stream drop`", present, namespace)
		}
		_, err = tx.Exec(ctx, `UPDATE tailpost.relay SET namespace = $1`, string(namespace))
		return err
	})
}
