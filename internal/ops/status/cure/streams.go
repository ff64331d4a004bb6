package cure

import (
	"fmt"

	"github.com/tailpost/tailpost/internal/support/shell"
)

// A Wait describes a stream that is held until its groups have acknowledged its entries.
type Wait struct {
	Stream string
	// Groups counts all of the stream's groups.
	Groups int
	// Paused and Stopped name those with entries to acknowledge that are paused, and that have no consumer.
	Paused, Stopped []string
	// EventID, unless empty, is the event that a running consumer has had longest.
	EventID string
	// RoomyMaxLen is a length limit that would end the hold. It is zero if none would.
	RoomyMaxLen int64
}

// EndWait is for a stream that is full, or has to drain.
func EndWait(w Wait) string {
	var steps []string
	if w.Groups == 0 {
		steps = append(steps, "Start a consumer")
	}
	if len(w.Paused) > 0 {
		resume := forEachGroup("tailpost group resume", w.Stream, w.Paused)
		steps = append(steps, fmt.Sprintf("End the pause with `%s`", resume))
	}
	if len(w.Stopped) > 0 {
		steps = append(steps, "Start the consumers of "+listGroups(w.Stopped))
	}
	if len(steps) == 0 {
		steps = append(steps, "The stream continues automatically as its groups catch up")
	}
	if w.EventID != "" {
		trace := shell.Line("tailpost trace", w.EventID)
		steps = append(steps, fmt.Sprintf("See why that event has not been acknowledged with `%s`", trace))
	}
	if w.RoomyMaxLen > 0 {
		raise := shell.Line(fmt.Sprintf("tailpost stream set --max-len %d", w.RoomyMaxLen), w.Stream)
		steps = append(steps, fmt.Sprintf("If Redis has the memory, make room with `%s`", raise))
	}
	// A group with a running consumer is never offered, because that consumer would create it again.
	if w.Groups == 0 || len(w.Stopped) > 0 {
		steps = append(steps, giveUp(w))
	}
	return sentences(steps)
}

// giveUp is the last resort, which loses events.
func giveUp(w Wait) string {
	const trimming = "The stream then drops its oldest entries whenever it is full"
	drop := forEachGroup("tailpost group drop", w.Stream, w.Stopped)
	switch w.Groups {
	case 0:
		return fmt.Sprintf("If nobody needs its events, run `%s`. %s", allowTrimming(w.Stream), trimming)
	case len(w.Stopped):
		// A stream keeps its entries for its first group, so with no group left it would still be held.
		return fmt.Sprintf("If nobody needs its events, run `%s && %s`. %s", drop, allowTrimming(w.Stream), trimming)
	}
	return fmt.Sprintf("If %s will never read again, run `%s`", listGroups(w.Stopped), drop)
}

// AsTheRelaySays is for any other hold. The cause that the relay has stored has the details, and says what to do.
func AsTheRelaySays(cause string) string { return cause }

// ReadStream is for a stream that has entries and no group.
func ReadStream(stream string) string {
	return fmt.Sprintf("Start its consumers, or check that name against theirs. If its readers have no group, run `%s`",
		allowTrimming(stream))
}

// CheckStreamName is for a group that waits on a stream to which nobody has written.
func CheckStreamName() string { return "Check that name against the producer's" }
