package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

var billing = group.Name{Stream: "orders", Group: "billing"}

const ownSource = "own"

var errDown = errors.New("connection refused")

// healthyFacts describes the stream "orders", with two shards, and its group "billing", which has nothing to do and
// keeps its ids in this database.
func healthyFacts() *facts {
	f := newFacts(catalog.State{
		Source: ownSource,
		Lanes: []wire.Lane{
			{Stream: "orders", Shard: 0, Shards: 2, Groups: []string{"billing"}},
			{Stream: "orders", Shard: 1, Shards: 2, Groups: []string{"billing"}},
		},
	})
	f.relay = "relay-0"
	f.nodes = []redisrun.Node{{Version: "7.2.4", Policy: "noeviction", MaxMemory: 100 << 20, AppendOnly: true}}
	for range 2 {
		f.surveys["orders"] = append(f.surveys["orders"], window.Survey{
			Length:  5,
			Sources: []window.Source{{ID: ownSource}},
			Groups: []window.Group{{
				Name:      "billing",
				Quality:   window.Exact,
				Consumers: []window.Consumer{{Name: "pod-0", Idle: time.Second}},
			}},
		})
	}
	f.reports[billing] = group.Reports{Members: []group.Report{{Name: "pod-0"}}}
	f.homes[billing] = home{identity: ownSource}
	f.lettersComplete = true
	return f
}

// billingOn returns the group's progress on one shard, for a test to change.
func (f *facts) billingOn(shard int) *window.Group { return &f.surveys["orders"][shard].Groups[0] }

func (f *facts) stopConsumers() {
	f.billingOn(0).Consumers = nil
	f.billingOn(1).Consumers = nil
	delete(f.reports, billing)
}

func (f *facts) loseRedis() {
	f.failures.redis = errDown
	f.nodes = nil
	clear(f.surveys)
	clear(f.reports)
}

func (f *facts) pauseBilling() {
	f.catalog.Controls = catalog.Controls{"orders": {"billing": {Paused: true, Revision: 1}}}
}

// outline gives each finding as "LEVEL CHECK", followed by its stream and group if it has them.
func outline(findings []Finding) []string {
	var lines []string
	for _, f := range findings {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s %s", f.Level, f.Check, f.Stream, f.Group)))
	}
	return lines
}

func TestFindings(t *testing.T) {
	tests := []struct {
		name     string
		change   func(f *facts)
		problems []string
		notes    []string
		// says is a part of the first finding's text or cure.
		says string
	}{{
		name:   "all is well",
		change: func(*facts) {},
	}, {
		name:     "no relay",
		change:   func(f *facts) { f.relay = "" },
		problems: []string{"problem relay"},
		says:     "Start one with `tailpost relay`",
	}, {
		name: "no relay, because Redis is down",
		change: func(f *facts) {
			f.relay = ""
			f.loseRedis()
		},
		problems: []string{"problem redis", "problem relay"},
		says:     "Fix the connection to Redis first",
	}, {
		name:     "a Redis without the relay's markers",
		change:   func(f *facts) { f.surveys["orders"] = make([]window.Survey, 2) },
		problems: []string{"problem redis"},
		says:     "none of the relay's streams",
	}, {
		name: "a consumer's database that fails",
		change: func(f *facts) {
			f.failures.stored = errDown
			f.lettersComplete = false
		},
		problems: []string{"problem dead_letters"},
		says:     "cannot count dead letters: connection refused",
	}, {
		name:     "one shard is held",
		change:   func(f *facts) { f.lanes["orders"][0].Hold = wire.Hold{Kind: wire.HoldNoMemory, Cause: "why. Do so"} },
		problems: []string{"problem held_streams orders"},
		says:     `stream "orders" is held: Redis has too little memory`,
	}, {
		name: "dead letters that hold keys",
		change: func(f *facts) {
			f.stopConsumers()
			f.homes[billing] = home{identity: ownSource, keysWait: true}
			f.letters[billing] = 2
			f.censuses[billing] = group.Census{DeadLetters: 2, HeldKeys: 2, Parked: 7}
		},
		problems: []string{"problem dead_letters orders billing"},
		notes:    []string{"warning parked orders billing"},
		says:     "has 2 dead letter(s), which hold 2 key(s); 7 event(s) wait behind them",
	}, {
		name: "consumers in trouble",
		change: func(f *facts) {
			since := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
			f.reports[billing] = group.Reports{Members: []group.Report{
				{Name: "pod-0", Unavailable: since.Add(time.Hour), Error: "later", ParkingFull: true},
				{Name: "pod-1", Unavailable: since, Type: "mail", MoreTypes: 2, Error: "first\nits stack", Trouble: "no database"},
			}}
		},
		problems: []string{
			"problem outages orders billing", "problem parked orders billing", "problem consumers orders billing",
		},
		says: `since 2030-01-01T00:00:00Z. Its events of type "mail" fail with "first", and those of 2 more`,
	}, {
		name:   "a paused group",
		change: (*facts).pauseBilling,
		notes:  []string{"warning controls orders billing"},
		says:   "tailpost group resume orders billing",
	}, {
		name: "a pause that another source has lifted",
		change: func(f *facts) {
			f.pauseBilling()
			f.controls = map[group.Name]wire.Control{billing: {Revision: 2}}
		},
	}, {
		name: "a pause that a running consumer ignores",
		change: func(f *facts) {
			f.pauseBilling()
			f.billingOn(0).Consumers = []window.Consumer{
				{Name: "crashed", Idle: time.Minute},
				{Name: "old", Idle: time.Minute},
			}
			f.billingOn(1).Consumers = []window.Consumer{{Name: "old", Idle: time.Second}}
		},
		problems: []string{"problem controls orders billing"},
		notes:    []string{"warning controls orders billing"},
		says:     `consumer "old" sends no reports`,
	}, {
		name:   "no consumer and no work",
		change: (*facts).stopConsumers,
	}, {
		name: "no consumer for a minute",
		change: func(f *facts) {
			f.stopConsumers()
			f.billingOn(0).Unread = 3
			f.billingOn(0).Wait = time.Minute
		},
		notes: []string{"warning abandoned_groups orders billing"},
		says:  "3 entries waiting for 1m0s",
	}, {
		name: "no consumer for hours",
		change: func(f *facts) {
			f.stopConsumers()
			f.billingOn(0).Pending = 1
			f.billingOn(0).Wait = 2 * time.Hour
		},
		notes: []string{"problem abandoned_groups orders billing"},
	}, {
		name: "a stream that no group reads",
		change: func(f *facts) {
			for shard := range 2 {
				f.catalog.Lanes[shard].Groups = nil
				f.surveys["orders"][shard].Groups = nil
			}
		},
		notes: []string{"warning unread_streams orders"},
	}, {
		name:   "a group that waits on a misspelt stream",
		change: func(f *facts) { f.unwritten = []group.Name{billing, {Stream: "odrers", Group: "billing"}} },
		notes:  []string{"warning unwritten_streams odrers billing"},
	}, {
		name:   "a second source",
		change: func(f *facts) { f.surveys["orders"][1].Sources = []window.Source{{ID: "other"}} },
		notes:  []string{"warning sources orders"},
		says:   "tailpost source retire other",
	}, {
		name:   "a restored database",
		change: func(f *facts) { f.restored = true },
		notes:  []string{"warning unsequenced"},
	}, {
		name:   "a group of which no database is known",
		change: func(f *facts) { clear(f.homes) },
		notes:  []string{"warning dead_letters orders billing"},
		says:   "it is unknown whether",
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			f := healthyFacts()
			test.change(f)
			s := summarize(f)
			require.Equal(t, test.problems, outline(s.Problems))
			require.Equal(t, test.notes, outline(s.Notes))
			if test.says != "" {
				require.Contains(t, fmt.Sprint(s.Problems, s.Notes), test.says)
			}
		})
	}
}

func TestWhatCouldNotBeReadIsUnknown(t *testing.T) {
	ofSurveys := Figures{Lag, LagSeconds, PendingSize, Consumers}
	ofParking := Figures{ParkedSize, Due, HeldKeys, HeldEvents}
	tests := []struct {
		name   string
		change func(f *facts)
		stream Figures
		group  Figures
	}{{
		name:   "all is well",
		change: func(*facts) {},
	}, {
		name:   "Redis is down",
		change: (*facts).loseRedis,
		stream: Figures{Length, StateName},
		group:  ofSurveys,
	}, {
		name: "Redis is down, and the stream is held",
		change: func(f *facts) {
			f.loseRedis()
			f.lanes["orders"][1].Hold.Kind = wire.HoldRefused
		},
		stream: Figures{Length},
		group:  ofSurveys,
	}, {
		name: "one of its shards does not answer",
		change: func(f *facts) {
			f.failures.redis = errDown
			f.surveys["orders"][1] = window.Survey{Err: errDown}
		},
		stream: Figures{Length, StateName},
		group:  ofSurveys,
	}, {
		name:   "only another stream's key does not answer",
		change: func(f *facts) { f.failures.redis = errDown },
	}, {
		name:   "it is another Redis",
		change: func(f *facts) { f.surveys["orders"] = make([]window.Survey, 2) },
		stream: Figures{Backlog, Length, StateName},
		group:  ofSurveys,
	}, {
		name:   "the database was restored",
		change: func(f *facts) { f.restored = true },
		stream: Figures{Backlog},
	}, {
		name: "the backlog could not be counted by shard",
		change: func(f *facts) {
			f.backlogs = []batchlog.Backlog{{Stream: "orders", Events: 9}}
			f.backlogUncounted["orders"] = true
		},
		stream: Figures{Backlog},
	}, {
		name:   "another stream's delayed events have used up the scan",
		change: func(f *facts) { f.delayed = []batchlog.Backlog{{Stream: "reminders", Events: 2_000_000}} },
		stream: Figures{DelayedSize},
	}, {
		name:   "neither Redis nor the log could count the lag",
		change: func(f *facts) { f.lags[billing] = loggedLag{} },
		group:  Figures{Lag},
	}, {
		name:   "the group's database is out of reach, and it has not reported",
		change: func(f *facts) { clear(f.homes) },
		group:  slices.Concat(ofParking, Figures{DeadLetters}),
	}, {
		name:   "the dead letters could not be counted",
		change: func(f *facts) { f.lettersComplete = false },
		group:  Figures{DeadLetters},
	}, {
		name: "the parked events could not be counted",
		change: func(f *facts) {
			f.stopConsumers()
			f.homes[billing] = home{identity: ownSource, keysWait: true}
		},
		group: ofParking,
	}, {
		name: "they could not be counted, and a running consumer has yet to report its count",
		change: func(f *facts) {
			f.reports[billing] = group.Reports{Members: []group.Report{{Name: "pod-0"}}}
			f.homes[billing] = home{identity: ownSource, keysWait: true}
		},
		group: ofParking,
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			f := healthyFacts()
			test.change(f)
			orders := summarize(f).Stream("orders")
			require.ElementsMatch(t, test.stream, orders.Unknown)
			require.ElementsMatch(t, test.group, orders.Group("billing").Unknown)
		})
	}
}

func TestDeadLettersAreCountedWhereTheGroupKeepsThem(t *testing.T) {
	const counted, reported = 2, 5
	tests := []struct {
		name string
		// reportedFrom is the database that the group's report names.
		reportedFrom string
		want         int64
	}{
		{name: "in this database", reportedFrom: ownSource, want: counted},
		{name: "in Redis", reportedFrom: "", want: counted},
		{name: "in a database to which it has moved", reportedFrom: "elsewhere", want: reported},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			f := healthyFacts()
			f.letters[billing] = counted
			f.reports[billing] = group.Reports{Census: &group.Census{Database: test.reportedFrom, DeadLetters: reported}}
			require.Equal(t, test.want, summarize(f).Stream("orders").Group("billing").DeadLetters)
		})
	}
}

func TestFiguresAddUpOverShards(t *testing.T) {
	f := healthyFacts()
	f.billingOn(0).Unread = 3
	f.billingOn(0).Wait = time.Minute
	f.billingOn(1).Unread = 100
	f.billingOn(1).Quality = window.Floor
	f.lags[billing] = loggedLag{known: true, events: 4000, replaces: 100}
	f.backlogs = []batchlog.Backlog{
		{Stream: "orders", Events: 1, Age: time.Hour, Complete: true},
		{Stream: "orders", Events: 20, Age: time.Second, Complete: true},
	}

	orders := summarize(f).Stream("orders")
	require.EqualValues(t, 10, orders.Length)
	require.EqualValues(t, 21, orders.Backlog)
	require.EqualValues(t, 3600, orders.BacklogSeconds)
	require.True(t, orders.BacklogExact)
	g := orders.Group("billing")
	require.EqualValues(t, 4003, g.Lag)
	require.False(t, g.LagExact)
	require.EqualValues(t, 60, g.LagSeconds)
	require.Equal(t, 1, g.Consumers)
}

func TestAStoredHoldIsShownWholeUnlessItWaitsForGroups(t *testing.T) {
	const cause = `the key "a. b" is taken. Do this. Then do that`
	for _, kind := range slices.Concat(wire.HoldKinds, []wire.HoldKind{"of_a_later_release"}) {
		for _, blocker := range []Blocker{{}, {EntryID: "1-0", EventID: "culprit"}} {
			f := healthyFacts()
			f.lanes["orders"][0].Hold = wire.Hold{Kind: kind, Cause: cause}
			f.blockers["orders"] = blocker
			held := summarize(f).Problems[0]
			if kind == wire.HoldFull || kind == wire.HoldResharding {
				require.Equal(t, blocker.EventID != "", strings.Contains(held.Cure, "`tailpost trace culprit`"))
			} else {
				require.Equal(t, cause, held.Cure)
			}
			require.Equal(t, !slices.Contains(wire.HoldKinds, kind), strings.Contains(held.Text, "gives the reason"), kind)
		}
	}
}

func TestAFindingBelongsToItsStreamWhateverItQuotes(t *testing.T) {
	f := healthyFacts()
	f.catalog.Declared = map[string][]string{"audit": nil}
	f.lanes["orders"][0].Hold = wire.Hold{Kind: wire.HoldBadKey, Cause: `the Redis key belongs to the stream "audit"`}
	f.failures.stored = errors.New(`stream "audit": timeout`)
	s := summarize(f)
	require.Equal(t, []string{"problem held_streams orders"}, outline(s.FindingsOf("orders")))
	require.Empty(t, s.FindingsOf("audit"))

	encoded, err := json.Marshal(Finding{Stream: "orders", Group: "billing"})
	require.NoError(t, err)
	require.JSONEq(t, `{"check": "", "level": "", "text": "", "cure": ""}`, string(encoded))
}

func TestTheJSONHasNoNull(t *testing.T) {
	withoutRedis := healthyFacts()
	withoutRedis.loseRedis()
	for _, f := range []*facts{newFacts(catalog.State{}), healthyFacts(), withoutRedis} {
		encoded, err := json.Marshal(summarize(f))
		require.NoError(t, err)
		require.NotContains(t, string(encoded), "null")
	}
}
