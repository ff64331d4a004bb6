package keyqueue

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// An item is named by its key and a number, such as a1. The key - is no key. Each line is a step,
// and what follows its arrow is the result.
var scenarios = map[string]string{
	"keys run side by side, each in order": `
		add a1 a2 b1
		take -> a1
		take -> b1
		take ->
		done a1
		take -> a2`,
	"a failing key delays itself and nobody else": `
		add a1 a2 b1 b2
		take -> a1
		fail a1
		take -> b1
		done b1
		take -> b2
		wait 999ms -> due in 1ms
		take ->
		wait 1ms ->
		take -> a1
		done a1
		take -> a2`,
	"items without a key wait for nothing": `
		add -1 -2 -3
		take -> -1
		fail -1
		take -> -2
		take -> -3`,
	"a batch takes runs of keys, and each key waits for all of its run": `
		add a1 b1 a2 a3 b2
		batch -> a1 a2 a3 b1
		done a1 a2
		batch ->
		done b1
		batch -> b2`,
	"an item that has failed goes alone": `
		add a1 a2 a3
		batch -> a1 a2 a3
		done a1
		fail a2
		return a3
		add b1
		wait 1s ->
		batch -> b1
		batch -> a2
		done a2
		batch -> a3`,
}

func TestScenarios(t *testing.T) {
	for name, script := range scenarios {
		t.Run(name, func(t *testing.T) {
			p := player{Queue: New(1 << 20), now: time.Unix(1, 0), out: map[string]Ticket{}}
			for line := range strings.Lines(strings.TrimSpace(script)) {
				step, want, _ := strings.Cut(line, "->")
				words := strings.Fields(step)
				require.Equal(t, strings.TrimSpace(want), p.play(t, words[0], words[1:]), line)
				checkInvariants(t, p.Queue)
			}
		})
	}
}

type player struct {
	*Queue
	now   time.Time
	names []string // by entry id
	out   map[string]Ticket
}

func (p *player) play(t *testing.T, verb string, args []string) string {
	var result []string
	if limit := map[string]int{"take": 1, "batch": 4}[verb]; limit > 0 {
		for _, ticket := range p.Take(limit) {
			name := p.names[ticket.ID.Seq]
			p.out[name], result = ticket, append(result, name)
		}
	}
	for _, arg := range args {
		switch ticket := p.out[arg]; verb {
		case "add":
			p.Add(strings.TrimPrefix(arg[:1], "-"), Item{ID: wire.EntryID{Seq: uint64(len(p.names))}, Fields: wire.Fields{arg}})
			p.names = append(p.names, arg)
		case "done":
			p.Done(ticket)
		case "return":
			p.PutBack(ticket)
		case "fail":
			ticket.Due, ticket.Alone = p.now.Add(time.Second), true
			p.PutBack(ticket)
		case "wait":
			d, err := time.ParseDuration(arg)
			require.NoError(t, err)
			p.now = p.now.Add(d)
			if next := p.Wake(p.now); !next.IsZero() {
				return fmt.Sprint("due in ", next.Sub(p.now))
			}
		default:
			t.Fatalf("unknown step %q", verb)
		}
	}
	return strings.Join(result, " ")
}

func checkInvariants(t *testing.T, q *Queue) {
	runnable, filed := 0, map[*line]int{}
	for _, l := range q.ready {
		filed[l]++
		runnable += len(l.items)
	}
	for _, l := range q.asleep {
		filed[l]++
		for _, item := range l.items {
			require.Nil(t, item.Fields, "a key that waits holds ids only")
		}
	}
	for _, l := range q.lines {
		require.Equal(t, 1, filed[l]+min(l.out, 1), "key %q is ready, asleep or out", l.key)
	}
	require.Equal(t, runnable, q.Runnable())
}
