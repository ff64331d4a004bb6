package render

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
)

// Causes sums dead letters up.
func Causes(w io.Writer, causes []deadletter.Cause, ifNone string) {
	if len(causes) == 0 {
		fmt.Fprintln(w, ifNone)
		return
	}
	rows := [][]string{{"ID", "LETTERS", "STREAM", "GROUP", "NEWEST", "ORDER", "CAUSE"}}
	for _, c := range causes {
		order := ""
		if c.MayBeOvertaken > 0 {
			order = count(c.MayBeOvertaken) + " may have been overtaken"
		}
		rows = append(rows, []string{c.ID, count(c.Letters), c.Stream, c.Group, moment(c.Last), order, c.Cause})
	}
	table(w, rows)
}

// Letters lists dead letters.
func Letters(w io.Writer, letters []deadletter.Letter, ifNone string) {
	if len(letters) == 0 {
		fmt.Fprintln(w, ifNone)
		return
	}
	rows := [][]string{{"EVENT ID", "STREAM", "GROUP", "KEY", "TYPE", "ATTEMPTS", "FIRST DIED", "ORDER", "ERROR"}}
	for _, l := range letters {
		cause, _, _ := strings.Cut(l.Error, "\n")
		if l.Retry {
			cause = "(to be retried) " + cause
		}
		rows = append(rows, []string{
			l.EventID, l.Stream, l.Group, shorten(l.Key, 40), l.Type, count(l.Attempts), moment(l.DiedAt), orderOf(l),
			shorten(cause, 80),
		})
	}
	table(w, rows)
}

const overtaken = "may have been overtaken"

// orderOf says where a letter stands among its key's events. It is empty if they have no order.
func orderOf(l deadletter.Letter) string {
	switch {
	case l.MayBeOvertaken:
		return overtaken
	case l.HoldsKey:
		return fmt.Sprintf("holds its key, %d behind it", l.Behind)
	}
	return ""
}

// Waiters lists the events for which keys wait.
func Waiters(w io.Writer, waiters []store.Waiter, ifNone string) {
	if len(waiters) == 0 {
		fmt.Fprintln(w, ifNone)
		return
	}
	rows := [][]string{{"EVENT ID", "STREAM", "GROUP", "KEY", "ATTEMPTS", "NEXT TRY", "BEHIND IT", "ERROR"}}
	for _, e := range waiters {
		next := "none: a dead letter"
		if e.Due() {
			next = "due now"
		} else if e.NextTry != nil {
			next = moment(*e.NextTry)
		}
		cause, _, _ := strings.Cut(e.Error, "\n")
		rows = append(rows, []string{e.EventID, e.Stream, e.Group, shorten(e.Key, 40), count(e.Attempts), next, count(e.Behind), shorten(cause, 80)})
	}
	table(w, rows)
}

// A Letter is a dead letter with its entry.
type Letter struct {
	deadletter.Letter
	Entry Entry `json:"entry"`
}

// WholeLetters prints dead letters with nothing left out.
func WholeLetters(w io.Writer, letters []Letter) {
	for _, l := range letters {
		rows := [][]string{{"Stream", l.Stream}, {"Group", l.Group}, {"Entry id", l.EntryID}, {"Attempts", count(l.Attempts)}, {"First died", moment(l.DiedAt)}}
		if order := orderOf(l.Letter); order != "" {
			rows = append(rows, []string{"Order", order})
		}
		for pair := range slices.Chunk(l.Entry.all, 2) {
			rows = append(rows, slices.Clone(pair))
		}
		table(w, rows)
		fmt.Fprintf(w, "Error:\n  %s\n\n", Lines(l.Error))
	}
}
