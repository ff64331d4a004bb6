package schedule

import (
	"container/heap"
	"container/list"
	"time"
)

// A worklist has the key queues that wait for one kind of job, in the order in which to serve them.
type worklist struct {
	queues list.List
	// events counts the events in those queues.
	events int
}

func (w *worklist) pushFront(q *keyQueue) {
	q.worklist = w
	q.worklistElement = w.queues.PushFront(q)
	w.events += q.len()
}

func (w *worklist) pushBack(q *keyQueue) {
	q.worklist = w
	q.worklistElement = w.queues.PushBack(q)
	w.events += q.len()
}

func (w *worklist) remove(q *keyQueue) {
	w.queues.Remove(q.worklistElement)
	w.events -= q.len()
	q.worklist = nil
	q.worklistElement = nil
}

func (w *worklist) isEmpty() bool {
	return w.queues.Len() == 0
}

func (w *worklist) len() int {
	return w.queues.Len()
}

// all returns the queues in a slice, so that the caller may relist them.
func (w *worklist) all() []*keyQueue {
	queues := make([]*keyQueue, 0, w.len())
	for e := w.queues.Front(); e != nil; e = e.Next() {
		queues = append(queues, keyQueueOf(e))
	}
	return queues
}

// at returns the queue that has so many before it.
func (w *worklist) at(index int) *keyQueue {
	e := w.queues.Front()
	for range index {
		e = e.Next()
	}
	return keyQueueOf(e)
}

// first returns nil if the worklist is empty.
func (w *worklist) first() *keyQueue {
	return keyQueueOf(w.queues.Front())
}

// last returns nil if the worklist is empty.
func (w *worklist) last() *keyQueue {
	return keyQueueOf(w.queues.Back())
}

func keyQueueOf(e *list.Element) *keyQueue {
	if e == nil {
		return nil
	}
	return e.Value.(*keyQueue) //nolint:forcetypeassert // only key queues are added
}

// sleepers is a heap of the key queues that wait for a time. The first to wake is at index 0.
type sleepers []*keyQueue

func (s *sleepers) add(q *keyQueue, wake time.Time) {
	q.wake = wake
	heap.Push(s, q)
}

func (s *sleepers) remove(q *keyQueue) {
	heap.Remove(s, q.sleeperIndex)
	q.wake = time.Time{}
}

// Len implements heap.Interface.
func (s sleepers) Len() int {
	return len(s)
}

// Less implements heap.Interface.
func (s sleepers) Less(i, j int) bool {
	return s[i].wake.Before(s[j].wake)
}

// Swap implements heap.Interface.
func (s sleepers) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].sleeperIndex = i
	s[j].sleeperIndex = j
}

// Push implements heap.Interface. Other callers use add.
func (s *sleepers) Push(x any) {
	q := x.(*keyQueue) //nolint:forcetypeassert // only key queues are pushed
	q.sleeperIndex = len(*s)
	*s = append(*s, q)
}

// Pop implements heap.Interface. Other callers use remove.
func (s *sleepers) Pop() any {
	last := len(*s) - 1
	q := (*s)[last]
	(*s)[last] = nil
	*s = (*s)[:last]
	return q
}
