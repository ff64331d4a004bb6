package action

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
)

// amendAll locks the catalogs of all sources at once, so that no relay acts on a part of the change. change gets their
// transactions, in the order of sources. They commit, one after another, if it returns nil.
func amendAll(ctx context.Context, sources []status.Source, change func(transactions []pgx.Tx) error) error {
	// Every operator locks them in the order of their ids, so that two operators cannot deadlock.
	lockOrder := make([]int, len(sources))
	for i := range lockOrder {
		lockOrder[i] = i
	}
	slices.SortFunc(lockOrder, func(a, b int) int { return cmp.Compare(sources[a].Identity, sources[b].Identity) })

	// catalog.Amend holds its lock while a callback runs, so each call is made inside the previous one's callback.
	transactions := make([]pgx.Tx, len(sources))
	var lockRest func(rest []int) error
	lockRest = func(rest []int) error {
		if len(rest) == 0 {
			return change(transactions)
		}
		next := rest[0]
		return catalog.Amend(ctx, sources[next].DB, func(tx pgx.Tx) error {
			transactions[next] = tx
			return lockRest(rest[1:])
		})
	}
	return lockRest(lockOrder)
}

// amendEach is amendAll for a change that is the same in every source.
func amendEach(ctx context.Context, sources []status.Source, change func(pgx.Tx) error) error {
	return amendAll(ctx, sources, func(transactions []pgx.Tx) error {
		for _, tx := range transactions {
			if err := change(tx); err != nil {
				return err
			}
		}
		return nil
	})
}
