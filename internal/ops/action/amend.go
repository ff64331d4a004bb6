package action

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
)

// amend holds the catalogs of all sources at once, so that no relay acts on a part of the change. change gets their
// transactions, in the order of r.Sources.
func amend(ctx context.Context, r status.Reach, change func(amending []pgx.Tx) error) error {
	// Every operator locks them in the same order.
	order := make([]int, len(r.Sources))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(r.Sources[a].Identity, r.Sources[b].Identity) })

	amending := make([]pgx.Tx, len(r.Sources))
	var hold func(rest []int) error
	hold = func(rest []int) error {
		if len(rest) == 0 {
			return change(amending)
		}
		return catalog.Amend(ctx, r.Sources[rest[0]].DB, func(tx pgx.Tx) error {
			amending[rest[0]] = tx
			return hold(rest[1:])
		})
	}
	return hold(order)
}
