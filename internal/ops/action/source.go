package action

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/wire"
)

// RenewSource gives a copied database a source id of its own, and returns it.
func (a Admin) RenewSource(ctx context.Context) (string, error) {
	var sourceID string
	err := catalog.Amend(ctx, a.DB, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `UPDATE tailpost.relay SET source = DEFAULT RETURNING source`).Scan(&sourceID)
	})
	return sourceID, err
}

// SetNamespace puts all of this database's keys and channels under a prefix. It refuses once a relay has opened a
// stream, whose keys would stay behind under the old one.
func (a Admin) SetNamespace(ctx context.Context, namespace wire.Namespace) error {
	if err := namespace.Check(); err != nil {
		return err
	}
	return catalog.Amend(ctx, a.DB, func(tx pgx.Tx) error {
		var current wire.Namespace
		var hasStreams bool
		row := tx.QueryRow(ctx, `SELECT namespace, EXISTS (SELECT FROM tailpost.lanes) FROM tailpost.relay`)
		if err := row.Scan(&current, &hasStreams); err != nil {
			return err
		}
		if current == namespace {
			return nil
		}
		if hasStreams {
			return fmt.Errorf("this database has streams in Redis already, under the namespace %q, "+
				"so it cannot be given %q: set it before the first event, or remove them with `tailpost stream drop`",
				current, namespace)
		}
		_, err := tx.Exec(ctx, `UPDATE tailpost.relay SET namespace = $1`, string(namespace))
		return err
	})
}
