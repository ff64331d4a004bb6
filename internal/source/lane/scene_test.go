package lane

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// A scene is a table with its servers. It drives the table as the relay's loop does, writes down each call, and checks
// the invariants as it goes.
type scene struct {
	*require.Assertions
	servers
	table    *Table
	now      time.Time
	evicting bool

	// idle is the last plan, and read is the read that is under way.
	idle Plan
	read *Read
	// fault, unless nil, is asked before each call whether the call is to fail.
	fault func(Call) error
	// hasEnded means that the term is over.
	hasEnded bool

	// handled has the events that the groups have acknowledged.
	handled    map[int64]bool
	transcript []string
}

var errServer = errors.New("ERR")

func newScene(t require.TestingT) *scene {
	return &scene{
		Assertions: require.New(t),
		servers:    servers{settings: wire.DefaultSettings, keys: map[string]*redisKey{}, prunedThrough: -1},
		now:        time.Unix(1e9, 0),
		handled:    map[int64]bool{},
	}
}

// setUpLane gives the servers a lane that is level, with a group that has yet to read the events after the floor.
func (s *scene) setUpLane(floor, head int64) {
	row := wire.Lane{Stream: streamName, Shards: 1, Floor: at(floor), Head: at(head), Groups: []string{"billing"}}
	s.savedLanes = []wire.Lane{row}
	s.checkpoint = row.Head
	s.lastEvent = head
	k := s.key(streamName)
	k.marker = row.Head.Marker(row.Era())
	k.groups = row.Groups
	for n := floor + 1; n <= head; n++ {
		k.entries = append(k.entries, n)
	}
}

// startTerm starts from what Postgres has, as after a crash.
func (s *scene) startTerm() {
	s.table = NewTable(Config{
		Timings:        wire.DefaultTimings(),
		ShellLine:      func(command string, _ ...string) string { return command },
		Checkpoint:     s.checkpoint,
		EndOfLog:       at(s.lastEvent),
		Lanes:          slices.Clone(s.savedLanes),
		Settings:       wire.SettingsByStream{streamName: s.settings},
		DeclaredGroups: map[string][]string{streamName: {"billing"}},
	})
	s.read = nil
	s.hasEnded = false
	s.step(Memory{Evicting: s.evicting})
}

// step gives the table an input, and carries out its plans until it is idle.
func (s *scene) step(input Input) {
	for !s.hasEnded {
		s.table.Step(s.now, input)
		plan := s.table.Plan(s.now)
		s.noteNews(plan.News)
		if plan.Read != nil {
			s.Nil(s.read, "two reads at once")
			s.read = plan.Read
			s.note("start to read %d-%d", plan.Read.After.Batch+1, plan.Read.Through.Batch)
		}
		switch {
		case plan.Err != nil:
			s.hasEnded = true
			s.note("the term ends")
		case plan.Call != nil:
			input = s.call(plan.Call)
		default:
			s.idle = plan
			s.checkLanes()
			return
		}
	}
}

func (s *scene) call(call Call) Reply {
	s.checkCall(call)
	if s.fault != nil {
		if err := s.fault(call); err != nil {
			s.note("%s: fails", describe(call))
			return refuse(call, err)
		}
	}
	// Every visit reads the layouts, which would only clutter the scripts.
	if callName(call) != "ReadLayouts" {
		s.note("%s", describe(call))
	}
	return s.answer(call)
}

// write commits events, and sends all that the table has yet to see down the main path.
func (s *scene) write(events int64, skipped bool) {
	s.lastEvent += events
	if s.table.cursor.Batch == s.lastEvent {
		return
	}
	page := Page{Chunk: s.chunk(s.table.cursor, at(s.lastEvent))}
	if skipped {
		page.Runs = nil
		page.Skipped = []string{streamName}
	}
	s.step(page)
}

func (s *scene) tick() {
	s.now = s.now.Add(time.Second)
	s.step(Tick{})
}

// catchUpOnce ends the read that is under way, or else gives a CatchUp if one is due. It reports whether it did either.
func (s *scene) catchUpOnce(readErr error) bool {
	switch {
	case s.hasEnded:
		return false
	case s.read != nil:
		done := ReadDone{Chunk: s.chunk(s.read.After, s.read.Through), Err: readErr}
		s.read = nil
		s.step(done)
	case !s.idle.CatchUpAt.IsZero() && !s.idle.CatchUpAt.After(s.now):
		s.step(CatchUp{})
	default:
		return false
	}
	return true
}

// catchUp goes on until the lanes can do no more without time passing.
func (s *scene) catchUp(readErr error) {
	for range 1000 {
		progressed := s.catchUpOnce(readErr)
		if !progressed {
			return
		}
	}
	s.FailNow("the table spins")
}

// acknowledge has the groups handle the entries up to an event, except those that are about to be cleared.
func (s *scene) acknowledge(through int64) {
	for _, k := range s.keys {
		for len(k.groups) > 0 && k.toClear.Empty() && k.acked < len(k.entries) && k.entries[k.acked] <= through {
			s.handled[k.entries[k.acked]] = true
			k.acked++
		}
	}
}

// moveMarker is a Redis that has gone back to a snapshot, or another relay that has got further.
func (s *scene) moveMarker(k *redisKey, to wire.Position) {
	k.marker = to.Marker(wire.Era{Shards: max(eraOf(k.marker).Shards, 1)})
	k.floor = ""
	k.toClear = wire.Stretch{}
	k.dropEntries(func(n int64) bool { return n > to.Batch })
}

// removeEntry is someone else's XDEL, as the next check finds it.
func (s *scene) removeEntry(k *redisKey, removed int64) {
	k.dropEntries(func(n int64) bool { return n == removed })
	k.marker = at(removed - 1).Marker(eraOf(k.marker))
	k.toClear = wire.Stretch{After: wire.EntryID{Millis: uint64(removed - 1)}, Through: wire.WholeStream.Through}
}

// checkCall checks that a crash straight after the call would lose nothing.
func (s *scene) checkCall(call Call) {
	savedLane := func(key string) (wire.Lane, bool) {
		i := slices.IndexFunc(s.savedLanes, func(row wire.Lane) bool { return row.Shards > 0 && row.Key() == key })
		if i < 0 {
			return wire.Lane{}, false
		}
		return s.savedLanes[i], true
	}
	switch call := call.(type) {
	case Append:
		for _, order := range call.Appends {
			l := s.table.byKey[order.Key]
			s.True(l.isChecked(), "an append to a lane that is %s", stateNames[l.state])
			row, isSaved := savedLane(order.Key)
			s.True(isSaved, "an append to a lane that Postgres lacks")
			s.Equal(l.Groups, row.Groups, "an append before the groups are saved")
			s.Greater(eventsIn(order)[0], eventOf(order.From), "an append repeats an event")
		}
	case ResetMarkers:
		for _, reset := range call.Resets {
			row, isSaved := savedLane(reset.Key)
			if reset.To == "" {
				s.False(isSaved, "a saved lane loses its marker")
			} else {
				s.Equal(row.Floor.Marker(row.Era()), reset.To, "a refill starts from a floor that is not saved")
			}
		}
	}
}

// checkLanes checks the invariants of an idle table.
func (s *scene) checkLanes() {
	lagging := 0
	for _, l := range s.table.streams[streamName].lanes {
		isLagging := l.state == unchecked || l.state == clearing || l.state == catchingUp
		if isLagging {
			lagging++
			waitsForSomething := !s.idle.CatchUpAt.IsZero() || s.read != nil || l.stream.draining
			s.True(waitsForSomething, "a lane that is %s waits for nothing", stateNames[l.state])
		}
		s.Equal(isLagging, s.table.lagging[l])
		s.Equal(l.state != level && l.state != publishing, l.Behind)
		s.Equal(l.state != joining && l.state != publishing, l.hasKey())
		if l.hasKey() {
			s.False(l.markerAt.Before(l.Floor), "the marker is below the floor")
			s.False(l.cursor.Before(l.markerAt), "the cursor is before the marker")
			s.False(l.Head.Before(l.markerAt), "the head is before the marker")
			s.Equal(l.markerAt.Marker(l.Era()), l.marker)
		}
		if l.state == level {
			s.Empty(l.Hold.Kind)
			s.False(l.stream.draining)
		}
	}
	s.Len(s.table.lagging, lagging, "a lane that has gone is still listed")
}

func (s *scene) note(format string, args ...any) {
	s.transcript = append(s.transcript, fmt.Sprintf(format, args...))
}

func (s *scene) noteNews(all []News) {
	for _, news := range all {
		if news.Kind == Refilling {
			s.note("(refilling %s)", news.Key)
		}
	}
}

var stateNames = map[state]string{
	joining:    "joining",
	publishing: "publishing",
	unchecked:  "unchecked",
	clearing:   "clearing",
	catchingUp: "catching up",
	level:      "level",
	halted:     "halted",
}

// summary has a line for each lane.
func (s *scene) summary() []string {
	return each(s.table.streams[streamName].lanes, func(l *lane) string {
		line := fmt.Sprintf("= %s is %s at %d", l.key, stateNames[l.state], wire.Later(l.markerAt, l.Floor).Batch)
		if l.Hold.Kind != "" {
			line += ", held: " + string(l.Hold.Kind)
		}
		return line
	})
}

// describe gives the call's name, and those of its arguments that matter to the scripts.
func describe(call Call) string {
	var details []string
	switch call := call.(type) {
	case Save:
		details = append([]string{fmt.Sprint("checkpoint ", call.Checkpoint.Batch)}, each(call.Lanes, describeRow)...)
	case Append:
		details = each(call.Appends, func(order wire.Append) string {
			events := eventsIn(order)
			return fmt.Sprintf("%s %d-%d", order.Key, events[0], events[len(events)-1])
		})
	case CheckAndTrim:
		details = each(call.Checks, func(order wire.Check) string {
			return fmt.Sprintf("%s at %d", order.Key, eventOf(order.Marker))
		})
	case ResetMarkers:
		details = each(call.Resets, func(reset wire.Reset) string {
			if reset.To == "" {
				return reset.Key + " withdrawn"
			}
			return fmt.Sprintf("%s to %d", reset.Key, eventOf(reset.To))
		})
	case Announce:
		details = []string{fmt.Sprint(call.Shards, " shards")}
	case ClaimPublishing:
		details = []string{fmt.Sprint("through ", call.Through.Batch)}
	case Publish:
		details = []string{fmt.Sprint(len(call.Messages[0].Payloads), " messages")}
	case DeleteEntries:
		details = each(call.Entries, func(entry Entry) string { return entry.EventID })
	}
	return strings.TrimSpace(callName(call) + " " + strings.Join(details, "; "))
}

func describeRow(row wire.Lane) string {
	name := row.Key()
	if row.Shards == 0 {
		name = "no key,"
	}
	return fmt.Sprintf("%s floor %d head %d %v", name, row.Floor.Batch, row.Head.Batch, row.Groups)
}
