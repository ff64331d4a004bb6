package schedule

import (
	"container/list"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// An item is an Event in memory. It is small, because half a million may wait.
type item struct {
	shard     *ownedShard
	entry     wire.EntryID
	eventType string
	fields    wire.Fields
	// history is nil for an entry to which nothing has happened. Use readHistory and editHistory.
	history *history
}

// emptyHistory stands in for the history of every item that has none. It is never changed.
var emptyHistory history

// readHistory returns the item's history, which the caller must not change.
func (it *item) readHistory() *history {
	if it.history == nil {
		return &emptyHistory
	}
	return it.history
}

// editHistory returns the item's history, and creates it first if the item has none.
func (it *item) editHistory() *history {
	if it.history == nil {
		it.history = &history{}
	}
	return it.history
}

// addToTotals counts an item that joins a key's queue towards the totals of its shard and stream.
func (it *item) addToTotals() {
	it.shard.events++
	it.shard.stream.events++
	it.shard.stream.bytes += it.fields.Size()
}

// removeFromTotals undoes addToTotals, for an item that leaves memory.
func (it *item) removeFromTotals() {
	it.shard.events--
	it.shard.stream.events--
	it.shard.stream.bytes -= it.fields.Size()
}

// A keyQueue has one key's unfinished events. An event without a key has a keyQueue of its own.
//
// Invariant: between calls of the Scheduler it is not empty, and is in exactly one of a job, a worklist and the
// sleepers.
type keyQueue struct {
	stream *stream
	// streamElement is its element of stream.queues.
	streamElement *list.Element
	key           string

	// loaded has parked events and dead letters. They are older than the entries, and go first.
	loaded []item
	// entries has the events that are still in the Redis stream.
	entries []item
	// waitsInPostgres means that the key was found to be parked or behind a dead letter, so its entries must be parked.
	waitsInPostgres bool

	// While it is in a job, jobItems points to loaded or to entries, and the job has the first inJob of those items.
	// That list need not be the front one: events can be loaded while entries are in a job.
	jobItems *[]item
	inJob    int

	// While it is on a worklist, worklistElement is its element there.
	worklist        *worklist
	worklistElement *list.Element

	// While it is among the sleepers, wake is not zero, and sleeperIndex is its index in their heap.
	wake         time.Time
	sleeperIndex int
}

func (q *keyQueue) len() int {
	return len(q.loaded) + len(q.entries)
}

func (q *keyQueue) isInJob() bool {
	return q.inJob > 0
}

func (q *keyQueue) isAsleep() bool {
	return !q.wake.IsZero()
}

// front returns the list that has the oldest event.
func (q *keyQueue) front() *[]item {
	if len(q.loaded) > 0 {
		return &q.loaded
	}
	return &q.entries
}

// head returns the oldest event.
func (q *keyQueue) head() *item {
	items := *q.front()
	return &items[0]
}

// releaseFields keeps only the ids of the queue's entries. Their jobs will read the fields again.
func (q *keyQueue) releaseFields() {
	for i := range q.entries {
		q.stream.bytes -= q.entries[i].fields.Size()
		q.entries[i].fields = nil
	}
}

// evict removes the unwanted events from memory, except those in a job. They stay unfinished in Redis or Postgres.
// The queue must not be on a worklist, whose count of events would become wrong.
func (q *keyQueue) evict(unwanted func(*item) bool) {
	q.evictFrom(&q.loaded, unwanted)
	q.evictFrom(&q.entries, unwanted)
}

func (q *keyQueue) evictFrom(items *[]item, unwanted func(*item) bool) {
	kept := 0
	if items == q.jobItems {
		kept = q.inJob
	}
	all := *items
	for i := kept; i < len(all); i++ {
		if unwanted(&all[i]) {
			all[i].removeFromTotals()
			continue
		}
		all[kept] = all[i]
		kept++
	}
	*items = slices.Delete(all, kept, len(all))
}

// leaveJob ends the queue's part in a job. The caller has moved the job's unfinished items to the start of jobItems,
// and says how many they are. The job's other items are removed.
func (q *keyQueue) leaveJob(unfinished int) {
	// The gap is closed from the front, because the items behind the job's may be very many.
	items := *q.jobItems
	removed := q.inJob - unfinished
	copy(items[removed:], items[:unfinished])
	clear(items[:removed])
	*q.jobItems = items[removed:]

	q.jobItems = nil
	q.inJob = 0
}
