package lane

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

var rewrite = flag.Bool("rewrite", false, "replace what the scenarios expect")

// A scene is one stream whose log has an event at each position from 1. Each command is what a server
// says, and is followed by what the table makes of it.
type scene struct {
	*Table
	*require.Assertions
	said []string
	// again is Redis's note of a stretch to clear.
	again window.Stretch
}

func at(n int) wire.Position {
	return wire.Position{Batch: int64(n), ID: int64(n), Token: uuid.UUID{5: byte(n), 4: byte(n >> 8), 6: 0x70}}
}

func chunk(after, through wire.Position) batchlog.Chunk {
	run := batchlog.Run{Stream: "orders"}
	for n := after.Batch + 1; n <= through.Batch; n++ {
		run.Events = append(run.Events, batchlog.Event{Position: at(int(n)), Packed: make(wire.Packed, 10<<10)})
	}
	return batchlog.Chunk{To: through, Runs: []batchlog.Run{run}}
}

func (s *scene) stream() *Stream { return s.streams["orders"] }
func (s *scene) lane() *Lane     { return s.stream().lanes[0] }

func (s *scene) say(format string, args ...any) {
	s.said = append(s.said, fmt.Sprintf(format, args...))
}

func (s *scene) do(line string) string {
	words := strings.Fields(line)
	has := func(word string) bool { return strings.Contains(line+" ", " "+word+" ") }
	number := func(name string, otherwise int) int {
		_, rest, _ := strings.Cut(line, " "+name+"=")
		if n, err := strconv.Atoi(strings.Fields(rest + " .")[0]); err == nil {
			return n
		}
		return otherwise
	}
	switch s.said = nil; words[0] {
	case "start":
		row := catalog.Lane{Stream: "orders", Shards: 1, Floor: at(number("floor", 0)), Head: at(number("head", 0)), Groups: []string{"billing"}}
		settings := catalog.Defaults
		settings.MaxLen = int64(number("max-len", 100))
		s.Table = NewTable(catalog.State{Checkpoint: row.Head, Lanes: []catalog.Lane{row}, Settings: catalog.SettingsByStream{"orders": settings}}, row.Head)
		s.Now, s.Memory.Evicting, s.again = time.Unix(1e9, 0), has("evicting"), window.Stretch{}
	case "wait":
		s.Now = s.Now.Add(time.Duration(number("seconds", 1)) * time.Second)
	case "publish-only":
		settings := s.Settings.Of("orders")
		settings.Mode, settings.Earlier = "pubsub", []catalog.EarlierMode{{Mode: "stream", LastID: int64(number("after", 0))}}
		s.Refresh(catalog.Current{Settings: catalog.SettingsByStream{"orders": settings}})
		s.move()
	case "reshard":
		settings := s.Settings.Of("orders")
		settings.Shards = 2
		s.Refresh(catalog.Current{Settings: catalog.SettingsByStream{"orders": settings}})
		s.move()
	case "move":
		s.move()
	case "log":
		c, skipped := chunk(s.cursor, at(int(s.cursor.Batch)+number("events", 1))), []string(nil)
		if has("skipped") {
			c.Runs, skipped = nil, []string{"orders"}
		}
		if len(s.Expect(c, skipped)) > 0 {
			s.move()
		}
		s.append(s.Loads(c, skipped), has)
		s.Passed(c)
	case "read":
		if r := s.NextRead(nil, wire.Position{}); r != nil {
			c := chunk(r.After, r.Through)
			s.append(s.ReadLoads(r, c), has)
			s.Took(r, c)
		}
	case "check":
		s.check(has, number)
	case "cleared":
		if s.lane().state == Clearing {
			s.Cleared(s.lane(), window.Stretch{})
		}
	case "fail":
		s.Failed(s.lane(), errors.New("ERR"))
	default:
		s.Failf("unknown command", line)
	}
	s.invariants()
	return s.summary()
}

func (s *scene) move() {
	if s.Drain(s.stream(), window.Layout{}) != nil {
		s.say("leaves its key")
	}
	if s.stream().Keys() == 0 && s.Wants(s.stream(), window.Layout{}) > 0 {
		s.Join(s.stream(), 1)
	}
}

func (s *scene) append(loads []Load, has func(string) bool) {
	for _, load := range loads {
		l, first, last := load.lane, load.events[0].Position, load.events[len(load.events)-1].Position
		s.True(l.checked(), "an append to a lane that is %s", l.state)
		s.Equal(l.at.Batch+1, first.Batch, "an append leaves a gap, or repeats")
		s.say("appends %d-%d", first.Batch, last.Batch)
		outcome := window.Appended{Room: l.room - int64(len(load.events))}
		switch {
		case has("moved"):
			outcome.Err = window.ErrMoved
		case has("oom"):
			outcome.Err = errors.New("OOM command not allowed")
		case outcome.Room < 0:
			outcome.Err = window.ErrFull
		}
		s.Appended(load, outcome)
	}
}

func (s *scene) check(has func(string) bool, number func(string, int) int) {
	l := s.lane()
	if len(s.Checkable(s.stream())) == 0 {
		return
	}
	found := window.Tended{Marker: l.marker, Length: int64(number("length", 0)), Groups: []string{"billing"}, Slowest: "billing"}
	token := uuid.NullUUID{}
	if n := number("marker", -1); n >= 0 {
		p := at(n)
		if token = (uuid.NullUUID{UUID: p.Token, Valid: !has("pruned")}); has("foreign") {
			p.Token[15] = 1
		}
		found.Marker = p.Marker(l.Era())
	} else if has("no-marker") {
		found.Marker = ""
	}
	if n := number("floor", -1); n >= 0 {
		found.Floor = wire.Earlier(at(n), l.at).Marker(l.Era())
	}
	if s.Check(l).Cleared {
		s.again = window.Stretch{}
	}
	if has("removed") {
		s.again = window.Whole
	} else if has("went-back") {
		s.again = window.Stretch{}
	}
	if found.Marker == l.marker {
		found.Again = s.again
	}
	if s.Checked(l, found) && s.Resume(Sighting{l, found.Marker}, token) == FromFloor {
		s.say("from the floor")
		s.Restart(l, l.Floor)
	}
}

func (s *scene) invariants() {
	l := s.lane()
	s.Equal(l.state != Level && l.state != Publishing, l.Behind)
	s.Equal(l.state == Unchecked || l.state == Clearing || l.state == CatchingUp, s.lagging[l])
	s.LessOrEqual(len(s.lagging), 1, "a lane that has gone is still listed")
	s.Equal(l.Shards == 0, l.state == Joining || l.state == Publishing)
	if l.Shards > 0 {
		s.False(l.at.Before(l.Floor) || l.cursor.Before(l.at) || l.Head.Before(l.at), "out of order: floor %d, marker %d, cursor %d, head %d",
			l.Floor.Batch, l.at.Batch, l.cursor.Batch, l.Head.Batch)
		s.Equal(l.at.Marker(l.Era()), l.marker)
	}
	if l.state == Level {
		s.Empty(l.Hold.Kind)
		s.False(s.stream().draining)
	}
	if _, due := s.Due(false); !due && l.state != Level && l.Shards > 0 {
		s.True(l.state == Halted || s.stream().draining, "a lane that is %s waits for nothing", l.state)
	}
}

func (s *scene) summary() string {
	l := s.lane()
	for _, news := range s.News {
		if news.Kind == Refilling {
			s.say("refills")
		}
	}
	s.News = nil
	if s.say("%s at %d", l.state, wire.Later(l.at, l.Floor).Batch); l.Hold.Kind != "" {
		s.say("held: %s", l.Hold.Kind)
	}
	return strings.Join(s.said, "; ")
}

func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		s := &scene{Assertions: require.New(t)}
		var got strings.Builder
		for line := range strings.Lines(string(text)) {
			if command, _, _ := strings.Cut(line, "->"); strings.TrimSpace(line) != "" && line[0] != '#' {
				line = fmt.Sprintf("%-34s -> %s\n", strings.TrimSpace(command), s.do(strings.TrimSpace(command)))
			}
			got.WriteString(line)
		}
		if *rewrite {
			require.NoError(t, os.WriteFile(path, []byte(got.String()), 0o600))
		} else {
			require.Equal(t, string(text), got.String(), path)
		}
	}
}

// Whatever Redis has said, no append leaves a gap, and the lane is level soon after the faults end.
func TestAnyFaultsEndLevel(t *testing.T) {
	for seed := range uint64(300) {
		random, s := rand.New(rand.NewPCG(seed, 0)), &scene{Assertions: require.New(t)}
		s.do("start max-len=20")
		for range 80 {
			back := random.IntN(int(s.lane().at.Batch) + 1)
			commands := []string{
				"log events=3", "log", "log moved", "log events=9 oom", "log events=30 skipped", "read", "read", "read oom", "read moved", "wait", "wait", "cleared",
				"check", "check length=20", "check length=15", "check no-marker", fmt.Sprint("check floor=", back), fmt.Sprint("check marker=", back),
				fmt.Sprint("check removed marker=", back),
			}
			s.do(commands[random.IntN(len(commands))])
		}
		for range 100 {
			for _, command := range []string{"wait seconds=60", "check", "cleared", "read"} {
				s.do(command)
			}
		}
		require.Equal(t, fmt.Sprint("level at ", s.cursor.Batch), s.do("check"), "seed %d", seed)
	}
}
