package store

import (
	"context"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
)

// IsDurable implements Witness.
func (Redis) IsDurable() bool { return false }

var mentionOfStanding = map[deadletter.Standing]group.Mention{
	deadletter.NoLetter:    group.NoMention,
	deadletter.Resting:     group.Dead,
	deadletter.ToBeRetried: group.Revived,
	deadletter.GivenUp:     group.Discarded,
}

// Mentions implements Witness. Only events that the group has had are asked about, so it knows them all.
func (r Redis) Mentions(ctx context.Context, eventIDs []string) (map[string]group.Mention, error) {
	standings, err := r.letters().Standings(ctx, r.Stream, r.Group, eventIDs)
	if err != nil {
		return nil, inRedis(err)
	}
	mentions := make(map[string]group.Mention, len(eventIDs))
	for i, eventID := range eventIDs {
		mentions[eventID] = mentionOfStanding[standings[i]]
	}
	return mentions, nil
}

// EachMention implements Witness. The result is never complete, because Redis may have lost letters.
func (r Redis) EachMention(ctx context.Context, mostDiscards int, visit func([]Mentioned) error) (bool, error) {
	letters, err := r.letters().OfGroup(ctx, r.Stream, r.Group)
	if err != nil {
		return false, inRedis(err)
	}
	discarded, err := r.letters().Discarded(ctx, r.Stream, r.Group, mostDiscards)
	if err != nil {
		return false, inRedis(err)
	}

	var all []Mentioned
	for _, letter := range letters {
		all = append(all, Mentioned{
			EventID: letter.EventID,
			Mention: mentionOfLetter(letter.Retry, nil),
			Route:   routeOfStored(letter.Key, letter.EventID),
		})
	}
	for _, eventID := range discarded {
		all = append(all, Mentioned{EventID: eventID, Mention: group.Discarded, Route: AnyRoute})
	}
	for page := range slices.Chunk(all, mentionsPerPage) {
		if err := visit(page); err != nil {
			return false, err
		}
	}
	return false, nil
}
