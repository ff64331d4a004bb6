package schedule

import (
	"container/list"
	"time"
)

// A Scheduler has a consumer's unfinished events, and decides what to do with them. It is not safe for concurrent use.
type Scheduler struct {
	policy Policy
	// now is the time of the latest call of Step or Plan.
	now time.Time
	// lastStamp is the latest time that stamp has returned.
	lastStamp time.Time
	streams   []*stream

	shards map[Ownership]*ownedShard
	// closing has the shards that are being given up, and have yet to be drained.
	closing []*ownedShard
	// mustEvictOrphans means that a shard has begun to close, or has been lost, since the last plan.
	mustEvictOrphans bool

	sleepers sleepers
	// toWrite has the queues, of all streams, whose oldest event needs a SaveTries or Bury job.
	toWrite worklist

	// jobs has the jobs that have been planned and have not ended, by their ids.
	jobs      map[int]*runningJob
	lastJobID int
	// handlerJobs counts the Handle jobs among them, and writeJobs all the others.
	handlerJobs int
	writeJobs   int
	// offers has the ids of the jobs that have offered their workers since the last plan.
	offers    []int
	handovers []handover
	// runningAlone means that the one Handle job has a marked event, so no other Handle job may start.
	runningAlone bool
	// nextStream is the index of the stream whose turn it is to get a worker.
	nextStream int

	permits permits
	servers serverBackoff
	// acks has the entries that have been finished since the last plan.
	acks []Ack
}

// A stream has the scheduler's state for one of the consumer's streams.
type stream struct {
	index int

	// queues has all the stream's key queues, oldest first. queueByKey has those that have a key.
	queues     list.List
	queueByKey map[string]*keyQueue

	// ready, released and retries have the queues that can go to a handler now. In released, the oldest event has
	// waited for an outage, and the newest queue is first. In retries, it has failed and waited alone.
	ready    worklist
	released worklist
	retries  worklist
	// toPark has the queues whose entries are to be moved to Postgres.
	toPark worklist

	// openShards counts the shards that are owned and not closing.
	openShards int
	// events counts the events in memory, and bytes is the size of their fields.
	events int
	bytes  int
	paused bool

	// types has the types of which an event has failed, by name. inOutage has those that are in an outage.
	types    map[string]*eventType
	inOutage []*eventType
	// workedAt is the stamp at which any type is last known to have worked. failing has the latest keys, of any type,
	// that have failed since then.
	workedAt time.Time
	failing  failedKeys
	// parkedFailing is what the last load has found of the failing keys of the whole group.
	parkedFailing []FailingKey

	probing  streamProbing
	troubled troubledWork
	throttle throttle
	parking  parking
	txSize   txSize
}

// runnableEvents counts the events in the queues that can go to a handler now.
func (st *stream) runnableEvents() int {
	return st.ready.events + st.released.events + st.retries.events
}

// queueFor returns the key's queue, and creates it if there is none. The empty key always gets a new queue.
func (st *stream) queueFor(key string) *keyQueue {
	if q, ok := st.queueByKey[key]; ok {
		return q
	}
	q := &keyQueue{stream: st, key: key}
	q.streamElement = st.queues.PushBack(q)
	if key != "" {
		st.queueByKey[key] = q
	}
	return q
}

// New returns a scheduler that has no shards and no events.
func New(policy Policy) *Scheduler {
	s := &Scheduler{
		policy: policy,
		shards: map[Ownership]*ownedShard{},
		jobs:   map[int]*runningJob{},
	}
	for index := range policy.Streams {
		s.streams = append(s.streams, &stream{
			index:      index,
			queueByKey: map[string]*keyQueue{},
			types:      map[string]*eventType{},
			parking:    parking{loadedQueues: map[*keyQueue]bool{}},
		})
	}
	return s
}

// Step takes in something that has happened. Call Plan afterwards, to learn what follows from it.
func (s *Scheduler) Step(now time.Time, input Input) {
	s.now = now
	input.apply(s)
}

// Condition says what keeps the stream from flowing.
func (s *Scheduler) Condition(stream int) Condition {
	st := s.streams[stream]
	condition := s.describeOutages(st)
	if condition.Unavailable.IsZero() && s.now.Before(st.throttle.until) {
		condition = Condition{Unavailable: st.throttle.since, Type: st.throttle.eventType, Error: st.throttle.lastError}
	}
	condition.WaitUntil = st.throttle.until
	condition.ParkingFull = s.parkingFull(st)
	return condition
}

func (in Paused) apply(s *Scheduler) {
	s.streams[in.Stream].paused = in.Paused
}

func (in Arrived) apply(s *Scheduler) {
	for i := range in {
		s.admit(&in[i])
	}
}

// admit adds an event that was read or loaded to its key's queue.
func (s *Scheduler) admit(e *Event) {
	shard := s.shards[e.Ownership]
	if shard == nil || shard.closing {
		return // The shard's next owner will get the event.
	}
	if e.Found == Duplicate || e.Found == Skipped {
		s.acks = append(s.acks, Ack{Ownership: e.Ownership, Entry: e.Entry})
		return
	}

	st := shard.stream
	q := st.queueFor(e.Key)
	it := item{shard: shard, entry: e.Entry, eventType: e.Type, fields: e.Fields, history: s.newHistory(e)}
	if !it.readHistory().lastTry.IsZero() {
		st.trackType(e.Type) // The successes of its type will be evidence against it.
	}
	isEntryBehindOthers := e.Place == InStream && q.len() > 0
	if isEntryBehindOthers && (q.isAsleep() || s.overBudget(st)) {
		it.fields = nil // Its job will read them again.
	}
	it.addToTotals()

	// Most events join the back of a queue, which then keeps its turn. These two kinds change what the queue needs.
	becomesHead := q.len() == 0 || (e.Place != InStream && len(q.loaded) == 0)
	showsKeyWaits := e.Found == Waits && !q.waitsInPostgres
	mustRelist := becomesHead || showsKeyWaits
	if mustRelist {
		s.delist(q)
	}

	if showsKeyWaits {
		q.waitsInPostgres = true
	}
	if e.Place == InStream {
		q.entries = append(q.entries, it)
	} else {
		q.loaded = append(q.loaded, it)
		st.parking.loadedQueues[q] = true
	}
	if q.worklist != nil {
		q.worklist.events++
	}

	if mustRelist && !q.isInJob() {
		s.enlist(q)
	}
}
