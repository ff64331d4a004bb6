package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Recovery says what has followed from a group's database going back in time. It is the zero value if nothing has.
type Recovery struct {
	// Stopped, unless empty, says to programs why the group waits for an operator. Detail says it to people.
	Stopped wire.StopReason `json:"stopped"`
	Detail  string          `json:"detail"`
	// StopID tells a stop that `group recover --repeat` lifts from any later one.
	StopID string `json:"-"`
	// BeganAt, unless zero, is when the group last began to apply again what its database had lost.
	BeganAt time.Time `json:"began_at,omitzero"`
	// AwaitedSources are those whose relays have yet to see that the group needs events again.
	AwaitedSources []string `json:"awaited_sources,omitempty"`
	// MissingSources have yet to see that too, but the stream has no trace of them, so they may be gone for good.
	MissingSources []string `json:"missing_sources,omitempty"`

	// isRecent means that BeganAt is worth a note.
	isRecent bool
}

// StopGap is the reason of a group that needs events which no source can send any more. Redis keeps it for each
// shard, apart from the other reasons.
const StopGap wire.StopReason = "gap"

// recoveryNoteTime is how long status tells of a recovery.
const recoveryNoteTime = time.Hour

// ReadRecoveries returns a Recovery for each of the groups, given the keys of its shards.
func ReadRecoveries(
	ctx context.Context, r *redisrun.Runner, shardKeys map[group.Name][]string,
) (map[group.Name]Recovery, error) {
	var names []group.Name
	var readers []window.Reader
	for name, keys := range shardKeys {
		names = append(names, name)
		for _, key := range keys {
			readers = append(readers, window.Reader{Key: key, Group: name.Group})
		}
	}
	const atOnce = 1000
	var recorded []group.Recovery
	for some := range slices.Chunk(names, atOnce) {
		recorded = append(recorded, group.ReadRecoveries(ctx, r, some)...)
	}
	var resendings []window.Resending
	for some := range slices.Chunk(readers, atOnce) {
		resendings = append(resendings, window.Resendings(ctx, r, some)...)
	}

	recoveries := make(map[group.Name]Recovery, len(names))
	for i, name := range names {
		shardCount := len(shardKeys[name])
		recovery, err := newRecovery(recorded[i], resendings[:shardCount])
		if err != nil {
			return nil, fmt.Errorf("see whether %s is stopped: %w", describeGroup(name), err)
		}
		recoveries[name] = recovery
		resendings = resendings[shardCount:]
	}
	return recoveries, nil
}

func newRecovery(recorded group.Recovery, shards []window.Resending) (Recovery, error) {
	recovery := Recovery{BeganAt: recorded.RecoveredAt, isRecent: time.Since(recorded.RecoveredAt) < recoveryNoteTime}
	err := recorded.Err
	for _, shard := range shards {
		err = cmp.Or(err, shard.Err)
		recovery.AwaitedSources = append(recovery.AwaitedSources, shard.Unanswered...)
		recovery.MissingSources = append(recovery.MissingSources, shard.Missing...)
		if shard.Gap != "" {
			recovery.Stopped = StopGap
			recovery.Detail = shard.Gap
		}
	}
	slices.Sort(recovery.AwaitedSources)
	recovery.AwaitedSources = slices.Compact(recovery.AwaitedSources)
	slices.Sort(recovery.MissingSources)
	recovery.MissingSources = slices.Compact(recovery.MissingSources)

	// This stop comes first, since the group asks for its events afresh once it is lifted.
	if stop := recorded.Stop; stop != nil {
		recovery.Stopped = stop.Reason
		recovery.Detail = stop.Detail
		recovery.StopID = stop.ID
	}
	return recovery, err
}

// readRecoveries asks about the groups that Redis has, on the shards on which it has them.
func (q *inquiry) readRecoveries(ctx context.Context) {
	shardKeys := map[group.Name][]string{}
	for _, name := range q.groupNames() {
		shardKeys[name] = nil
		for shard := range q.progress(name) {
			shardKeys[name] = append(shardKeys[name], wire.ShardKey(name.Stream, shard, q.shards(name.Stream)))
		}
	}
	q.recoveries, q.failures.redis = ReadRecoveries(ctx, q.servers.Redis, shardKeys)
}

// stoppedGroup is the problem of a group whose Recovery is Stopped.
func stoppedGroup(name group.Name, recovery Recovery) Finding {
	cause := strings.TrimSuffix(recovery.Detail, ".")
	found := Finding{
		Check: "recoveries",
		Level: Problem,
		Text:  fmt.Sprintf("%s is stopped. %s", describeGroup(name), cause),
		Cure:  cure.Repeat(name, recovery.Stopped),
	}
	if recovery.Stopped == StopGap {
		found.Cure = cure.AcceptGap(name)
	}
	return found.about(name)
}

// missingSource is the problem of a group that has asked one of its Recovery's MissingSources for events.
func missingSource(name group.Name, source string) Finding {
	const format = "the database of %s went back, and may lack events of source %s, " +
		"which has no relay working on the stream to send them again"
	return Finding{
		Check: "recoveries",
		Level: Problem,
		Text:  fmt.Sprintf(format, describeGroup(name), source),
		Cure:  cure.FindSource(source),
	}.about(name)
}

// recoveringGroups finds the groups whose databases have lately gone back, and that need no operator.
func recoveringGroups(s Status) []Finding {
	var found []Finding
	for name, g := range s.groups() {
		recovery := g.Recovery
		var text string
		switch {
		case recovery.Stopped != "":
			continue
		case len(recovery.AwaitedSources) > 0:
			text = fmt.Sprintf("%s waits for the relay of source %s to send again what the group's database has lost",
				describeGroup(name), strings.Join(recovery.AwaitedSources, " and "))
		case recovery.isRecent:
			text = fmt.Sprintf("the database of %s went back, and at %s the group began to apply again what was lost. "+
				"Any discard or erasure that was lost has to be repeated",
				describeGroup(name), recovery.BeganAt.Format(time.RFC3339))
		default:
			continue
		}
		found = append(found, Finding{Check: "recoveries", Level: Warning, Text: text}.about(name))
	}
	return found
}
