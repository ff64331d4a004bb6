package schedule

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

var update = flag.Bool("update", false, "rewrite the scenarios' answers")

// A scenario is a file of inputs. The indented lines after each are the plan that it leads to.
// An event is written as its key, a letter, and its number: a1.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			p := player{T: t}
			for line := range strings.Lines(string(text)) {
				if !strings.HasPrefix(line, " ") {
					p.out.WriteString(line)
					p.play(strings.Fields(line))
				}
			}
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(p.out.String()), 0o600))
				return
			}
			require.Equal(t, string(text), p.out.String())
		})
	}
}

var (
	epoch     = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	kindNames = strings.Fields("not-run done duplicate skipped failed permanent conflict disconnected busy unavailable waits free outage")
)

type player struct {
	*testing.T
	s     *Scheduler
	now   time.Time
	names map[uint64]string
	// loads answers them with nothing, unless the scenario wants to.
	loads bool
	out   strings.Builder
}

func (p *player) number(text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(p, err)
	return n
}

func (p *player) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	require.NoError(p, err)
	return d
}

func (p *player) play(words []string) {
	if len(words) == 0 || words[0] == "#" {
		return
	}
	switch args := words[1:]; words[0] {
	case "start":
		p.start(args)
	case "arrive":
		p.s.Step(p.now, Arrived(p.events(InStream, args)))
	case "parked", "letter":
		p.s.Step(p.now, Loaded{Events: p.events(map[string]Place{"parked": Parked, "letter": Dead}[words[0]], args)})
	case "end":
		p.s.Step(p.now, Ended{p.number(args[0]), p.outcomes(args[1:])})
	case "after":
		p.now = p.now.Add(p.duration(args[0]))
	case "pause", "resume":
		p.s.Step(p.now, Paused{Paused: words[0] == "pause"})
	case "close", "lose":
		p.s.Step(p.now, Closing{Ownership: 1, Lost: words[0] == "lose"})
	case "told":
		p.s.Step(p.now, Told{Until: p.now.Add(p.duration(args[0]))})
	case "permit":
		p.s.Step(p.now, Permitted{p.number(args[0]), p.now.Add(p.duration(args[1]))})
	default:
		p.Fatalf("unknown input %q", words[0])
	}
	p.plan()
}

func (p *player) start(settings []string) {
	policy := Policy{Timings: wire.DefaultTimings(), Streams: 1, Workers: 2, Batch: 1, MaxAttempts: 3, Events: 1000, Bytes: 1000}
	wait := time.Second
	p.now, p.names, p.loads = epoch, map[uint64]string{}, slices.Contains(settings, "parking")
	for _, setting := range settings {
		switch name, value, _ := strings.Cut(setting, "="); name {
		case "workers":
			policy.Workers = p.number(value)
		case "batch", "shared":
			policy.Batch, policy.Shared = p.number(value), name == "shared"
		case "attempts":
			policy.MaxAttempts = p.number(value)
		case "rate":
			policy.Rate = float64(p.number(value))
		case "backoff":
			wait = p.duration(value)
		}
	}
	policy.Backoff = func(int) time.Duration { return wait }
	policy.CanPark = p.loads
	p.s = New(policy)
	p.s.Step(p.now, Opened{Ownership: 1})
}

// events reads a1, a1! for one with a strike, a1? for a suspect, and a1?alone for one that was found marked.
func (p *player) events(place Place, words []string) (events []Event) {
	for _, word := range words {
		name, mark, suspect := strings.Cut(word, "?")
		name, struck := strings.CutSuffix(name, "!")
		seq := uint64(p.number(name[1:]))
		p.names[seq] = name
		events = append(events, Event{
			Ownership: 1, Place: place, Key: name[:1], Entry: wire.EntryID{Seq: seq}, Row: Row{ID: name, KeyID: name[:1]}, Fields: wire.Fields{name},
			Suspect: suspect, Tries: wire.Tries{Running: wire.RunMode(strings.ReplaceAll(mark, "-", " "))},
		})
		if struck {
			events[len(events)-1].Tries.Strikes = 1
		}
	}
	return events
}

// outcomes reads failed, and failed:5s for one that asks for a wait.
func (p *player) outcomes(words []string) (outcomes []Outcome) {
	for _, word := range words {
		name, wait, asked := strings.Cut(word, ":")
		require.Contains(p, kindNames, name)
		o := Outcome{Kind: Kind(slices.Index(kindNames, name)), Asked: asked}
		if asked {
			o.Delay = p.duration(wait)
		}
		outcomes = append(outcomes, o)
	}
	return outcomes
}

func (p *player) plan() {
	say := func(format string, args ...any) { fmt.Fprintf(&p.out, "    "+format+"\n", args...) }
	plan := p.s.Plan(p.now)
	require.NoError(p, p.s.check())
	for _, ack := range plan.Acks {
		say("ack %s", p.names[ack.Entry.Seq])
	}
	for _, job := range plan.Jobs {
		var events []string
		for _, e := range job.Events {
			events = append(events, p.describe(job, e))
		}
		say("job %d: %s %s", job.ID, []string{"handle", "note", "park", "bury"}[job.Action], strings.Join(events, ", "))
	}
	if len(plan.Loads) > 0 && p.loads {
		say("load")
	} else if len(plan.Loads) > 0 {
		p.s.Step(p.now, Loaded{})
	}
	if plan.Permits > 0 {
		say("ask for %d permits", plan.Permits)
	}
	if len(plan.Drained) > 0 {
		say("drained")
	}
}

func (p *player) describe(job Job, e Event) string {
	text := p.names[e.Entry.Seq]
	if e.Tries.Failures > 0 {
		text += fmt.Sprintf(" (failed %d)", e.Tries.Failures)
	}
	if e.Tries.Running != "" {
		text += " marked " + string(e.Tries.Running)
	}
	if job.Action != Handle && e.Tries.Due.After(p.now) {
		text += " due in " + e.Tries.Due.Sub(p.now).String()
	}
	return text
}
