// Package schedule decides what a consumer does next: which events run, which wait and where, and how much is read.
// It has no I/O, clock or goroutine. The caller tells a [Scheduler] what has happened, with [Scheduler.Step], and
// asks it what to do, with [Scheduler.Plan].
//
// # Keys
//
// The scheduler keeps each key's unfinished events in a queue, oldest first. An event without a key has a queue of
// its own. The oldest event, the head, decides what happens to the whole queue. At any moment a queue is in exactly
// one of these:
//   - a job;
//   - a worklist, where it waits for its turn to be handled, parked or written, or for an outage to end;
//   - the sleepers, where it waits for a time.
//
// # The states of an event
//
// Each event has one state, which says what it needs once it is the head of its queue. In the two states at the
// top, it needs the handler.
//
//	     untried                                     retrying <------+
//	        |                                            |           |
//	        +-----------------------+--------------------+           |
//	                                | the handler runs               | saved
//	    +---------------------------+--------------------+           |
//	    | Done                      | Permanent, or the  | Failed or |
//	    |                           | last attempt fails | Unavailable
//	    v                           v                    v           |
//	(finished)               savingLastTries        savingTries -----+
//	    ^                           | saved
//	    | Done                      v
//	    +----------------------- burying
//
// An event arrives in the state that its saved tries imply. The diagram leaves out these cases:
//   - If a save finds the consumer's own servers out of reach, the try does not count, and the event needs the handler
//     as it did before.
//   - An event that is excused ([Busy], [Conflict], [Disconnected]) keeps its state, and steps aside for a moment.
//   - An entry that has long to wait is parked, with the later entries of its key. That finishes it as an entry. It
//     arrives again, as a parked event, when it is due.
//   - A parked event leaves memory after each save. If its last attempt fails, it goes straight to burying.
//   - A retried dead letter has one attempt. It leaves memory after savingLastTries, since it is a letter already.
//
// # Outages
//
// A failure uses an attempt only if there is evidence against the event itself: its type has worked since its previous
// try, or fewer than three keys are failing. Without that evidence the type is in an outage:
//   - The failures that led to it are refunded, and the events that failed wait for its end, in memory at first and
//     then in Postgres.
//   - If three keys have failed that had no trouble before, the untried events wait too. It takes more than three
//     while many keys of the type turn out to be broken (tolerance.go).
//   - About once a second, one waiting event is tried as a probe (probe.go).
//   - A success of the type ends it, if that call began after the outage was noticed. The waiting events are released,
//     and each gets a free try. Those that fail again have trouble of their own: they wait alone, get a small share
//     of the workers (troubled.go), and cannot make untried events wait again.
//
// Begin with blame.go, which decides what one failure costs. evidence.go keeps what has failed and succeeded,
// outage.go begins and ends outages on that evidence, and outage_waiting.go says which events wait.
//
// The outage itself is never saved. A key in Postgres only says for which type it waits, and a load releases it unless
// the load names that type. So a new owner tries the keys at once, and finds out for itself.
//
// # Invariants
//
// The tests check these after every step:
//   - A key is in at most one job, and its events finish in the order in which they arrived.
//   - Only a key's oldest unfinished event fails, is buried or starts its key's parking.
//   - An entry is acknowledged only when it is finished.
//   - The number of entries in memory is bounded.
//   - Every event in memory is in a job, can start one, or has a time at which it will.
//
// # Words
//
//   - An entry is an event that is still in its Redis stream.
//   - A stamp is a time that is later than every earlier stamp, so that two stamps tell which thing came first.
//   - A strike is a try that uses no attempt, and after which the event waits alone.
//   - A throttle is a wait that the service has asked for, as with Retry-After. Nothing of the stream runs in it.
//   - An outage is a time in which the events of a type fail through no fault of their own. The outcome [Outage] is
//     another matter: it is about the consumer's own Postgres or Redis.
//   - To park an event is to move it to Postgres until its key is due. To load it is to bring it back into memory.
//   - To bury an event is to make it a dead letter.
package schedule
