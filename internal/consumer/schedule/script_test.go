package schedule

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// TestScripts runs the scripts in testdata. Each command is an input to a scheduler with one stream and one shard, and
// its output is the plan that follows. `go test -rewrite` writes the outputs afresh.
//
//	start [SETTING...]    begins again. The settings are workers=N, batch=N, shared=N, attempts=N, rate=N,
//	                      backoff=DURATION and parking. Without parking, loads are answered with nothing, unseen.
//	arrive EVENT...       entries have been read
//	parked [EVENT...]     a load has returned these parked events
//	letter EVENT...       a load has returned these dead letters
//	end JOB OUTCOME...    a job has ended. An outcome such as failed:5s asks for a wait.
//	try EVENT OUTCOME     the event's job has ended, and so has the job that saves its tries, if one follows
//	after DURATION        time passes
//	pause, resume         an operator pauses or resumes the group
//	close, lose           the shard is given up or taken away
//	failing EVENT...      a load has found that these parked keys of this replica have failed
//	status                prints what keeps the stream from flowing
//	told DURATION         another replica was asked to wait
//	permit N DURATION     N events may start after that time
//
// An event is written as its key, which is one letter, and its number: a1. The key _ stands for no key. The event a1!
// has a strike, a1? is a suspect, and a1?alone and a1?with-others are suspects that arrive marked. The event a1/mail
// is of the type mail. The event a1~ was put to wait for an outage an hour ago, and a1~probe is loaded as a probe.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			var player scriptPlayer
			datadriven.RunTest(t, path, player.play)
		})
	}
}

// epoch is when every test's clock starts.
var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

const scriptOwnership Ownership = 1

var scriptKinds = map[string]Kind{
	"not-run":      NotRun,
	"done":         Done,
	"duplicate":    Duplicate,
	"skipped":      Skipped,
	"failed":       Failed,
	"abandoned":    Failed,
	"permanent":    Permanent,
	"conflict":     Conflict,
	"disconnected": Disconnected,
	"busy":         Busy,
	"unavailable":  Unavailable,
	"waits":        Waits,
	"free":         Free,
	"outage":       Outage,
}

var scriptActions = map[Action]string{Handle: "handle", SaveTries: "save", Park: "park", Bury: "bury"}

type scriptPlayer struct {
	t         *testing.T
	scheduler *Scheduler
	now       time.Time
	// names has each event's name by its number.
	names map[uint64]string
	// jobs has the running jobs, by id.
	jobs map[int]Job
	// answersLoads means that the script answers loads itself.
	answersLoads bool
}

func (p *scriptPlayer) play(t *testing.T, command *datadriven.TestData) string {
	p.t = t
	var args []string
	for _, arg := range command.CmdArgs {
		args = append(args, arg.Key)
	}

	switch command.Cmd {
	case "start":
		p.start(command.CmdArgs)
	case "arrive":
		p.step(Arrived(p.parseEvents(InStream, args)))
	case "parked":
		p.step(Loaded{Events: p.parseEvents(Parked, args)})
	case "letter":
		p.step(Loaded{Events: p.parseEvents(Dead, args)})
	case "failing":
		p.step(FoundFailing{Keys: p.parseFailing(args)})
	case "end":
		p.end(p.parseNumber(args[0]), p.parseOutcomes(args[1:]))
	case "try":
		return p.try(args[0], p.parseOutcomes(args[1:]), command.Pos)
	case "status":
		return p.describeCondition()
	case "after":
		p.now = p.now.Add(p.parseDuration(args[0]))
	case "pause":
		p.step(Paused{Paused: true})
	case "resume":
		p.step(Paused{Paused: false})
	case "close":
		p.step(Closing{Ownership: scriptOwnership})
	case "lose":
		p.step(Closing{Ownership: scriptOwnership, Lost: true})
	case "told":
		p.step(Told{Until: p.now.Add(p.parseDuration(args[0]))})
	case "permit":
		p.step(Permitted{Events: p.parseNumber(args[0]), From: p.now.Add(p.parseDuration(args[1]))})
	default:
		command.Fatalf(t, "unknown command %q", command.Cmd)
	}

	return p.plan(command.Pos)
}

// try ends the event's job, and then the job that saves its tries. It returns the plans that follow.
func (p *scriptPlayer) try(name string, outcomes []Outcome, position string) string {
	job, isRunning := p.jobOf(name)
	require.True(p.t, isRunning, "%s: %s is in no job", position, name)
	p.end(job.ID, slices.Repeat(outcomes, len(job.Events)))
	output := p.plan(position)

	next, isRunning := p.jobOf(name)
	if isRunning && next.Action == SaveTries {
		p.end(next.ID, []Outcome{{Kind: Done}})
		output += p.plan(position)
	}
	return output
}

func (p *scriptPlayer) jobOf(name string) (_ Job, isRunning bool) {
	for _, job := range p.jobs {
		if p.names[job.Events[0].Entry.Seq] == name {
			return job, true
		}
	}
	return Job{}, false
}

func (p *scriptPlayer) plan(position string) string {
	plan := p.scheduler.Plan(p.now)
	require.NoError(p.t, p.scheduler.check(), position)
	if len(plan.Loads) > 0 && !p.answersLoads {
		p.step(Loaded{})
	}
	for _, job := range plan.Jobs {
		p.jobs[job.ID] = job
	}
	return p.describePlan(plan)
}

func (p *scriptPlayer) end(job int, outcomes []Outcome) {
	delete(p.jobs, job)
	p.step(Ended{Job: job, Outcomes: outcomes})
}

func (p *scriptPlayer) parseFailing(words []string) []FailingKey {
	var failing []FailingKey
	for _, event := range p.parseEvents(Parked, words) {
		failing = append(failing, FailingKey{Key: event.Key, Type: event.Type, FailedAt: p.now, CanBeRecalled: true})
	}
	return failing
}

func (p *scriptPlayer) describeCondition() string {
	condition := p.scheduler.Condition(0)
	if condition.Unavailable.IsZero() {
		return "no outage\n"
	}
	const format = "outage of type %q and %d more, for %v\n"
	return fmt.Sprintf(format, condition.Type, condition.MoreTypes, p.now.Sub(condition.Unavailable))
}

func (p *scriptPlayer) step(input Input) {
	p.scheduler.Step(p.now, input)
}

func (p *scriptPlayer) start(settings []datadriven.CmdArg) {
	backoff := time.Second
	policy := Policy{
		Timings:     wire.DefaultTimings(),
		Streams:     1,
		Workers:     2,
		Batch:       1,
		MaxAttempts: 3,
		Backoff:     func(int) time.Duration { return backoff },
		Events:      1000,
		Bytes:       1000,
	}
	for _, setting := range settings {
		switch setting.Key {
		case "workers":
			setting.Scan(p.t, 0, &policy.Workers)
		case "batch":
			setting.Scan(p.t, 0, &policy.Batch)
		case "shared":
			setting.Scan(p.t, 0, &policy.Batch)
			policy.Shared = true
		case "attempts":
			setting.Scan(p.t, 0, &policy.MaxAttempts)
		case "rate":
			setting.Scan(p.t, 0, &policy.Rate)
		case "backoff":
			backoff = p.parseDuration(setting.SingleVal(p.t))
		case "parking":
			policy.CanPark = true
		default:
			p.t.Fatalf("unknown setting %q", setting.Key)
		}
	}

	p.scheduler = New(policy)
	p.now = epoch
	p.names = map[uint64]string{}
	p.jobs = map[int]Job{}
	p.answersLoads = policy.CanPark
	p.step(Opened{Ownership: scriptOwnership})
}

func (p *scriptPlayer) parseNumber(text string) int {
	number, err := strconv.Atoi(text)
	require.NoError(p.t, err)
	return number
}

func (p *scriptPlayer) parseDuration(text string) time.Duration {
	duration, err := time.ParseDuration(text)
	require.NoError(p.t, err)
	return duration
}

func (p *scriptPlayer) parseEvents(place Place, words []string) []Event {
	var events []Event
	for _, word := range words {
		name, typeName, _ := strings.Cut(word, "/")
		name, loadedAs, awaitsOutage := strings.Cut(name, "~")
		name, mark, isSuspect := strings.Cut(name, "?")
		name, hasStrike := strings.CutSuffix(name, "!")
		entry := wire.EntryID{Seq: uint64(p.parseNumber(name[1:]))}
		p.names[entry.Seq] = name

		event := Event{
			Ownership:    scriptOwnership,
			Place:        place,
			Key:          name[:1],
			Type:         typeName,
			WaitingSince: p.now,
			Entry:        entry,
			Row:          Row{ID: name, EntryName: entry.String() + "@1", KeyID: name[:1]},
			Fields:       wire.Fields{name},
			Tries:        wire.Tries{Running: wire.RunMode(strings.ReplaceAll(mark, "-", " "))},
			Suspect:      isSuspect,
		}
		if event.Key == "_" {
			event.Key = ""
			event.Row.KeyID = name
		}
		if hasStrike {
			event.Tries.Strikes = 1
		}
		if awaitsOutage {
			event.Tries.OutageSince = p.now.Add(-time.Hour)
		}
		if loadedAs == "probe" {
			event.LoadedAs = Probe
		}
		events = append(events, event)
	}
	return events
}

func (p *scriptPlayer) parseOutcomes(words []string) []Outcome {
	var outcomes []Outcome
	for _, word := range words {
		name, delay, asked := strings.Cut(word, ":")
		require.Contains(p.t, scriptKinds, name)
		outcome := Outcome{Kind: scriptKinds[name], Error: name, Asked: asked, Abandoned: name == "abandoned"}
		if asked {
			outcome.Delay = p.parseDuration(delay)
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}

func (p *scriptPlayer) describePlan(plan Plan) string {
	var out strings.Builder
	for _, ack := range plan.Acks {
		fmt.Fprintf(&out, "ack %s\n", p.names[ack.Entry.Seq])
	}
	for _, job := range plan.Jobs {
		var events []string
		for _, event := range job.Events {
			events = append(events, p.describeEvent(job.Action, event))
		}
		fmt.Fprintf(&out, "job %d: %s %s\n", job.ID, scriptActions[job.Action], strings.Join(events, ", "))
	}
	if len(plan.Loads) > 0 && p.answersLoads {
		out.WriteString(describeLoad(plan.Loads[0]))
	}
	if plan.Permits > 0 {
		fmt.Fprintf(&out, "ask for %d permits\n", plan.Permits)
	}
	if len(plan.Drained) > 0 {
		out.WriteString("drained\n")
	}
	return out.String()
}

func describeLoad(load Load) string {
	text := "load"
	for _, outage := range load.Outages {
		text += fmt.Sprintf(", in an outage of %q", outage.Type)
	}
	switch {
	case load.Probe == nil:
	case load.Probe.Newest:
		text += ", with the newest key as a probe"
	default:
		text += ", with a random key as a probe"
	}
	return text + "\n"
}

func (p *scriptPlayer) describeEvent(action Action, event Event) string {
	text := p.names[event.Entry.Seq]
	if event.Tries.Failures > 0 {
		text += fmt.Sprintf(" (failed %d)", event.Tries.Failures)
	}
	if event.Tries.Running != "" {
		text += " marked " + string(event.Tries.Running)
	}
	switch {
	case action == Handle:
	case !event.Tries.OutageSince.IsZero():
		text += " until the outage ends"
	case event.Tries.Due.After(p.now):
		text += " due in " + event.Tries.Due.Sub(p.now).String()
	}
	return text
}
