package execute

import (
	"maps"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
)

// lookaheadLife is how long a page's look-up stands. It bounds how late a first step hears of what the replica cannot
// see by itself, such as that an operator has erased the event.
const lookaheadLife = time.Second

// A lookahead remembers which entries were new when their page was looked up. That spares a two-step handler the
// look-up before each call.
//
// It costs no order. A key begins to wait only when one of its events is parked or buried, and the replica has each
// earlier event of the key. So that event's job has ended first, in some other way than by applying it. Any such
// job makes the lookahead forget everything.
type lookahead struct {
	mu   sync.Mutex
	byID map[string]lookedUp
}

type lookedUp struct {
	// key tells the event from another that has reused its id.
	key       string
	expiresAt time.Time
	// isNew is false until the store has answered.
	isNew bool
}

// expect is called before the items are looked up, so that a job which ends meanwhile can overrule the answer.
func (l *lookahead) expect(items []store.Item) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byID == nil {
		l.byID = map[string]lookedUp{}
	}
	maps.DeleteFunc(l.byID, func(_ string, entry lookedUp) bool { return now.After(entry.expiresAt) })
	for i := range items {
		l.byID[items[i].Decoded.ID] = lookedUp{key: items[i].Key, expiresAt: now.Add(lookaheadLife)}
	}
}

// confirm takes in the store's verdicts on the items that were expected.
func (l *lookahead) confirm(items []store.Item, verdicts []store.Verdict) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, verdict := range verdicts {
		id := items[i].Decoded.ID
		entry, isExpected := l.byID[id]
		if isExpected && entry.key == items[i].Key {
			entry.isNew = verdict == store.New
			l.byID[id] = entry
		}
	}
}

// knowsNew reports whether the item can be taken for new without another look-up.
func (l *lookahead) knowsNew(item *store.Item) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.byID[item.Decoded.ID]
	isSameEvent := item.Place == store.InStream && entry.key == item.Key
	return entry.isNew && isSameEvent && time.Now().Before(entry.expiresAt)
}

func (l *lookahead) forget(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byID, id)
}

func (l *lookahead) forgetAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.byID)
}

// updateLookahead forgets what the job may have made untrue. It must run before the scheduler hears of the job's end.
func (r *run) updateLookahead() {
	hasApplied := r.job.Action == schedule.Handle && r.result.Outcomes[0].Kind == schedule.Done
	if hasApplied {
		r.lookahead.forget(r.items[0].Decoded.ID) // The stream may have the event twice.
	} else {
		r.lookahead.forgetAll()
	}
}
