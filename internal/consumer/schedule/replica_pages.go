package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// Entries reach the Scheduler in two stages. A round returns a page of entries for each shard that it read, and the
// Replica sees only their ids. An examination then decodes the pages into events, which may need Redis, the store
// and user code.

// RoundEnded has a page for each step of the round, in the same order.
type RoundEnded struct{ Pages []ShardPage }

// A ShardPage is the answer to a ShardStep.
type ShardPage struct {
	// Err means that the step may or may not have run. It is safe to repeat.
	Err error
	// Lost means that the lease is gone, and that the step did nothing. With WentBack, the reason is that
	// someone has dropped pending entries.
	Lost, WentBack bool

	// Entries has the ids of what was read, and LargestEntry the size in bytes of the largest.
	Entries      []wire.EntryID
	LargestEntry int
	// IdleAfter, unless empty, means that there was no more to read. It is the entry id to wait from.
	IdleAfter string
	// Control is the operator's order as Redis has it, or zero.
	Control wire.Control
	// Gap, unless empty, says which events the database lacks and no relay can send again. Nothing was read.
	Gap string
}

// A PageExamination asks for one stream's pages of the last round to be made into events.
type PageExamination struct {
	Stream int
	Pages  []PageToExamine
	// Start, unless zero, has the events that were written earlier skipped.
	Start time.Time
	// Look asks the store which events are duplicates, and which have a parked key.
	Look bool
}

// A PageToExamine names the page that one shard has read in the last round.
type PageToExamine struct {
	Ownership Ownership
	// Repeats has the ids of entries to leave out, because the replica holds them already.
	Repeats []wire.EntryID
}

// PagesExamined answers a PageExamination that succeeded.
type PagesExamined struct {
	Examination PageExamination
	Events      []Event
}

// PagesIncomplete answers a PageExamination that could not fetch an entry which was too large for its page, or could
// not learn where the group began.
type PagesIncomplete struct {
	Examination PageExamination
	Err         error
	// LeaseLost means that Err is a lost lease, and so no fault of Redis.
	LeaseLost bool
}

func (in RoundEnded) applyToReplica(r *Replica) {
	steps := r.rounds.steps
	r.rounds.steps = nil

	// A pause has to be known before any shard opens.
	var firstErr error
	for i, page := range in.Pages {
		firstErr = cmp.Or(firstErr, page.Err)
		r.obeyControl(r.byOwnership[steps[i].Ownership].stream, page.Control)
	}
	retryWait := r.recordTry(&r.rounds.failures, firstErr)

	pagesOfStream := make([][]PageToExamine, len(r.streams))
	for i, page := range in.Pages {
		step := steps[i]
		shard := r.byOwnership[step.Ownership]
		shard.inRound = false
		switch {
		case page.Lost:
			r.loseShard(shard)
			if page.WentBack {
				r.notifyWentBack(shard)
			}
		case page.Err != nil:
			shard.retryAt = r.now.Add(retryWait)
			for _, id := range step.Acks {
				r.queueAck(shard, id)
			}
		default:
			r.acceptStep(shard, step, page)
			repeats := r.trackUnacked(shard, step, page)
			if len(page.Entries) > len(repeats) {
				index := shard.stream.index
				toExamine := PageToExamine{Ownership: shard.ownership, Repeats: repeats}
				pagesOfStream[index] = append(pagesOfStream[index], toExamine)
				r.countExamined(shard.stream, len(page.Entries)*max(page.LargestEntry, 1))
			}
		}
	}

	r.rounds.adjustWidth(steps, in.Pages)
	for index, pages := range pagesOfStream {
		r.planExamination(r.streams[index], pages)
	}
	// Busy shards may keep one round after another in flight, so the idle ones cannot wait for a lull.
	r.planWatches()
}

// acceptStep takes in a step that succeeded.
func (r *Replica) acceptStep(shard *leasedShard, step ShardStep, page ShardPage) {
	// Redis renewed the lease at some time after the round began, so this errs on the early side.
	shard.leaseUntil = r.rounds.began.Add(r.policy.ShardLease)
	if shard.state == leaseNew {
		shard.state = leaseOpen
		r.tellScheduler(Opened{Ownership: shard.ownership, Stream: shard.stream.index})
		if r.policy.HasDatabase {
			r.wantCheckpoint(shard, r.now) // the database may not know the group's place yet, as after an upgrade
		}
	}
	r.noteSent(shard, step.Checkpoint)
	r.noteGap(shard, page.Gap)
	if step.Read > 0 {
		shard.idleAfter = page.IdleAfter
	}
}

// trackUnacked brings a competing consumer's unacknowledged entries up to date, and returns those of the page that
// it had already. If its keep-alive was late, it takes its own entries for abandoned and reads them again.
func (r *Replica) trackUnacked(shard *leasedShard, step ShardStep, page ShardPage) (repeats []wire.EntryID) {
	if !r.policy.Competing {
		return nil
	}
	for _, id := range page.Entries {
		if shard.unacked[id] {
			repeats = append(repeats, id)
		}
		shard.unacked[id] = true
	}
	for _, id := range step.Acks {
		delete(shard.unacked, id)
	}
	return repeats
}

// adjustWidth reads more shards at once while each has little, and fewer while entries are large.
func (r *replicaRounds) adjustWidth(steps []ShardStep, pages []ShardPage) {
	var asked, received int
	largestEntry := 1
	for i, page := range pages {
		asked += steps[i].Read
		received += len(page.Entries)
		largestEntry = max(largestEntry, page.LargestEntry)
	}
	if asked == 0 {
		return
	}

	width := usualRoundWidth
	if received <= asked/2 {
		width = min(2*r.width, largestRoundWidth)
	}
	width = min(width, roundByteLimit/largestEntry)
	r.width = max(width, 1)
}

func (r *Replica) planExamination(st *replicaStream, pages []PageToExamine) {
	if len(pages) == 0 {
		return
	}
	// An outside call has to be preceded by a look anyway, and that is cheapest for a whole page.
	look := st.lookFirst || r.policy.CallsOutside
	examination := PageExamination{Stream: st.index, Pages: pages, Start: st.control.Start, Look: look}
	r.next.Examinations = append(r.next.Examinations, examination)
}

func (r *Replica) countExamined(st *replicaStream, bytes int) {
	st.examinedBytes += bytes
	r.rounds.examinedBytes += bytes
}

func (r *Replica) endExamination(st *replicaStream) {
	r.rounds.examinedBytes -= st.examinedBytes
	st.examinedBytes = 0
}

// makesLookingPay reports whether a look at the store would have spared this event a job.
func makesLookingPay(kind Kind) bool { return kind == Duplicate || kind == Waits }

func (in PagesExamined) applyToReplica(r *Replica) {
	st := r.streams[in.Examination.Stream]
	r.endExamination(st)
	if in.Examination.Look {
		st.lookFirst = slices.ContainsFunc(in.Events, func(e Event) bool { return makesLookingPay(e.Found) })
	}
	// A stop may have cut the decoding short, and left events with the wrong key. They stay pending in Redis.
	if !r.stopping {
		r.tellScheduler(Arrived(in.Events))
	}
}

// The shards have read past entries that the Scheduler will never see. So they are given up, and whoever takes them
// next begins with their pending entries.
func (in PagesIncomplete) applyToReplica(r *Replica) {
	r.endExamination(r.streams[in.Examination.Stream])
	if !in.LeaseLost {
		r.recordTry(&r.rounds.failures, in.Err)
	}
	for _, page := range in.Examination.Pages {
		shard := r.byOwnership[page.Ownership]
		if shard != nil { // it may have been released meanwhile
			r.closeShard(shard)
		}
	}
}
