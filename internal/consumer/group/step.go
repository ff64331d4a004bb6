package group

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

//go:embed step.lua
var stepLua string

var stepScript = inSession(stepLua)

// A Step is one session's part of a round trip. Each renews its lease.
type Step struct {
	Session *Session
	// Ack has at most MaxIDs.
	Ack []wire.EntryID
	// Read is the most entries to return.
	Read int
	// Revision is that of the latest control known. A pause that is older does not stop the read.
	Revision int64
	// Upkeep removes dead consumers and, when competing, looks for abandoned entries.
	Upkeep bool
	// KeepAlive stops competitors from taking these entries over.
	KeepAlive []wire.EntryID
	// IdleAfter is the last page's, unless there has been news since.
	IdleAfter string
}

// A Page is what a step read. A step that failed can be run again.
type Page struct {
	Entries []Entry
	// IdleAfter, unless empty, means that there was no more to read. Wait from there.
	IdleAfter string
	Control   wire.Control
	Err       error
}

// An Entry is pending until it is acknowledged.
type Entry struct {
	ID wire.EntryID
	// Fields is empty if someone has trimmed the entry, and nil if it has to be fetched for its Size.
	Fields wire.Fields
	Size   int
	// Inherited means that it was delivered before.
	Inherited bool
	Tries     wire.Tries
}

func (step Step) call(bytes int) redisrun.Call {
	s := step.Session
	return s.call(stepScript, s.Lease.Milliseconds(), s.ClaimAfter.Milliseconds(), step.Upkeep, s.claimDue, s.cursor,
		step.Read, bytes, step.Revision, step.IdleAfter).With(texts(step.Ack)...)
}

// Run runs the steps. Those that read share PageBytes, but each returns at least one entry.
func Run(ctx context.Context, r *redisrun.Runner, steps []Step) []Page {
	var calls []redisrun.Call
	reading := 0
	for _, step := range steps {
		step.Session.claimDue = step.Session.claimDue || step.Upkeep
		calls = append(calls, step.Session.touch(0, step.KeepAlive)...)
		reading += min(step.Read, 1)
	}
	touches := len(calls)
	for _, step := range steps {
		calls = append(calls, step.call(PageBytes/max(reading, 1)))
	}
	pages := make([]Page, len(steps))
	for i, reply := range r.Run(ctx, calls)[touches:] {
		s := steps[i].Session
		switch parts, err := reply.Slice(); {
		case err != nil:
			pages[i].Err = fmt.Errorf("key %q: %w", s.Key(), err)
		case len(parts) == 0:
			pages[i].Err = ErrLost
		case len(parts) == 1:
			pages[i].Err = ErrWentBack
		default:
			s.steps.Store(as[int64](parts[0]))
			s.cursor, s.claimDue = as[string](parts[2]), s.claimDue && steps[i].Read == 0
			pages[i] = Page{Entries: entries(as[[]any](parts[1])), IdleAfter: as[string](parts[3]), Control: wire.ParseControl(as[string](parts[4]))}
		}
	}
	return pages
}

func entries(items []any) []Entry {
	all := make([]Entry, len(items))
	for i, item := range items {
		parts := as[[]any](item)
		all[i] = Entry{ID: wire.ParseEntryID(as[string](parts[0])), Fields: redisrun.Strings(parts[1]), Inherited: len(parts) > 2}
		if all[i].Size = int(as[int64](parts[1])); all[i].Size > 0 {
			all[i].Fields = nil
		}
		if all[i].Inherited {
			all[i].Tries = wire.ParseTries(as[string](parts[2]))
		}
	}
	return all
}

// as reads a part of a reply whose shape the script fixes.
func as[T any](part any) T {
	value, _ := part.(T)
	return value
}
