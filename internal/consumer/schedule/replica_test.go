package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailpost/tailpost/internal/wire"
)

// TestReplicaScripts runs the scripts in testdata/replica. After a deliberate change, -rewrite updates their answers.
//
// An event is written as its key, a letter, and its number: a1. The kinds of operation are check, report, heartbeat,
// leave, compare, claim, release, round, examine, load and checkpoint. The commands are:
//
//	start [streams=(NAME,…)] [shards=N] [unordered] [database] [calls] [underived] [show=(KIND,…)] [hold=(KIND,…)]
//	show KIND…                 print these operations, and no others that are not held; "watch" is a kind too
//	hold KIND…                 keep these operations in flight until they are answered, and no others
//	answer KIND [fail|lost]    answer the oldest operation of that kind
//	write SHARD EVENT…         add entries
//	end EVENT done|outage      end the event's job
//	after DURATION
//	roster shards=N members=N rank=N
//	control redis|store revision=N [paused]
//	verdict [REASON]           what comparisons find: that the group is stopped, or that it is not
//	gap [REASON]               what steps find
//	abandoned N
//	stop
func TestReplicaScripts(t *testing.T) {
	datadriven.Walk(t, "testdata/replica", func(t *testing.T, path string) {
		var rig *replicaRig
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			if d.Cmd == "start" {
				rig = startReplicaScript(t, d)
			} else {
				rig.output.Reset()
				runReplicaCommand(t, rig, d)
			}
			rig.settle()
			return cmp.Or(rig.output.String(), "nothing")
		})
	})
}

func startReplicaScript(t *testing.T, d *datadriven.TestData) *replicaRig {
	streams := []string{"orders"}
	shards := 1
	var shown, held []string
	d.MaybeScanArgs(t, "shards", &shards)
	for _, arg := range d.CmdArgs {
		switch arg.Key {
		case "streams":
			streams = arg.Vals
		case "show":
			shown = arg.Vals
		case "hold":
			held = arg.Vals
		}
	}
	rig := newReplicaRig(t, streams, shards, rigConsumer{
		unordered:    d.HasArg("unordered"),
		hasDatabase:  d.HasArg("database"),
		callsOutside: d.HasArg("calls"),
	})
	rig.database.writesUnderived = d.HasArg("underived")
	rig.shown = rigKindSet(shown)
	rig.held = rigKindSet(held)
	return rig
}

func rigKindSet(kinds []string) map[string]bool {
	set := map[string]bool{}
	for _, kind := range kinds {
		set[kind] = true
	}
	return set
}

func runReplicaCommand(t *testing.T, rig *replicaRig, d *datadriven.TestData) {
	var words []string
	for _, arg := range d.CmdArgs {
		words = append(words, arg.Key)
	}
	switch d.Cmd {
	case "show":
		rig.shown = rigKindSet(words)
	case "hold":
		rig.held = rigKindSet(words)
	case "answer":
		place := rig.findWaiting(words[0])
		require.GreaterOrEqual(t, place, 0, "%s: no %s is in flight", d.Pos, words[0])
		fault := rigFault{lost: d.HasArg("lost")}
		if d.HasArg("fail") {
			fault.err = errRigDown
		}
		rig.answer(place, fault)
	case "write":
		for _, name := range words[1:] {
			number, err := strconv.ParseUint(name[1:], 10, 64)
			require.NoError(t, err)
			rig.write(words[0], wire.EntryID{Seq: number}, name)
		}
	case "end":
		place := slices.IndexFunc(rig.jobs, func(j Job) bool { return rig.names[j.Events[0].Entry] == words[0] })
		require.GreaterOrEqual(t, place, 0, "%s: %s is in no job", d.Pos, words[0])
		kinds := map[string]Kind{"done": Done, "outage": Outage}
		require.Contains(t, kinds, words[1])
		rig.endJob(place, kinds[words[1]])
	case "after":
		duration, err := time.ParseDuration(words[0])
		require.NoError(t, err)
		rig.pass(duration)
	case "roster":
		d.MaybeScanArgs(t, "shards", &rig.roster.Shards)
		d.MaybeScanArgs(t, "members", &rig.roster.Members)
		d.MaybeScanArgs(t, "rank", &rig.roster.Rank)
	case "control":
		control := wire.Control{Paused: d.HasArg("paused")}
		d.ScanArgs(t, "revision", &control.Revision)
		if d.HasArg("store") {
			rig.storeControl = control
		} else {
			rig.redisControl = control
		}
	case "verdict":
		rig.database.stop = strings.Join(words, " ")
	case "gap":
		rig.database.gap = strings.Join(words, " ")
	case "abandoned":
		count, err := strconv.Atoi(words[0])
		require.NoError(t, err)
		rig.replica.Step(rig.now, AbandonedCounted{Handlers: count})
	case "stop":
		rig.replica.Step(rig.now, StopRequested{})
	default:
		d.Fatalf(t, "unknown command %q", d.Cmd)
	}
}

// The rig checks each plan on the way. Afterwards, with healthy servers, every entry must get acknowledged, and a stop
// must finish.
func TestReplicaLosesNothingWhateverTheOrderOfAnswers(t *testing.T) {
	useFixedSeed(t)
	rapid.Check(t, func(t *rapid.T) {
		streams := []string{"orders", "refunds"}[:rapid.IntRange(1, 2).Draw(t, "streams")]
		shards := rapid.IntRange(1, 6).Draw(t, "shards")
		rig := newReplicaRig(t, streams, shards, rigConsumer{
			unordered:    rapid.Bool().Draw(t, "unordered"),
			hasDatabase:  rapid.Bool().Draw(t, "database"),
			callsOutside: rapid.Bool().Draw(t, "calls"),
		})
		rig.settle()
		for range rapid.IntRange(20, 150).Draw(t, "moves") {
			makeRandomRigMove(t, rig)
			rig.settle()
		}

		rig.held = nil
		rig.roster = StreamRoster{Shards: shards, Members: 1}
		rig.replica.Step(rig.now, AbandonedCounted{Handlers: 0})
		// A replica that stands aside comes back only after its next check, and that may be a whole rest away.
		end := rig.now.Add(longestCheckPeriod + 30*time.Second)
		for rig.now.Before(end) {
			rig.settle()
			for len(rig.jobs) > 0 {
				rig.endJob(0, Done)
				rig.settle()
			}
			rig.pass(time.Second)
		}
		for _, stream := range streams {
			for _, key := range wire.ShardKeys(stream, shards) {
				require.Empty(t, rig.unread[key], "unread in %s", key)
				require.Empty(t, rig.pending[key], "pending in %s", key)
			}
		}
		require.Empty(t, rig.trouble)

		rig.replica.Step(rig.now, StopRequested{})
		rig.settle()
		require.True(t, rig.finished)
	})
}

func makeRandomRigMove(t *rapid.T, rig *replicaRig) {
	moves := []string{"write", "write", "end", "end", "answer", "answer", "answer", "hold", "wait", "roster", "abandon"}
	switch rapid.SampledFrom(moves).Draw(t, "move") {
	case "write":
		stream := rapid.SampledFrom(rig.streams).Draw(t, "stream")
		shard := rapid.IntRange(0, rig.roster.Shards-1).Draw(t, "shard")
		number := uint64(len(rig.names) + 1)
		name := fmt.Sprintf("%c%d", 'a'+shard, number) // a key has one shard
		rig.write(wire.ShardKey(stream, shard, rig.roster.Shards), wire.EntryID{Seq: number}, name)
	case "end":
		if len(rig.jobs) > 0 {
			place := rapid.IntRange(0, len(rig.jobs)-1).Draw(t, "job")
			rig.endJob(place, rapid.SampledFrom([]Kind{Done, Done, NotRun, Outage}).Draw(t, "outcome"))
		}
	case "answer":
		if len(rig.waiting) > 0 {
			place := rapid.IntRange(0, len(rig.waiting)-1).Draw(t, "operation")
			faults := []rigFault{{}, {}, {err: errRigDown}, {lost: true}}
			rig.answer(place, rapid.SampledFrom(faults).Draw(t, "fault"))
		}
	case "hold":
		kinds := []string{
			"round", "examine", "release", "claim", "heartbeat", "leave", "check", "report", "load", "compare", "checkpoint",
		}
		kind := rapid.SampledFrom(kinds).Draw(t, "kind")
		rig.held[kind] = !rig.held[kind]
	case "wait":
		waits := []time.Duration{20 * time.Millisecond, 200 * time.Millisecond, time.Second, 6 * time.Second}
		rig.pass(rapid.SampledFrom(waits).Draw(t, "wait"))
	case "roster":
		rig.roster.Members = rapid.IntRange(1, 3).Draw(t, "members")
		rig.roster.Rank = rapid.IntRange(0, rig.roster.Members-1).Draw(t, "rank")
	case "abandon":
		count := rapid.SampledFrom([]int{0, 0, rig.replica.policy.MaxAbandoned}).Draw(t, "abandoned")
		rig.replica.Step(rig.now, AbandonedCounted{Handlers: count})
	}
}

func TestQuotasAreEvenAndANewcomerOnlyTakes(t *testing.T) {
	for shards := 1; shards <= 32; shards++ {
		for members := 1; members <= 40; members++ {
			total := 0
			for rank := range members {
				quota := shardQuota(shards, members, rank)
				total += quota
				require.Less(t, shardQuota(shards, members, 0)-quota, 2)
				require.LessOrEqual(t, shardQuota(shards, members+1, rank), quota, "no shard moves between old members")
			}
			require.Equal(t, shards, total)
		}
	}
}

func TestRoundsWidenWhileShardsHaveLittleAndNarrowForLargeEntries(t *testing.T) {
	rounds := replicaRounds{width: usualRoundWidth}
	widthAfter := func(asked, received, largestEntry int) int {
		page := ShardPage{Entries: make([]wire.EntryID, received), LargestEntry: largestEntry}
		rounds.adjustWidth([]ShardStep{{Read: asked}}, []ShardPage{page})
		return rounds.width
	}
	require.Equal(t, 8, widthAfter(10, 5, 100))
	require.Equal(t, 8, widthAfter(0, 0, 0), "a round that reads nothing shows nothing")
	require.Equal(t, 16, widthAfter(10, 0, 0))
	require.Equal(t, 32, widthAfter(10, 0, 0))
	require.Equal(t, 32, widthAfter(10, 0, 0))
	require.Equal(t, 4, widthAfter(10, 6, 100))
	require.Equal(t, 2, widthAfter(10, 1, 1<<20))
	require.Equal(t, 1, widthAfter(10, 1, 8<<20))
}
