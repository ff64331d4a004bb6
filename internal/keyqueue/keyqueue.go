// Package keyqueue decides which entries may be handled now: each key's in order, different keys
// side by side. It does no I/O and reads no clock.
package keyqueue

import (
	"container/heap"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// An Item is an entry that is waiting or being handled.
type Item struct {
	ID wire.EntryID
	// Fields is nil if the queue has let them go to save memory.
	Fields wire.Fields
	// Due is the earliest time at which to hand the item out.
	Due time.Time
	// Alone keeps the item out of any batch.
	Alone bool
}

// A Ticket is an item that has been handed out. Each must come back through Done or PutBack.
type Ticket struct {
	Item
	line *line
}

// Key is the item's key: empty if it has none.
func (t Ticket) Key() string { return t.line.key }

// A line holds one key's unfinished items in stream order. An item without a key has its own.
// Invariant: a line is in exactly one state: ready, asleep, or out with one taker.
type line struct {
	key   string
	items []Item
	// out counts the tickets that have yet to come back.
	out    int
	asleep bool
}

// A Queue is not safe for concurrent use.
type Queue struct {
	budget int
	lines  map[string]*line
	ready  []*line // oldest first
	asleep sleepers

	items, runnable, bytes int
}

// New returns a queue that keeps the fields of items behind a busy key up to budget bytes.
func New(budget int) *Queue { return &Queue{budget: budget, lines: map[string]*line{}} }

// Len counts the unfinished items.
func (q *Queue) Len() int { return q.items }

// Runnable counts the items of keys that are neither being handled nor waiting to be due.
func (q *Queue) Runnable() int { return q.runnable }

// OverBudget reports whether the fields held have reached the budget.
func (q *Queue) OverBudget() bool { return q.bytes >= q.budget }

// Add appends an item to its key's line.
func (q *Queue) Add(key string, item Item) {
	l := q.lines[key]
	if l == nil {
		l = &line{key: key}
		if key != "" {
			q.lines[key] = l
		}
	} else if l.asleep || q.OverBudget() {
		item.Fields = nil
	}
	l.items = append(l.items, item)
	q.items++
	q.bytes += item.Fields.Size()
	switch {
	case len(l.items) == 1:
		q.schedule(l)
	case l.out == 0 && !l.asleep:
		q.runnable++
	}
}

// schedule files a line that nobody is handling.
func (q *Queue) schedule(l *line) {
	switch {
	case len(l.items) == 0:
		delete(q.lines, l.key)
	case l.items[0].Due.IsZero():
		q.ready = append(q.ready, l)
		q.runnable += len(l.items)
	default:
		// The wait may be long, and any number of items may gather behind it: keep ids only.
		for i := range l.items {
			q.bytes -= l.items[i].Fields.Size()
			l.items[i].Fields = nil
		}
		l.asleep = true
		heap.Push(&q.asleep, l)
	}
}

// Wake makes ready the keys that are due, and returns when the next will be: zero if none waits.
func (q *Queue) Wake(now time.Time) time.Time {
	for len(q.asleep) > 0 {
		l := q.asleep[0]
		if l.items[0].Due.After(now) {
			return l.items[0].Due
		}
		heap.Pop(&q.asleep)
		l.asleep, l.items[0].Due = false, time.Time{}
		q.schedule(l)
	}
	return time.Time{}
}

// Take hands out up to limit items to be handled in order. Their keys wait until all are back.
func (q *Queue) Take(limit int) (tickets []Ticket) {
	for len(q.ready) > 0 && len(tickets) < limit {
		l := q.ready[0]
		if l.items[0].Alone && len(tickets) > 0 {
			break
		}
		q.ready = q.ready[1:]
		q.runnable -= len(l.items)
		for i, item := range l.items {
			if len(tickets) == limit || i > 0 && (item.Alone || !item.Due.IsZero()) {
				break
			}
			tickets = append(tickets, Ticket{item, l})
			l.out++
			if item.Alone {
				return tickets
			}
		}
	}
	return tickets
}

// Done removes the item.
func (q *Queue) Done(t Ticket) {
	l, i := t.line, t.index()
	q.items--
	q.bytes -= l.items[i].Fields.Size()
	copy(l.items[1:], l.items[:i])
	l.items[0], l.items = Item{}, l.items[1:]
	q.comeBack(l)
}

// PutBack leaves the item in its place, with the ticket's Due and Alone.
func (q *Queue) PutBack(t Ticket) {
	item := &t.line.items[t.index()]
	item.Due, item.Alone = t.Due, t.Alone
	q.comeBack(t.line)
}

func (t Ticket) index() int {
	return slices.IndexFunc(t.line.items, func(item Item) bool { return item.ID == t.ID })
}

func (q *Queue) comeBack(l *line) {
	if l.out--; l.out == 0 {
		q.schedule(l)
	}
}

// sleepers is a heap of lines by the time at which their first item is due.
type sleepers []*line

func (s sleepers) Len() int           { return len(s) }
func (s sleepers) Less(i, j int) bool { return s[i].items[0].Due.Before(s[j].items[0].Due) }
func (s sleepers) Swap(i, j int)      { s[i], s[j] = s[j], s[i] }
func (s *sleepers) Push(l any)        { *s = append(*s, l.(*line)) } //nolint:forcetypeassert // only lines are pushed

func (s *sleepers) Pop() any {
	last := (*s)[len(*s)-1]
	*s = (*s)[:len(*s)-1]
	return last
}
