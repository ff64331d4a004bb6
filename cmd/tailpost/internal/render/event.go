package render

import (
	"fmt"
	"io"
	"strings"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// Trace prints how far an event has got, and what each group has made of it.
func Trace(w io.Writer, trace status.Trace) {
	var event table
	event.addIfSet("Event", trace.EventID)
	event.addIfSet("Is", trace.Summary())
	event.addIfSet("Stuck", trace.Stuck)
	event.addIfSet("Stream", trace.Stream)
	event.addIfSet("Key", trace.Key)
	event.addIfSet("Type", trace.Type)
	event.addIfSet("Due", moment(trace.DeliverAt))
	event.addIfSet("Written", moment(trace.WrittenAt))
	event.addIfSet("Sequenced", moment(trace.SequencedAt))
	event.addIfSet("Correlation", trace.CorrelationID)
	event.addIfSet("Caused by", trace.CausationID)
	event.addIfSet("Redis key", trace.RedisKey)
	event.addIfSet("Entry id", trace.EntryID)
	event.print(w)
	if len(trace.Groups) == 0 {
		return
	}

	groups := newTable("GROUP", "STATE", "AT", "CONSUMER", "ATTEMPTS", "LAST ERROR")
	for _, g := range trace.Groups {
		groups.add(g.Name, groupState(g), when(g), g.Consumer, count(g.Attempts), shorten(g.Error, 200))
	}
	fmt.Fprintln(w)
	groups.print(w)

	for _, g := range trace.Groups {
		if g.Reason != "" {
			fmt.Fprintln(w, "\n"+Text(fmt.Sprintf("In group %q it is %s, because %s.", g.Name, g.State, g.Reason)))
		}
		isSetAside := g.State == status.Dead || g.State == status.Parked
		if isSetAside && !g.Stored {
			fmt.Fprintf(w, "\nTo see its error in group %q, give the group's database with --consumer-database-url.\n", g.Name)
		}
		if g.MayBeOvertaken {
			fmt.Fprintf(w, "\nIn group %q it %s.\n", g.Name, overtaken)
		}
		if g.HeldEvents > 0 {
			fmt.Fprintf(w, "\nIn group %q, %d event(s) wait behind it: see `tailpost dlq retry`.\n", g.Name, g.HeldEvents)
		}
	}
}

func groupState(g status.GroupTrace) string {
	if g.Paused {
		return string(g.State) + " (paused)"
	}
	return string(g.State)
}

// when says when a group finished with an event, or when it will try it.
func when(g status.GroupTrace) string {
	switch {
	case g.Held:
		return "behind the dead letter " + g.Behind
	case g.Behind != "":
		return "behind " + g.Behind
	case g.IsDue():
		return "due now"
	case g.AwaitsTry():
		return "next try " + moment(g.At)
	default:
		return moment(g.At)
	}
}

// Events lists events, with what each group has made of them.
func Events(w io.Writer, events []status.Trace) {
	if len(events) == 0 {
		fmt.Fprintln(w, "No such event is in the outbox.")
		return
	}
	t := newTable("WRITTEN", "EVENT ID", "STREAM", "KEY", "TYPE", "STAGE", "GROUPS")
	for _, event := range events {
		var groups []string
		for _, g := range event.Groups {
			groups = append(groups, g.Name+": "+groupState(g))
		}
		t.add(
			moment(event.WrittenAt),
			event.EventID,
			event.Stream,
			shortKey(event.Key),
			event.Type,
			ifKnown(event.Unknown, status.StageName, words(event.Stage)),
			strings.Join(groups, ", "))
	}
	t.print(w)
}
