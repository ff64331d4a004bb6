package render

import (
	"fmt"
	"io"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
)

const (
	overtaken = "may have been overtaken"
	// errorWidth is how much of an error's first line a list shows.
	errorWidth = 80
)

// Causes sums dead letters up. It prints ifNone in place of an empty table.
func Causes(w io.Writer, causes []deadletter.Cause, ifNone string) {
	if len(causes) == 0 {
		fmt.Fprintln(w, ifNone)
		return
	}
	t := newTable("ID", "LETTERS", "STREAM", "GROUP", "NEWEST", "ORDER", "CAUSE")
	for _, c := range causes {
		order := ""
		if c.MayBeOvertaken > 0 {
			order = count(c.MayBeOvertaken) + " " + overtaken
		}
		t.add(c.ID, count(c.Letters), c.Stream, c.Group, moment(c.Last), order, c.Cause)
	}
	t.print(w)
}

// Letters lists dead letters. It prints ifNone in place of an empty table.
func Letters(w io.Writer, letters []deadletter.Letter, ifNone string) {
	if len(letters) == 0 {
		fmt.Fprintln(w, ifNone)
		return
	}
	t := newTable("EVENT ID", "STREAM", "GROUP", "KEY", "TYPE", "ATTEMPTS", "FIRST DIED", "ORDER", "ERROR")
	for _, letter := range letters {
		cause := deadletter.Headline(letter.Error)
		if letter.Retry {
			cause = "(to be retried) " + cause
		}
		t.add(
			letter.EventID,
			letter.Stream,
			letter.Group,
			shortKey(letter.Key),
			letter.Type,
			count(letter.Attempts),
			moment(letter.DiedAt),
			orderOf(letter),
			shorten(cause, errorWidth))
	}
	t.print(w)
}

// orderOf says where a letter stands among its key's events. It is empty if they have no order.
func orderOf(letter deadletter.Letter) string {
	switch {
	case letter.MayBeOvertaken:
		return overtaken
	case letter.HoldsKey:
		return fmt.Sprintf("holds its key, %d behind it", letter.Behind)
	}
	return ""
}

// Waiters lists the events for which keys wait. It prints ifNone in place of an empty table.
func Waiters(w io.Writer, waiters []store.Waiter, ifNone string) {
	if len(waiters) == 0 {
		fmt.Fprintln(w, ifNone)
		return
	}
	t := newTable("EVENT ID", "STREAM", "GROUP", "KEY", "ATTEMPTS", "NEXT TRY", "BEHIND IT", "ERROR")
	for _, waiter := range waiters {
		t.add(
			waiter.EventID,
			waiter.Stream,
			waiter.Group,
			shortKey(waiter.Key),
			count(waiter.Attempts),
			nextTry(waiter),
			count(waiter.Behind),
			shorten(deadletter.Headline(waiter.Error), errorWidth))
	}
	t.print(w)
}

func nextTry(waiter store.Waiter) string {
	switch {
	case waiter.Due():
		return "due now"
	case waiter.AwaitsOutage:
		return "when the outage ends"
	case waiter.NextTry != nil:
		return moment(*waiter.NextTry)
	}
	return "none: a dead letter"
}

// A Letter is a dead letter with its entry.
type Letter struct {
	deadletter.Letter
	Entry Entry `json:"entry"`
}

// WholeLetters prints dead letters with nothing left out.
func WholeLetters(w io.Writer, letters []Letter) {
	for _, letter := range letters {
		var t table
		t.add("Stream", letter.Stream)
		t.add("Group", letter.Group)
		t.add("Entry id", letter.EntryID)
		t.add("Attempts", count(letter.Attempts))
		t.add("First died", moment(letter.DiedAt))
		t.addIfSet("Order", orderOf(letter.Letter))
		for nameAndValue := range slices.Chunk(letter.Entry.inOrder, 2) {
			t.add(nameAndValue...)
		}
		t.print(w)
		fmt.Fprintf(w, "Error:\n  %s\n\n", Lines(letter.Error))
	}
}
