package lane

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/tailpost/tailpost/internal/wire"
)

// TestScripts runs the scripts in testdata. `go test -rewrite` replaces what they expect.
//
// Each command shows the calls that the table makes, in order, and then the state of each lane:
//
//	start [new] [floor=N] [head=N] [max-len=N] [evicting]   a first term, on fresh servers
//	restart                                                 a crash, and the next term
//	write [events=N] [skipped]                              a page on the main path
//	tick                                                    a second passes, and a Tick comes
//	catch-up [after=DURATION] [once] [unreadable]           the lanes that are behind do all they can, or one step
//	stop                                                    the term ends cleanly
//
// With fail=CALL, the first such call fails, after letting skip=N pass. With oom, the error is Redis's lack of memory.
// The lines below a command change the servers before it runs. See change.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s *scene
		datadriven.RunTest(t, path, func(t *testing.T, command *datadriven.TestData) string {
			if command.Cmd == "start" {
				s = sceneFor(t, command)
			}
			for line := range strings.Lines(command.Input) {
				s.change(t, line)
			}
			s.transcript = nil
			s.fault = faultFor(t, command)
			s.run(t, command)
			return strings.Join(slices.Concat(s.transcript, s.summary()), "\n")
		})
	})
}

func number(t *testing.T, command *datadriven.TestData, name string, otherwise int64) int64 {
	value := otherwise
	command.MaybeScanArgs(t, name, &value)
	return value
}

func sceneFor(t *testing.T, command *datadriven.TestData) *scene {
	s := newScene(t)
	s.settings.MaxLen = number(t, command, "max-len", 100)
	s.evicting = command.HasArg("evicting")
	s.payload = make([]byte, 10<<10)
	s.checkpoint = at(0)
	if !command.HasArg("new") {
		s.setUpLane(number(t, command, "floor", 0), number(t, command, "head", 0))
	}
	return s
}

func faultFor(t *testing.T, command *datadriven.TestData) func(Call) error {
	var failing string
	command.MaybeScanArgs(t, "fail", &failing)
	skip := number(t, command, "skip", 0)
	err := errServer
	if command.HasArg("oom") {
		err = errors.New("OOM command not allowed")
	}

	var seen int64
	return func(call Call) error {
		if callName(call) != failing {
			return nil
		}
		seen++
		if seen != skip+1 {
			return nil
		}
		return err
	}
}

func (s *scene) run(t *testing.T, command *datadriven.TestData) {
	switch command.Cmd {
	case "start", "restart":
		s.startTerm()
	case "write":
		s.write(number(t, command, "events", 1), command.HasArg("skipped"))
	case "tick":
		s.tick()
	case "catch-up":
		var wait time.Duration
		command.MaybeScanArgs(t, "after", &wait)
		s.now = s.now.Add(wait)
		var readErr error
		if command.HasArg("unreadable") {
			readErr = errServer
		}
		if command.HasArg("once") {
			s.catchUpOnce(readErr)
		} else {
			s.catchUp(readErr)
		}
	case "stop":
		s.step(Stopping{})
	default:
		command.Fatalf(t, "unknown command %q", command.Cmd)
	}
}

// change does to the servers what someone other than the relay might.
func (s *scene) change(t *testing.T, line string) {
	name, args, err := datadriven.ParseLine(strings.TrimSpace(line))
	s.NoError(err)
	change := &datadriven.TestData{Cmd: name, CmdArgs: args}
	k := s.key(streamName)

	switch name {
	case "acknowledge":
		s.acknowledge(number(t, change, "through", s.lastEvent))
	case "add-group":
		k.groups = union(k.groups, "audit")
	case "lose-key":
		delete(s.keys, streamName)
	case "lose-shard-count":
		s.announced = 0
	case "move-marker":
		to := at(number(t, change, "to", 0))
		if change.HasArg("foreign") {
			to.Token[15] = 1
		}
		s.moveMarker(k, to)
	case "remove-entry":
		s.removeEntry(k, number(t, change, "event", 1))
	case "ask-to-resend":
		after := at(number(t, change, "after", 0)).Marker(eraOf(k.marker))
		k.requests = wire.Requests(`[{"group": "billing", "after": "` + after + `"}]`)
		k.marker = ""
		k.floor = ""
	case "other-source":
		k.otherSource = !change.HasArg("gone")
	case "prune-log":
		s.prunedThrough = number(t, change, "through", 0)
	case "set-shards":
		s.settings.Shards = int(number(t, change, "to", 1))
	case "set-mode":
		earlier := wire.EarlierMode{Mode: s.settings.Mode, LastID: number(t, change, "after", s.lastEvent)}
		s.settings.Earlier = append(slices.Clone(s.settings.Earlier), earlier)
		var mode string
		change.ScanArgs(t, "to", &mode)
		s.settings.Mode = wire.Mode(mode)
	default:
		t.Fatalf("unknown change %q", name)
	}
}
