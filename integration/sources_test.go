package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// twoSources are databases that both feed the stream orders, and know it.
type twoSources struct {
	first, second           *env
	firstRelay, secondRelay embedded
}

// withSecondSource has each source write the given number of events.
func (e *env) withSecondSource(fromFirst, fromSecond int) twoSources {
	s := twoSources{first: e, second: e.withNewDatabase()}
	s.firstRelay = s.first.startRelay()
	s.secondRelay = s.second.startRelay()
	s.first.emit("orders", fromFirst)
	s.second.emit("orders", fromSecond)
	s.first.untilRecorded(s.second, "")
	s.second.untilRecorded(s.first, "")
	e.untilLength("orders", fromFirst+fromSecond)
	return s
}

// wantNothingDone requires the command to do nothing, and to say each of the texts.
func (e *env) wantNothingDone(command []string, texts ...string) {
	e.Helper()
	o := e.try(command...)
	e.Equal(2, o.code, o.out+o.errors)
	for _, text := range append(texts, "nothing was done") {
		e.Contains(o.errors, text)
	}
}

func TestStreamDropNeedsEverySource(t *testing.T) {
	e := newEnv(t)
	s := e.withSecondSource(10, 20)
	s.second.emit("invoices", 1)
	stop := e.consume(consumerkit.Config{}, apply)
	e.untilEffects(30)
	stop()

	drop := []string{"stream", "drop", "*", "--yes"}
	e.wantNothingDone(drop, "source "+s.second.sourceID(), "--source-database-url")
	e.Equal(30, e.count(inboxRows))
	e.Equal(10, e.count("tailpost.outbox"))
	e.Equal(30, e.length("orders"))

	drop = append(drop, "--source-database-url", s.second.dbURL)
	e.EqualValues(30, ask[action.Drop](e, append(drop, "--dry-run")...).Events)
	e.EqualValues(30, ask[action.Drop](e, drop...).Events)
	for _, source := range []*env{s.first, s.second} {
		for _, table := range []string{"tailpost.outbox", laneRows, placeRows} {
			e.Zero(source.count(table+" WHERE stream = 'orders'"), table)
		}
	}
	s.second.wantStream("invoices")
	s.second.write(outbox.Event{ID: "reborn", Stream: "orders"})
	e.wantEntries("orders", "reborn")
}

func TestStreamDropRefusesEventsWrittenWhileItAsked(t *testing.T) {
	e := newEnv(t)
	e.emit("orders", 3)
	question, agree := e.tryAtTerminal("stream", "drop", "ord*")
	e.Contains(question, "3 event(s)")
	e.emit("orders", 5)
	e.Contains(agree().errors, "nothing was done")
	e.Equal(8, e.count("tailpost.outbox"))

	_, agree = e.tryAtTerminal("stream", "drop", "ord*")
	e.emit("ordinals", 1)
	e.Zero(agree().code)
	e.Equal([]string{"ordinals"}, column[string](e, `SELECT stream FROM tailpost.outbox`))
}

func TestEraseNamesAnotherSourceEvenAfterRedisHasForgottenIt(t *testing.T) {
	e := newEnv(t)
	s := e.withSecondSource(1, 1)
	s.first.write(outbox.Event{ID: "ada 1", Stream: "orders", Key: "ada"})
	s.second.write(outbox.Event{ID: "ada 2", Stream: "orders", Key: "ada"}, outbox.Event{ID: "other ada", Stream: "parts", Key: "ada"})
	e.untilLength("orders", 4)
	s.secondRelay.stop()
	e.do("flushall")

	partial := e.try("erase", "--key", "ada", "--yes")
	e.Equal(1, partial.code, partial.errors)
	e.Regexp("source "+s.second.sourceID()+` .* not reached: give its URL with --source-database-url`, partial.out)

	e.tailpost("erase", "--key", "ada", "--yes", "--source-database-url", s.second.dbURL)
	s.second.startRelay()
	s.second.write(outbox.Event{ID: "last", Stream: "orders"})
	e.until("the refill has ended", func() bool { return slices.Contains(eventIDs(e.entries("orders")), "last") })
	e.NotContains(fmt.Sprint(e.entries("orders")), "ada")
	e.wantEntries("parts", "other ada")
}

func TestReplayForANewGroupComesFromEverySource(t *testing.T) {
	e := newEnv(t)
	s := e.withSecondSource(10, 20)
	replay := []string{"replay", "orders", "--group", "projection", "--yes"}
	e.wantNothingDone(replay, "source "+s.second.sourceID(), "--source-database-url")
	s.second.wantNothingDone(replay, "source "+e.sourceID())

	replay = append(replay, "--source-database-url", s.second.dbURL)
	e.EqualValues(30, ask[action.Replay](e, replay...).Events)
	got := e.drain("orders", "projection", 30)
	sent := e.sent.ids("orders")
	for _, ofOneSource := range [][]string{sent[:10], sent[10:]} {
		theirs := slices.DeleteFunc(slices.Clone(got), func(id string) bool { return !slices.Contains(ofOneSource, id) })
		e.Equal(ofOneSource, theirs)
	}
}

func TestReplayIncludesWhatAQuietSourceWritesWhileItAsks(t *testing.T) {
	e := newEnv(t)
	s := e.withSecondSource(1, 1)
	since := value[time.Time](e, `SELECT now()`).Format(time.RFC3339Nano)
	e.write(outbox.Event{ID: "counted", Stream: "orders"})
	e.untilLength("orders", 3)

	_, agree := e.askAtTerminal("replay", "orders", "--since", since, "--group", "projection", "--source-database-url", s.second.dbURL)
	s.second.write(outbox.Event{ID: "meanwhile", Stream: "orders"})
	e.untilLength("orders", 4)
	agree()
	e.ElementsMatch([]string{"counted", "meanwhile"}, e.drain("orders", "projection", 2))
}

func TestEverySourceTellsTheTruthAboutAPause(t *testing.T) {
	e := newEnv(t)
	s := e.withSecondSource(1, 1)
	e.tailpost("group", "create", "orders", "billing", "--from", "2020-01-01T00:00:00Z", "--yes")
	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(2)
	wantPaused := func(want bool) {
		for _, source := range []*env{s.first, s.second} {
			g := ask[status.Status](source, "status").Stream("orders").Group("billing")
			e.Equal(want, g.Paused)
			e.Equal(2020, g.Start.Year())
		}
	}

	s.first.tailpost("group", "pause", "orders", "billing")
	wantPaused(true)
	s.firstRelay.stop()
	s.second.tailpost("group", "resume", "orders", "billing")
	wantPaused(false)
	s.second.emit("orders", 1)
	e.untilEffects(3)

	// The first source takes the order over, and then restores it by itself.
	s.first.startRelay()
	s.first.untilRows(resumedGroups, 1)
	s.second.tailpost("group", "pause", "orders", "billing")
	s.first.untilRows(pausedGroups, 1)
	s.secondRelay.stop()
	e.do("flushall")
	e.until("Redis has the pause again", func() bool {
		return wire.ParseControl(e.redis.Get(e.ctx, wire.ControlKey("orders", "billing")).Val()).Paused
	})
}

func TestGroupDropNeedsEverySource(t *testing.T) {
	e := newEnv(t)
	s := e.withSecondSource(1, 1)
	e.tailpost("group", "create", "orders", "billing")
	s.second.untilRows(lanesOfBillingAlone, 1)
	s.secondRelay.stop()

	drop := []string{"group", "drop", "orders", "billing", "--yes"}
	e.wantNothingDone(drop, "source "+s.second.sourceID(), "--source-database-url")
	e.tailpost(append(drop, "--source-database-url", s.second.dbURL)...)
	e.do("flushall")
	s.second.startRelay()
	e.untilLength("orders", 2)
	_, exists := e.group("orders", "billing")
	e.False(exists)
}

func TestRetiredSourceIsAskedForNoMore(t *testing.T) {
	e := newEnv(t)
	s := e.withSecondSource(1, 1)
	billing := e.withNewDatabase()
	stop := billing.consume(consumerkit.Config{Remember: time.Second}, apply)
	billing.untilRows(horizonRows, 2)
	e.untilRecorded(billing, "billing")
	stop()
	s.secondRelay.stop()
	gone := s.second.sourceID()

	e.wantNothingDone([]string{"replay", "orders", "--yes"}, "tailpost source retire "+gone)
	e.Contains(e.tailpost("source", "retire", "mistyped"), "Nothing here knows")
	partial := e.try("source", "retire", gone, "--yes")
	e.Equal(1, partial.code)
	e.Contains(partial.errors, "database "+billing.sourceID())

	e.tailpost("source", "retire", gone, "--yes", "--consumer-database-url", billing.dbURL)
	e.Equal([]string{e.sourceID()}, billing.sourcesWithAHorizon())
	e.untilSwept()
	e.tailpost("replay", "orders", "--yes")
}

func TestDatabaseThatIsNoSourceIsNotTakenForOne(t *testing.T) {
	e := newEnv(t)
	staging := e.withNewDatabase()
	staging.tailpost("source", "namespace", "staging")
	staging.emit("orders", 1)
	e.emit("orders", 1)
	drop := []string{"stream", "drop", "orders", "--yes", "--source-database-url"}

	e.Contains(e.try(append(drop, staging.dbURL)...).errors, `has the namespace "staging"`)
	e.wantNothingDone(append(drop, "postgres://"+e.freeAddress()+"/absent"), `database "absent"`)
	e.Equal([]int{1, 1}, []int{e.count("tailpost.outbox"), staging.count("tailpost.outbox")})
}
