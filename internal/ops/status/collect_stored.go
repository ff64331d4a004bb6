package status

import (
	"cmp"
	"context"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
)

// askStores finds out what groups keep outside their streams: dead letters and parked events. It goes on after a
// failure, because one consumer's database must not hide the others.
func (q *inquiry) askStores(ctx context.Context) {
	q.countLetters(ctx)
	names := q.groupNames()
	if q.failures.redis == nil {
		for i, reports := range group.ReadReports(ctx, q.servers.Redis, names) {
			q.reports[names[i]] = reports
		}
	}

	operators := map[group.Name]store.Operator{}
	for _, operator := range q.servers.Parking() {
		homes, err := findHomes(ctx, operator, names)
		q.recordStoreFailure(err)
		for name, found := range homes {
			q.homes[name] = found
			operators[name] = operator
		}
	}

	for _, name := range names {
		if !q.needsCensus(name) {
			continue
		}
		census, err := operators[name].Census(ctx, name)
		if err != nil {
			q.recordStoreFailure(err)
			continue
		}
		q.censuses[name] = census
	}
}

// recordStoreFailure keeps the first error that is not nil.
func (q *inquiry) recordStoreFailure(err error) {
	q.failures.stored = cmp.Or(q.failures.stored, err)
}

func (q *inquiry) countLetters(ctx context.Context) {
	servers := q.servers
	if q.failures.redis != nil {
		servers.redisIsSilent = true
	}
	q.lettersComplete = true
	for _, place := range servers.Letters() {
		counts, err := place.Counts(ctx, deadletter.Filter{})
		if err != nil {
			q.lettersComplete = false
			q.recordStoreFailure(err)
		}
		for _, count := range counts {
			q.letters[group.Name{Stream: count.Stream, Group: count.Group}] += count.Letters
		}
	}
}

// findHomes returns those of the groups that have recorded ids in one database.
func findHomes(ctx context.Context, operator store.Operator, names []group.Name) (map[group.Name]home, error) {
	identity, err := operator.Identity(ctx)
	if err != nil {
		return nil, err
	}
	residents, err := operator.Residents(ctx, names)
	if err != nil {
		return nil, err
	}
	waiting, err := operator.Waiting(ctx)
	if err != nil {
		return nil, err
	}
	homes := map[group.Name]home{}
	for _, name := range residents {
		homes[name] = home{identity: identity, keysWait: slices.Contains(waiting, name)}
	}
	return homes, nil
}
