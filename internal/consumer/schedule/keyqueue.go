package schedule

import (
	"container/heap"
	"container/list"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// An item is an Event as it is held. It is small, because half a million may wait.
type item struct {
	source *source
	entry  wire.EntryID
	fields wire.Fields
	// past is nil for an entry to which nothing has happened.
	past *past
}

type past struct {
	place   Place
	row     Row
	tries   wire.Tries
	suspect bool

	// next is what the event needs, once it is its key's oldest.
	next Action
	// noting is the failure that has yet to be noted, and last says that no attempt follows it.
	noting wire.Tries
	last   bool
	// notBefore puts off the next action, at no cost to the event.
	notBefore time.Time
	// most, unless zero, is the largest job that the event may be part of.
	most int
	// conflicts and disconnects count what it has been excused for since the last failure.
	conflicts, disconnects int

	// troubled is when it first failed or found a service unavailable, in this process.
	troubled time.Time
	// asked means that the handler chose the due time.
	asked bool
	// successes is its stream's count when it last found a service unavailable.
	successes int
}

var noPast past

// read returns the item's past, which must not be changed.
func (it *item) read() *past {
	if it.past == nil {
		return &noPast
	}
	return it.past
}

func (it *item) edit() *past {
	if it.past == nil {
		it.past = &past{}
	}
	return it.past
}

// A line holds one key's unfinished events. An event without a key has its own.
// Invariant: it is in exactly one of a job, the sleepers, and a queue.
type line struct {
	stream *stream
	member *list.Element // of the stream's lines
	key    string
	// stored has parked events and dead letters. They are older than the live ones, and go first.
	stored, live []item
	// waits means that the key was found to wait in Postgres, where its live events must follow.
	waits bool

	// taken is the one of the two lists whose first out items are in a job.
	taken *[]item
	out   int

	queue   *queue
	element *list.Element

	// wake is zero unless it is among the sleepers, at index.
	wake  time.Time
	index int
}

func (l *line) len() int { return len(l.stored) + len(l.live) }

// front returns the list whose turn it is.
func (l *line) front() *[]item {
	if len(l.stored) > 0 {
		return &l.stored
	}
	return &l.live
}

func (l *line) head() *item { return &(*l.front())[0] }

// A queue has lines in the order in which to serve them.
type queue struct {
	lines list.List
	// events counts those in its lines.
	events int
}

func (q *queue) add(l *line, first bool) {
	if l.queue = q; first {
		l.element = q.lines.PushFront(l)
	} else {
		l.element = q.lines.PushBack(l)
	}
	q.events += l.len()
}

func (q *queue) remove(l *line) {
	q.lines.Remove(l.element)
	q.events -= l.len()
	l.queue, l.element = nil, nil
}

// first and last return nil if the queue is empty.
func (q *queue) first() *line { return lineOf(q.lines.Front()) }
func (q *queue) last() *line  { return lineOf(q.lines.Back()) }

func lineOf(e *list.Element) *line {
	if e == nil {
		return nil
	}
	return e.Value.(*line) //nolint:forcetypeassert // only lines are added
}

// sleepers is a heap of lines by the time at which they wake.
type sleepers []*line

func (s *sleepers) add(l *line, wake time.Time) {
	l.wake = wake
	heap.Push(s, l)
}

func (s *sleepers) remove(l *line) {
	heap.Remove(s, l.index)
	l.wake = time.Time{}
}

func (s sleepers) Len() int           { return len(s) }
func (s sleepers) Less(i, j int) bool { return s[i].wake.Before(s[j].wake) }

func (s sleepers) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (s *sleepers) Push(x any) {
	l := x.(*line) //nolint:forcetypeassert // only lines are pushed
	l.index, *s = len(*s), append(*s, l)
}

func (s *sleepers) Pop() any {
	last := (*s)[len(*s)-1]
	(*s)[len(*s)-1], *s = nil, (*s)[:len(*s)-1]
	return last
}
