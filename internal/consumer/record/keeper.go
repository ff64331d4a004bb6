// Package record keeps a group's records in Redis in step with its store. A record says which of a shard's events were
// acknowledged without being applied, so that a producer can tell what became of an event: see package fate.
//
// keeper.go mentions events before their entries are acknowledged. upkeep.go restores a record that is missing, and
// corrects the mentions that a crash or an operator has made stale.
package record

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/redisrun"
)

// A Keeper looks after the records of the shards that a replica owns of one stream. It is safe for concurrent use.
type Keeper struct {
	redis *redisrun.Runner
	store store.Witness
	log   *slog.Logger
	// adopted wakes Run.
	adopted chan struct{}

	mu     sync.Mutex
	shards map[*group.Session]*shard
}

// A shard is what a Keeper knows of one session's record.
type shard struct {
	session *group.Session
	// unsent has the changes that Redis did not take. No entry may be acknowledged before it has. Keeper.mu guards it.
	unsent []group.Change

	// Only Run uses the rest.
	cursor string
	// isFilled means that the store's events have been added to the record since the shard was acquired.
	isFilled bool
	// isReviewed means that every mention has been checked since the shard was acquired or its record restored.
	isReviewed bool
}

// NewKeeper returns a Keeper that has no shards.
func NewKeeper(redis *redisrun.Runner, witness store.Witness, log *slog.Logger) *Keeper {
	return &Keeper{
		redis:   redis,
		store:   witness,
		log:     log,
		adopted: make(chan struct{}, 1),
		shards:  map[*group.Session]*shard{},
	}
}

// Adopt takes on the records of sessions that have yet to read. The Keeper finds out by itself when one is over.
func (k *Keeper) Adopt(ctx context.Context, sessions []*group.Session) {
	if len(sessions) == 0 {
		return
	}
	visits := make([]group.RecordVisit, len(sessions))
	for i, session := range sessions {
		visits[i] = group.RecordVisit{Session: session, Cursor: group.FirstPage}
	}
	// A record that is opened now speaks for the very first entry that is read. If this fails, Run opens it.
	group.VisitRecords(ctx, k.redis, visits)

	k.mu.Lock()
	for _, session := range sessions {
		k.shards[session] = &shard{session: session, cursor: group.FirstPage}
	}
	k.mu.Unlock()
	select {
	case k.adopted <- struct{}{}:
	default:
	}
}

// What says what has happened to an event.
type What uint8

const (
	// SetAside means that its entry is to be acknowledged, although the event has not just been applied.
	SetAside What = iota
	// Changed means that it was parked or dead, and has been buried, retried or found to be gone.
	Changed
	// Drained means that it was parked, and has been applied.
	Drained
	// Unreadable is SetAside for an entry that could not be decoded. The store has it under the entry's name.
	Unreadable
)

// News is something that has happened to an event of a session's shard.
type News struct {
	Session *group.Session
	What    What
	// EventID is the id that the event came with or, unless it was SetAside, that under which it was stored.
	EventID string
	// OtherID, unless empty, is another id under which the store may now have it.
	OtherID string
}

// Note brings the records up to date. The events' entries may be acknowledged once it has returned, and Flush has then
// succeeded.
func (k *Keeper) Note(ctx context.Context, news []News) {
	if len(news) == 0 {
		return
	}
	// If the store does not answer, the events are mentioned as unsure, and Run asks again.
	stored, err := k.store.Mentions(ctx, idsToAskAbout(news))

	changes := map[*group.Session][]group.Change{}
	for _, item := range news {
		changes[item.Session] = append(changes[item.Session], changesFor(item, stored, err == nil)...)
	}
	for session, own := range changes {
		err := group.ChangeRecord(ctx, k.redis, session.Key(), session.Group, own)
		if err != nil {
			k.keepUnsent(session, own)
		}
	}
}

func idsToAskAbout(news []News) []string {
	var eventIDs []string
	for _, item := range news {
		if item.What == SetAside || item.What == Changed {
			eventIDs = append(eventIDs, item.EventID)
		}
		if item.OtherID != "" {
			eventIDs = append(eventIDs, item.OtherID)
		}
	}
	return eventIDs
}

// changesFor says how to change a record, given what the store has said.
func changesFor(news News, stored map[string]group.Mention, storeAnswered bool) []group.Change {
	if news.What == Drained {
		return []group.Change{{EventID: news.EventID, If: group.Parked, To: group.NoMention}}
	}
	if news.What == Unreadable {
		return []group.Change{{EventID: news.EventID, If: group.Unmentioned, To: group.Dead}}
	}

	var changes []group.Change
	other := stored[news.OtherID]
	if other != group.NoMention {
		changes = append(changes, group.Change{EventID: news.OtherID, To: other})
	} else if !storeAnswered && news.OtherID != "" {
		changes = append(changes, group.Change{EventID: news.OtherID, If: group.Unmentioned, To: group.Unsure})
	}

	mention, isStored := stored[news.EventID]
	switch {
	case !isStored:
		changes = append(changes, group.Change{EventID: news.EventID, If: group.Unmentioned, To: group.Unsure})
	case mention != group.NoMention || news.What == Changed:
		changes = append(changes, group.Change{EventID: news.EventID, To: mention})
	default:
		// The entry repeats an event that was applied, as most do in a refill.
	}
	return changes
}

// keepUnsent keeps the changes that add a mention. They are few, because their entries stay pending until Flush.
func (k *Keeper) keepUnsent(session *group.Session, changes []group.Change) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s, isOwned := k.shards[session]
	if !isOwned {
		return // The session is over, so Redis refuses its acknowledgements.
	}
	for _, change := range changes {
		if change.To != group.NoMention {
			s.unsent = append(s.unsent, change)
		}
	}
}

// Flush writes what Note could not. The session must acknowledge nothing unless it succeeds. Calls for one session must
// not overlap.
func (k *Keeper) Flush(ctx context.Context, session *group.Session) error {
	var unsent []group.Change
	k.mu.Lock()
	if s, isOwned := k.shards[session]; isOwned {
		unsent = slices.Clone(s.unsent)
		s.unsent = nil
	}
	k.mu.Unlock()

	err := group.ChangeRecord(ctx, k.redis, session.Key(), session.Group, unsent)
	if err != nil {
		k.keepUnsent(session, unsent)
	}
	return err
}
