package schedule

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// A replicaRig plays the caller of a Replica, and the servers behind it. It answers each operation at once and in no
// time, unless that kind of operation is held. Jobs and watches always wait for the test. It checks the orderings
// that guard against loss as the plans come.
type replicaRig struct {
	t       require.TestingT
	replica *Replica
	streams []string
	began   time.Time
	now     time.Time
	wake    time.Time

	// held and shown are sets of kinds of operation, such as "heartbeat".
	held, shown map[string]bool
	waiting     []rigOperation
	// examined has the streams whose examinations are among those operations.
	examined []int
	jobs     []Job
	watches  []ShardWatch
	trouble  string
	finished bool
	output   strings.Builder

	// These are the servers.
	roster                     StreamRoster
	redisControl, storeControl wire.Control
	unread, pending            map[string][]wire.EntryID // by shard key
	leases                     map[Ownership]*rigLease
	// names has each event's, such as "a1", whose letter is its key. done has those that a job has finished.
	names    map[wire.EntryID]string
	done     map[wire.EntryID]bool
	database rigDatabase
}

type rigLease struct {
	key string
	// page is what its last step read.
	page []wire.EntryID
	// lost means that the replica has been told so.
	lost bool
	// saved is the number of its last checkpoint in the database, and stored that of its last in Redis.
	saved, stored int64
}

// A rigOperation has been planned, and not yet answered.
type rigOperation struct {
	kind   string
	answer func(fault rigFault) ReplicaInput
}

// A rigFault is how an operation goes wrong. The zero value is success.
type rigFault struct {
	err  error
	lost bool
}

var errRigDown = errors.New("down")

// A rigConsumer says what kind of consumer the replica is.
type rigConsumer struct{ unordered, hasDatabase, callsOutside bool }

func newReplicaRig(t require.TestingT, streams []string, shards int, consumer rigConsumer) *replicaRig {
	policy := ReplicaPolicy{
		Policy: Policy{
			Timings:     wire.DefaultTimings(),
			Streams:     len(streams),
			Workers:     2,
			Batch:       1,
			MaxAttempts: 3,
			Backoff:     func(int) time.Duration { return time.Second },
			CanPark:     true,
			Competing:   consumer.unordered,
			Events:      1000,
			Bytes:       1000,
		},
		StreamNames:     streams,
		HasDatabase:     consumer.hasDatabase,
		CallsOutside:    consumer.callsOutside,
		ShutdownTimeout: 3 * time.Second,
		AcksPerStep:     3,
		ShardsPerWatch:  1,
		ServerRetry:     func(int) time.Duration { return 500 * time.Millisecond },
	}
	if consumer.unordered {
		policy.ClaimAfter = time.Minute
	}
	began := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	return &replicaRig{
		t:        t,
		replica:  NewReplica(policy),
		streams:  streams,
		began:    began,
		now:      began,
		held:     map[string]bool{},
		shown:    map[string]bool{},
		trouble:  troubleStarting,
		roster:   StreamRoster{Shards: shards, Members: 1},
		unread:   map[string][]wire.EntryID{},
		pending:  map[string][]wire.EntryID{},
		leases:   map[Ownership]*rigLease{},
		names:    map[wire.EntryID]string{},
		done:     map[wire.EntryID]bool{},
		database: rigDatabase{durable: map[wire.EntryID]bool{}},
	}
}

func (g *replicaRig) say(format string, args ...any) {
	fmt.Fprintf(&g.output, "%v: %s\n", g.now.Sub(g.began), fmt.Sprintf(format, args...))
}

// settle plans and answers until only held operations are left.
func (g *replicaRig) settle() {
	for range 1000 {
		g.takePlan(g.replica.Plan(g.now))
		next := slices.IndexFunc(g.waiting, func(op rigOperation) bool { return !g.held[op.kind] })
		if next < 0 {
			return
		}
		g.answer(next, rigFault{})
	}
	require.Fail(g.t, "the replica never comes to rest")
}

func (g *replicaRig) answer(place int, fault rigFault) {
	op := g.waiting[place]
	g.waiting = slices.Delete(g.waiting, place, place+1)
	g.replica.Step(g.now, op.answer(fault))
}

func (g *replicaRig) findWaiting(kind string) int {
	return slices.IndexFunc(g.waiting, func(op rigOperation) bool { return op.kind == kind })
}

// pass lets time go by. It plans only when the last plan asked for it, so a timer that Wake omits shows as lateness.
func (g *replicaRig) pass(d time.Duration) {
	end := g.now.Add(d)
	for !g.wake.After(end) {
		g.now = g.wake
		g.settle()
	}
	g.now = end
}

// write adds an entry to a shard, and ends the watches on that shard.
func (g *replicaRig) write(key string, id wire.EntryID, name string) {
	g.names[id] = name
	g.unread[key] = append(g.unread[key], id)
	var remaining []ShardWatch
	for _, watch := range g.watches {
		if slices.ContainsFunc(watch.Shards, func(shard WatchedShard) bool { return shard.Key == key }) {
			g.replica.Step(g.now, WatchEnded{Watch: watch, HasNews: map[string]bool{key: true}})
		} else {
			remaining = append(remaining, watch)
		}
	}
	g.watches = remaining
}

func (g *replicaRig) endJob(place int, kind Kind) {
	ended := g.jobs[place]
	g.jobs = slices.Delete(g.jobs, place, place+1)
	returned := JobReturned{Job: ended.ID, Underived: g.database.writesUnderived}
	for _, event := range ended.Events {
		returned.Outcomes = append(returned.Outcomes, Outcome{Kind: kind, Error: errRigDown.Error()})
		if kind.Finishes() {
			g.done[event.Entry] = true
		}
	}
	g.replica.Step(g.now, returned)
}

func (g *replicaRig) begin(kind, detail string, answer func(rigFault) ReplicaInput) {
	if g.shown[kind] || g.held[kind] {
		g.say("%s", strings.TrimSpace(kind+" "+detail))
	}
	g.waiting = append(g.waiting, rigOperation{kind: kind, answer: answer})
}

func (g *replicaRig) takePlan(plan ReplicaPlan) {
	require.True(g.t, plan.Wake.After(g.now), "a plan must not ask to be woken at once")
	g.wake = plan.Wake
	for _, notice := range plan.Notices {
		g.say("log: %s", describeRigNotice(notice))
	}
	if plan.Trouble != g.trouble && plan.Trouble == "" {
		g.say("ready")
	} else if plan.Trouble != g.trouble {
		g.say("not ready: %s", plan.Trouble)
	}
	g.trouble = plan.Trouble

	for _, check := range plan.Checks {
		g.beginCheck(check)
	}
	if plan.Report != nil {
		g.begin("report", plan.Report.Trouble, func(fault rigFault) ReplicaInput { return ReportEnded{Err: fault.err} })
	}
	g.beginMembership(plan)
	for _, comparison := range plan.Comparisons {
		g.beginComparison(comparison)
	}
	if plan.Checkpoint != nil {
		g.beginCheckpoint(*plan.Checkpoint)
	}
	for _, claim := range plan.Claims {
		g.beginClaim(claim)
	}
	for _, ownership := range plan.Interrupts {
		g.say("interrupt the handlers of %s", g.leases[ownership].key)
	}
	for _, next := range plan.Jobs {
		g.beginJob(next)
	}
	for _, load := range plan.Loads {
		g.beginLoad(load)
	}
	for _, examination := range plan.Examinations {
		g.beginExamination(examination)
	}
	for _, watch := range plan.Watches {
		g.beginWatch(watch)
	}
	if len(plan.Releases) > 0 {
		g.beginRelease(plan.Releases)
	}
	if len(plan.Round) > 0 {
		g.beginRound(plan.Round)
	}
	if plan.Finished && len(g.waiting) == 0 && !g.finished {
		g.finished = true
		g.say("finished")
	}
}

func describeRigNotice(notice ReplicaNotice) string {
	switch notice.Kind {
	case NoticeFailed:
		return "cannot " + notice.Activity
	case NoticeRecovered:
		return "able to " + notice.Activity
	case NoticeStoodAside:
		return "standing aside"
	case NoticePaused:
		return "paused"
	case NoticeStopped:
		return "stopped: " + notice.Detail
	case NoticeResumed:
		return "resumed"
	default:
		return fmt.Sprintf("notice %d: %s", notice.Kind, notice.Detail)
	}
}

func (g *replicaRig) beginCheck(check StoreCheck) {
	detail := g.streams[check.Stream]
	if check.Control.Revision > g.storeControl.Revision {
		detail += fmt.Sprintf(", saving revision %d", check.Control.Revision)
	}
	began := g.now
	g.begin("check", detail, func(fault rigFault) ReplicaInput {
		if fault.err != nil {
			return CheckEnded{Stream: check.Stream, Err: fault.err, CensusTook: g.now.Sub(began)}
		}
		if check.Control.Revision > g.storeControl.Revision {
			g.storeControl = check.Control
		}
		return CheckEnded{Stream: check.Stream, Answered: true, Control: g.storeControl}
	})
}

func (g *replicaRig) beginMembership(plan ReplicaPlan) {
	if plan.Heartbeat || plan.Leave {
		require.Negative(g.t, g.findWaiting("heartbeat"), "a heartbeat is still in flight")
		require.Negative(g.t, g.findWaiting("leave"), "the leaving is still in flight")
	}
	if plan.Heartbeat {
		g.begin("heartbeat", "", func(fault rigFault) ReplicaInput {
			roster := g.roster
			if fault.err != nil {
				roster = StreamRoster{Err: fault.err}
			}
			return HeartbeatEnded{Rosters: slices.Repeat([]StreamRoster{roster}, len(g.streams))}
		})
	}
	if plan.Leave {
		require.Negative(g.t, g.findWaiting("report"), "a report could outlive the leaving")
		g.begin("leave", "", func(rigFault) ReplicaInput { return LeaveEnded{} })
	}
}

// beginClaim grants the first candidates. A new owner reads the pending entries first.
func (g *replicaRig) beginClaim(claim ShardClaim) {
	detail := fmt.Sprintf("%d of %s %v", claim.Most, g.streams[claim.Stream], claim.Candidates)
	began := g.now
	g.begin("claim", detail, func(fault rigFault) ReplicaInput {
		ended := ClaimEnded{Stream: claim.Stream, Began: began, Err: fault.err}
		if fault.err != nil {
			return ended
		}
		for _, index := range claim.Candidates[:min(claim.Most, len(claim.Candidates))] {
			key := wire.ShardKey(g.streams[claim.Stream], index, claim.Shards)
			for _, running := range g.jobs {
				require.NotEqual(g.t, key, g.leases[running.Events[0].Ownership].key, "taken again while in a job")
			}
			g.unread[key] = append(g.pending[key], g.unread[key]...)
			g.pending[key] = nil
			ownership := Ownership(len(g.leases) + 1)
			g.leases[ownership] = &rigLease{key: key}
			taken := TakenShard{Ownership: ownership, Index: index, Shards: claim.Shards, History: claim.History}
			ended.Taken = append(ended.Taken, taken)
		}
		return ended
	})
}

func (g *replicaRig) beginRelease(releases []ShardRelease) {
	var details []string
	var ended ReleaseEnded
	for _, release := range releases {
		for _, running := range g.jobs {
			require.NotEqual(g.t, release.Ownership, running.Events[0].Ownership, "released while in a job")
		}
		g.checkAcks(release.Ownership, release.Acks)
		g.checkSent(release.Ownership, release.Acks, release.Checkpoint)
		key := g.leases[release.Ownership].key
		details = append(details, key+describeSent(release.Checkpoint)+g.list("ack", release.Acks)+g.list("hand over", release.Unhandled))
		ended.Ownerships = append(ended.Ownerships, release.Ownership)
	}
	g.begin("release", strings.Join(details, "; "), func(rigFault) ReplicaInput {
		for _, release := range releases {
			g.acknowledge(g.leases[release.Ownership].key, release.Acks)
		}
		return ended
	})
}

func (g *replicaRig) checkAcks(ownership Ownership, acks []wire.EntryID) {
	for _, id := range acks {
		require.True(g.t, g.done[id], "%s is acknowledged before it is finished", g.names[id])
		isDurable := g.database.durable[id] || !g.replica.policy.HasDatabase
		require.True(g.t, isDurable, "%s is acknowledged before its checkpoint", g.names[id])
		require.False(g.t, g.leases[ownership].lost, "%s is acknowledged after its lease was lost", g.names[id])
	}
}

func (g *replicaRig) acknowledge(key string, acks []wire.EntryID) {
	g.pending[key] = slices.DeleteFunc(g.pending[key], func(id wire.EntryID) bool { return slices.Contains(acks, id) })
}

// list writes " LABEL a1 b2", or nothing if there are no ids.
func (g *replicaRig) list(label string, ids []wire.EntryID) string {
	if len(ids) == 0 {
		return ""
	}
	var names []string
	for _, id := range ids {
		names = append(names, g.names[id])
	}
	slices.Sort(names)
	return " " + label + " " + strings.Join(names, " ")
}

func (g *replicaRig) beginRound(steps []ShardStep) {
	require.Negative(g.t, g.findWaiting("round"), "rounds must not overlap")
	var details []string
	for _, step := range steps {
		g.checkAcks(step.Ownership, step.Acks)
		g.checkSent(step.Ownership, step.Acks, step.Checkpoint)
		detail := g.leases[step.Ownership].key + describeSent(step.Checkpoint)
		detail += g.list("ack", step.Acks) + g.list("keep alive", step.KeepAlive)
		if step.Read > 0 {
			stream := g.replica.byOwnership[step.Ownership].stream.index
			require.NotContains(g.t, g.examined, stream, "a read could overtake the last one")
			detail += fmt.Sprintf(" read %d", step.Read)
		}
		details = append(details, detail)
	}
	g.begin("round", strings.Join(details, "; "), func(fault rigFault) ReplicaInput {
		var ended RoundEnded
		for _, step := range steps {
			ended.Pages = append(ended.Pages, g.runStep(step, fault))
		}
		return ended
	})
}

func (g *replicaRig) runStep(step ShardStep, fault rigFault) ShardPage {
	lease := g.leases[step.Ownership]
	if fault.lost {
		lease.lost = true
		return ShardPage{Lost: true}
	}
	if fault.err != nil {
		return ShardPage{Err: fault.err}
	}
	g.acknowledge(lease.key, step.Acks)
	lease.stored = max(lease.stored, step.Checkpoint.Number)
	page := ShardPage{Control: g.redisControl, Gap: g.database.gap}
	if page.Gap != "" {
		return page
	}
	if g.redisControl.Paused && g.redisControl.Revision >= step.Revision {
		return page
	}

	unread := g.unread[lease.key]
	count := min(step.Read, len(unread))
	page.Entries = slices.Clone(unread[:count])
	if count < step.Read {
		page.IdleAfter = "0-1"
	}
	lease.page = page.Entries
	g.unread[lease.key] = unread[count:]
	g.pending[lease.key] = append(g.pending[lease.key], page.Entries...)
	return page
}

func (g *replicaRig) beginExamination(examination PageExamination) {
	var events []Event
	var ids []wire.EntryID
	for _, page := range examination.Pages {
		for _, id := range g.leases[page.Ownership].page {
			if slices.Contains(page.Repeats, id) {
				continue
			}
			event := Event{Ownership: page.Ownership, Entry: id, Fields: wire.Fields{g.names[id]}}
			if !g.replica.policy.Competing {
				event.Key = g.names[id][:1]
			}
			events = append(events, event)
			ids = append(ids, id)
		}
	}
	g.examined = append(g.examined, examination.Stream)
	g.begin("examine", g.list(g.streams[examination.Stream], ids)[1:], func(fault rigFault) ReplicaInput {
		g.examined = slices.DeleteFunc(g.examined, func(stream int) bool { return stream == examination.Stream })
		if fault.err != nil {
			return PagesIncomplete{Examination: examination, Err: fault.err}
		}
		return PagesExamined{Examination: examination, Events: events}
	})
}

func (g *replicaRig) beginWatch(watch ShardWatch) {
	g.watches = append(g.watches, watch)
	if !g.shown["watch"] {
		return
	}
	words := []string{"poll"}
	if watch.Blocking {
		words[0] = "block on"
	}
	for _, shard := range watch.Shards {
		words = append(words, shard.Key)
	}
	g.say("%s", strings.Join(words, " "))
}

func (g *replicaRig) beginJob(next Job) {
	g.jobs = append(g.jobs, next)
	g.say("run %s", g.names[next.Events[0].Entry])
}

func (g *replicaRig) beginLoad(load ShareLoad) {
	var parts []int
	for _, owned := range load.Owned {
		parts = append(parts, owned.Part)
	}
	detail := fmt.Sprintf("%s, parts %v of %d", g.streams[load.Load.Stream], parts, load.Parts)
	g.begin("load", detail, func(fault rigFault) ReplicaInput {
		return LoadReturned{Stream: load.Load.Stream, Err: fault.err}
	})
}
