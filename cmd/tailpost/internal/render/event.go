package render

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

// Trace prints an event's way.
func Trace(w io.Writer, t status.Trace) {
	table(w, slices.DeleteFunc([][]string{
		{"Event", t.EventID}, {"Is", t.Summary()}, {"Stuck", t.Stuck}, {"Stream", t.Stream}, {"Key", t.Key}, {"Type", t.Type},
		{"Due", moment(t.DeliverAt)}, {"Written", moment(t.WrittenAt)}, {"Sequenced", moment(t.SequencedAt)},
		{"Correlation", t.CorrelationID}, {"Caused by", t.CausationID}, {"Redis key", t.RedisKey}, {"Entry id", t.EntryID},
	}, func(row []string) bool { return row[1] == "" }))
	if len(t.Groups) == 0 {
		return
	}
	rows := [][]string{{"GROUP", "STATE", "AT", "CONSUMER", "ATTEMPTS", "LAST ERROR"}}
	for _, g := range t.Groups {
		at := moment(g.At)
		if g.Behind != "" {
			at = "behind " + g.Behind
		} else if at != "" && (g.State == status.Pending || g.State == status.Parked) {
			at = "next try " + at
		}
		rows = append(rows, []string{g.Name, string(g.State), at, g.Consumer, count(g.Attempts), shorten(g.Error, 200)})
	}
	fmt.Fprintln(w)
	table(w, rows)
	for _, g := range t.Groups {
		if g.MayBeOvertaken {
			fmt.Fprintf(w, "\nIn group %q it %s.\n", g.Name, overtaken)
		}
		if g.HeldEvents > 0 {
			fmt.Fprintf(w, "\nIn group %q, %d event(s) wait behind it: see `tailpost dlq retry`.\n", g.Name, g.HeldEvents)
		}
	}
}

// Events lists events, with what each group has made of them.
func Events(w io.Writer, events []status.Trace) {
	if len(events) == 0 {
		fmt.Fprintln(w, "No such event is in the outbox.")
		return
	}
	rows := [][]string{{"WRITTEN", "EVENT ID", "STREAM", "KEY", "TYPE", "STAGE", "GROUPS"}}
	for _, t := range events {
		stage, groups := strings.ReplaceAll(string(t.Stage), "_", " "), make([]string, len(t.Groups))
		for i, g := range t.Groups {
			groups[i] = g.Name + ": " + string(g.State)
		}
		rows = append(rows, []string{moment(t.WrittenAt), t.EventID, t.Stream, shorten(t.Key, 40), t.Type, unless(t.Unknown, status.StageName, stage), strings.Join(groups, ", ")})
	}
	table(w, rows)
}

// Erasure prints what was found in each place.
func Erasure(w io.Writer, e action.Erasure) {
	rows := [][]string{{"PLACE", "ERASED", "NOTE"}}
	if e.DryRun {
		rows[0][1] = "WOULD ERASE"
	}
	for _, p := range e.Places {
		if rows = append(rows, []string{p.Name, count(p.Events), ""}); !p.Reached {
			rows[len(rows)-1] = []string{p.Name, "?", "not reached: " + p.Error}
		}
	}
	table(w, rows)
	fmt.Fprintf(w, "\nTailpost cannot reach:\n  %s\n", strings.Join(e.OutOfReach, "\n  "))
}

// An Entry is a stream entry as JSON can hold it.
type Entry struct {
	RedisKey string            `json:"redis_key,omitempty"`
	EntryID  string            `json:"entry_id"`
	Fields   map[string]string `json:"fields"`
	// Binary has the fields whose values are not UTF-8.
	Binary map[string][]byte `json:"fields_base64,omitempty"`

	all wire.Fields
}

// NewEntry sorts an entry's fields into text and bytes.
func NewEntry(key, id string, fields wire.Fields) Entry {
	e := Entry{RedisKey: key, EntryID: id, Fields: fields.Map(), Binary: map[string][]byte{}, all: fields}
	maps.DeleteFunc(e.Fields, func(name, value string) bool {
		if !utf8.ValidString(value) {
			e.Binary[name] = []byte(value)
		}
		return e.Binary[name] != nil
	})
	return e
}

// Line shows the entry on one line.
func (e Entry) Line() string {
	words := []string{e.EntryID, e.RedisKey}
	for pair := range slices.Chunk(e.all, 2) {
		if pair[1] != "" && pair[0] != "created_at" {
			words = append(words, pair[0]+"="+shorten(pair[1], 500))
		}
	}
	return Text(strings.Join(words, "  "))
}
