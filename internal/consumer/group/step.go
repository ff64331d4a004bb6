package group

import (
	"context"
	"fmt"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// PageBytes is the size at which a round trip stops reading. The same round trip renews the leases, so a slow link
// has to carry this much in a second.
const PageBytes = 512 << 10

// A Step is one session's part of a round trip. It always renews the lease.
type Step struct {
	Session *Session
	// Ack has the entries to acknowledge: at most MaxIDs.
	Ack []wire.EntryID
	// Checkpoint, unless zero, is stored with them.
	Checkpoint wire.Checkpoint
	// Read is the most entries to return.
	Read int
	// Revision is that of the latest control known. A pause that is older does not stop the read.
	Revision int64
	// Upkeep removes dead consumers and, when competing, looks for abandoned entries.
	Upkeep bool
	// KeepAlive stops competitors from taking these entries over.
	KeepAlive []wire.EntryID
	// IdleAfter is the last page's, unless there has been news since. It saves Redis from looking it up.
	IdleAfter string
}

// A Page is what a step read.
type Page struct {
	Entries []Entry
	// IdleAfter, unless empty, means that there was no more to read. It is the entry id to wait from.
	IdleAfter string
	// Control is the operator's order as Redis has it, or zero.
	Control wire.Control
	// Gap, unless empty, says which events the group lacks and no relay can send again. Nothing was read.
	Gap string
	// Err is ErrLost or ErrWentBack if the session is over. After any other error, the step can be run again.
	Err error
}

// An Entry is pending until it is acknowledged.
type Entry struct {
	ID wire.EntryID
	// Fields is empty if someone has trimmed the entry. It is nil if the entry was too large for its page: Size
	// then says how large, and Fetch gets the fields.
	Fields wire.Fields
	Size   int
	// Inherited means that it was delivered before. Only then can it have Tries.
	Inherited bool
	Tries     wire.Tries
}

// Run runs the steps in one round trip, and returns a page for each. Those that read share PageBytes, but each may
// return at least one entry.
func Run(ctx context.Context, r *redisrun.Runner, steps []Step) []Page {
	// The keep-alives go first, or a step would take its session's own entries for abandoned.
	var calls []redisrun.Call
	readers := 0
	for _, step := range steps {
		calls = append(calls, step.Session.touchCalls(0, step.KeepAlive)...)
		if step.Upkeep {
			step.Session.claimDue = true
		}
		if step.Read > 0 {
			readers++
		}
	}
	keepAlives := len(calls)
	bytesEach := PageBytes / max(readers, 1)
	for _, step := range steps {
		calls = append(calls, step.scriptCall(bytesEach))
	}

	replies := r.Run(ctx, calls)
	pages := make([]Page, len(steps))
	for i, reply := range replies[keepAlives:] {
		pages[i] = steps[i].finish(reply)
	}
	return pages
}

// scriptCall gives the arguments in the order in which step.lua names them.
func (step Step) scriptCall(maxBytes int) redisrun.Call {
	s := step.Session
	call := s.call(stepScript,
		s.Lease.Milliseconds(),
		s.ClaimAfter.Milliseconds(),
		step.Upkeep,
		s.claimDue,
		s.cursor,
		step.Read,
		maxBytes,
		step.Revision,
		step.IdleAfter,
		s.History,
		step.Checkpoint.Encode(),
	)
	return call.With(formatIDs(step.Ack)...)
}

// finish moves the session on by the step's reply, and returns the page.
func (step Step) finish(raw redisrun.Reply) Page {
	s := step.Session
	parts, err := raw.Slice()
	if err != nil {
		return Page{Err: fmt.Errorf("key %q: %w", s.Key(), err)}
	}
	reply, err := parseStepReply(parts)
	if err != nil {
		return Page{Err: err}
	}

	s.steps.Store(reply.steps)
	s.cursor = reply.cursor
	if step.Read > 0 {
		s.claimDue = false
	}
	return Page{Entries: reply.entries, IdleAfter: reply.idleAfter, Control: reply.control, Gap: reply.gap}
}

// A stepReply is what step.lua returns to a session that goes on.
type stepReply struct {
	steps     int64
	entries   []Entry
	cursor    string
	idleAfter string
	control   wire.Control
	gap       string
}

// parseStepReply gives types to the lists that go-redis returns. The script fixes their shape.
func parseStepReply(parts []any) (stepReply, error) {
	switch len(parts) {
	case 0:
		return stepReply{}, ErrLost
	case 1:
		return stepReply{}, ErrWentBack
	}
	steps, _ := parts[0].(int64)
	items, _ := parts[1].([]any)
	cursor, _ := parts[2].(string)
	idleAfter, _ := parts[3].(string)
	control, _ := parts[4].(string)
	gap, _ := parts[5].(string)

	entries := make([]Entry, len(items))
	for i, item := range items {
		entryParts, _ := item.([]any)
		entries[i] = parseEntry(entryParts)
	}
	return stepReply{
		steps:     steps,
		entries:   entries,
		cursor:    cursor,
		idleAfter: idleAfter,
		control:   wire.ParseControl(control),
		gap:       gap,
	}, nil
}

// parseEntry reads {id, fields or their size}, with the tries as a third part if the entry was delivered before.
func parseEntry(parts []any) Entry {
	id, _ := parts[0].(string)
	entry := Entry{ID: wire.ParseEntryID(id)}
	if size, tooLarge := parts[1].(int64); tooLarge {
		entry.Size = int(size)
	} else {
		entry.Fields = redisrun.Strings(parts[1])
	}
	if len(parts) > 2 {
		tries, _ := parts[2].(string)
		entry.Inherited = true
		entry.Tries = wire.ParseTries(tries)
	}
	return entry
}
