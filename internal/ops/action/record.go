package action

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// amendPatience bounds the time that a command spends on the groups' records.
const amendPatience = 10 * time.Second

// amendRecords tells the groups' records in Redis what an operator has done, so that a wait which begins next sees it.
// It changes only the mentions of the kinds in from.
//
// It gives up at the first error. No mention that it changes says "applied", and the consumers correct them all in time.
func (a Admin) amendRecords(ctx context.Context, events []deadletter.Ref, from []group.Mention, to group.Mention) {
	ctx, cancel := context.WithTimeout(ctx, amendPatience)
	defer cancel()
	changes := map[group.Name][]group.Change{}
	for _, event := range events {
		name := group.Name{Stream: event.Stream, Group: event.Group}
		for _, kind := range from {
			changes[name] = append(changes[name], group.Change{EventID: event.EventID, If: kind, To: to})
		}
	}

	for name, own := range changes {
		shardKeys, err := status.ShardKeys(ctx, a.Redis, name.Stream)
		if err != nil {
			return
		}
		for _, shardKey := range shardKeys {
			if err := group.ChangeRecord(ctx, a.Redis, shardKey, name.Group, own); err != nil {
				return
			}
		}
	}
}

// A letterChange changes dead letters in one store, and returns how many.
type letterChange func(context.Context, []deadletter.Choice) (int64, error)

// amendingRecords returns a change that also gives the letters a new mention.
func (a Admin) amendingRecords(change letterChange, to group.Mention) letterChange {
	return func(ctx context.Context, letters []deadletter.Choice) (int64, error) {
		changed, err := change(ctx, letters)
		if err != nil {
			return changed, err
		}
		refs := make([]deadletter.Ref, len(letters))
		for i, letter := range letters {
			refs[i] = letter.Ref
		}
		a.amendRecords(ctx, refs, []group.Mention{group.Dead, group.Revived}, to)
		return changed, nil
	}
}

// announceBurial tells Redis of the parked events that an operator has made dead letters of.
func (a Admin) announceBurial(ctx context.Context, letters []deadletter.Letter) {
	refs := make([]deadletter.Ref, len(letters))
	for i, letter := range letters {
		refs[i] = letter.Ref
	}
	a.amendRecords(ctx, refs, []group.Mention{group.Parked}, group.Dead)
	a.copyToRedis(ctx, letters)
}
