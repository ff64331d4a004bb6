package await

import (
	"context"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A group has caught up with a stream when, on each shard, the relay has appended all events up to the end, the group
// has acknowledged their entries, and none of the events that it had set aside by then is left in its record.

// A catchUp is a wait for groups to finish with the events up to a position.
type catchUp struct {
	redis   *redisrun.Runner
	request Request
	// setAside has, for each reader that has acknowledged those events, the ids of the ones that were then unfinished.
	// Later events may be parked too, and are not waited for.
	setAside map[reader]map[string]bool
}

// A reader is a group on one Redis key.
type reader struct{ key, group string }

func newCatchUp(redis *redisrun.Runner, request Request) *catchUp {
	return &catchUp{redis: redis, request: request, setAside: map[reader]map[string]bool{}}
}

// A streamLook is one look at one stream.
type streamLook struct {
	*catchUp
	source fate.Source
	stream fate.Stream
	end    wire.Position
	// inNamespace is Redis in the source's namespace, and targets are the stream's keys there.
	inNamespace *redisrun.Runner
	targets     []fate.Target
}

// look says how far the groups have got with one stream.
func (c *catchUp) look(
	ctx context.Context, source fate.Source, stream fate.Stream, end wire.Position,
) (standing, error) {
	l := streamLook{catchUp: c, source: source, stream: stream, end: end, inNamespace: c.redis.In(source.Namespace)}
	var err error
	l.targets, err = fate.TargetsOf(ctx, l.inNamespace, source, stream)
	if err != nil {
		return standing{}, inRedis(err)
	}
	known, err := l.knownGroups(ctx)
	if err != nil {
		return standing{}, err
	}
	if len(stream.Lanes) == 0 {
		return l.lookAtUnwritten(known), nil
	}

	groups := c.request.Groups
	if len(groups) == 0 {
		groups = known
	}
	overall := done
	awaitsSome := false
	for _, name := range groups {
		own, isAwaited, err := l.lookAtGroup(ctx, name)
		if err != nil {
			return standing{}, err
		}
		if !slices.Contains(known, name) {
			own = noSuchGroup(l.about(name), known)
		}
		overall = overall.and(own)
		awaitsSome = awaitsSome || isAwaited
	}
	if !awaitsSome {
		return l.lookWithoutGroups(known), nil
	}
	return overall, nil
}

func inRedis(err error) error { return fmt.Errorf("in Redis: %w", err) }

func (l streamLook) about(groupName string) Failure {
	return Failure{Stream: l.stream.Name, Group: groupName}
}

func (l streamLook) notYet(groupName, detail string) standing {
	return standing{Failure: Failure{Stream: l.stream.Name, Group: groupName, Detail: detail}}
}

// ask asks each of the targets about a group or, if the name is empty, about none.
func (l streamLook) ask(ctx context.Context, targets []fate.Target, groupName string) ([]fate.Answer, error) {
	questions := make([]fate.Question, len(targets))
	for i, target := range targets {
		questions[i] = fate.Question{Target: target, Group: groupName}
	}
	answers := fate.Ask(ctx, l.inNamespace, questions)
	for _, answer := range answers {
		if answer.Err != nil {
			return nil, inRedis(answer.Err)
		}
	}
	return answers, nil
}

// knownGroups returns those that either server has.
func (l streamLook) knownGroups(ctx context.Context) ([]string, error) {
	answers, err := l.ask(ctx, l.targets, "")
	known := l.stream.Groups
	for _, answer := range answers {
		known = fate.Union(known, answer.Shard.Groups)
	}
	return known, err
}

// isLevel reports whether a lane has no event between its head and the end.
func (l streamLook) isLevel(lane wire.Lane) bool {
	return !l.source.Checkpoint.Before(l.end) && !lane.Behind
}

func (l streamLook) awaitLane(groupName string, lane wire.Lane) standing {
	if lane.Hold.Cause != "" {
		return l.notYet(groupName, "the stream is held: "+lane.Hold.Cause)
	}
	return awaitRelay(l.about(groupName), l.source)
}

// lookAtUnwritten is for a stream that no relay has recorded. If it has no event, there is nothing to wait for. But
// success for a name that neither server knows would hide a mistake in it.
func (l streamLook) lookAtUnwritten(known []string) standing {
	if l.source.Checkpoint.Before(l.end) {
		return awaitRelay(l.about(""), l.source)
	}
	for _, name := range l.request.Groups {
		if !slices.Contains(known, name) {
			return noSuchGroup(l.about(name), known)
		}
	}
	if len(known) == 0 {
		return noSuchGroup(l.about(""), nil)
	}
	return done
}

// lookWithoutGroups is for a stream that the kit has no group of.
func (l streamLook) lookWithoutGroups(known []string) standing {
	if !l.request.MayHaveNoGroup {
		return noKitGroup(l.about(""), known)
	}
	for _, lane := range l.stream.Lanes {
		if !l.isLevel(lane) {
			return l.awaitLane("", lane)
		}
	}
	return done
}

// lookAtGroup says how far one group has got. A plain group is awaited only if it was named.
func (l streamLook) lookAtGroup(ctx context.Context, name string) (_ standing, isAwaited bool, _ error) {
	answers, err := l.ask(ctx, l.targets, name)
	if err != nil {
		return standing{}, false, err
	}
	isPlain := slices.ContainsFunc(answers, func(answer fate.Answer) bool { return l.stream.IsPlain(name, answer.Reader) })
	if isPlain && len(l.request.Groups) == 0 {
		return done, false, nil
	}

	overall := done
	for shard, answer := range answers {
		if answer.Reader.IsStopped {
			stopped := l.about(name)
			stopped.Reason = ErrStopped
			stopped.Detail = howToRecover(stopped)
			return failed(stopped), true, nil
		}
		// A stream that has left its keys has one lane for them all.
		lane := l.stream.Lanes[min(shard, len(l.stream.Lanes)-1)]
		own := l.lookAtEntries(name, lane, answer)
		if !isPlain {
			own, err = l.lookAtSetAside(ctx, name, shardView{target: l.targets[shard], lane: lane, answer: answer}, own)
			if err != nil {
				return standing{}, false, err
			}
		}
		if !own.isOver() && !isPlain && l.stream.ControlOf(name, answer.Reader).Paused {
			paused := l.about(name)
			paused.Reason = ErrPaused
			paused.Detail = howToResume(paused)
			own = failed(paused)
		}
		overall = overall.and(own)
	}
	return overall, true, nil
}

// lookAtEntries says whether a group has acknowledged a lane's events up to the end.
func (l streamLook) lookAtEntries(name string, lane wire.Lane, answer fate.Answer) standing {
	// A lane's marker moves only with its own events, so it may never reach the end.
	last := l.end
	if l.isLevel(lane) {
		last = wire.Earlier(l.end, lane.Head)
	}
	isAppended := answer.Shard.HasMarker && !answer.Shard.Marker.Before(last)
	if lane.Shards == 0 {
		isAppended = l.isLevel(lane) && !l.stream.Settings.Mode.Appends()
	}
	hasReadAll := answer.Reader.IsIdle || (lane.Shards == 0 && !answer.Reader.Exists)

	const mayBeGone = false // MayLackEntries rules that out sooner than the relay's next check does.
	switch {
	case !isAppended:
		return l.awaitLane(name, lane)
	case answer.Reader.MayLackEntries:
		return l.notYet(name, "another program has removed entries, and a relay has yet to send them again")
	case hasReadAll || answer.Shard.HasPassed(answer.Reader, last, mayBeGone):
		return done
	default:
		return l.notYet(name, "it has entries to read or to finish")
	}
}

// A shardView is one key, its lane, and what Redis has just said of a group there.
type shardView struct {
	target fate.Target
	lane   wire.Lane
	answer fate.Answer
}

// lookAtSetAside adds a group's parked events and dead letters to what lookAtEntries has said.
func (l streamLook) lookAtSetAside(ctx context.Context, name string, shard shardView, entries standing) (standing, error) {
	own := reader{key: shard.target.Key, group: name}
	unfinished, deadLetter, err := l.readUnfinished(ctx, own)
	if err != nil {
		return standing{}, err
	}
	if deadLetter != "" {
		dead := l.about(name)
		dead.EventID = deadLetter
		dead.Reason = ErrDead
		dead.Detail = seeLetter(deadLetter)
		return failed(dead), nil
	}
	if !entries.isDone {
		delete(l.setAside, own)
		return entries, nil
	}

	// The record must have been whole both before and after it was read.
	answersAfter, err := l.ask(ctx, []fate.Target{shard.target}, name)
	if err != nil {
		return standing{}, err
	}
	record := shard.answer.Reader.Record
	readerAfter := answersAfter[0].Reader
	isTrusted := record.IsWhole && record == readerAfter.Record && !readerAfter.IsStopped
	if !isTrusted && l.mayHaveSetAside(name, shard) {
		return l.notYet(name, fate.NoRecordReason), nil
	}

	l.setAside[own] = unfinished
	if len(unfinished) > 0 {
		return l.notYet(name, fmt.Sprintf("%d event(s) in %q are parked or being retried", len(unfinished), own.key)), nil
	}
	return done, nil
}

// readUnfinished returns the awaited events that a record mentions, and one of them that is a dead letter, if any is.
func (l streamLook) readUnfinished(ctx context.Context, own reader) (_ map[string]bool, deadLetter string, _ error) {
	awaited, isListed := l.setAside[own]
	unfinished := map[string]bool{}
	err := group.ReadRecord(ctx, l.inNamespace, own.key, own.group, func(page []group.Mentioned) {
		for _, event := range page {
			if event.Mention == group.Discarded || (isListed && !awaited[event.EventID]) {
				continue
			}
			unfinished[event.EventID] = true
			if event.Mention.Kind() == group.Dead {
				deadLetter = event.EventID
			}
		}
	})
	if err != nil {
		return nil, "", inRedis(err)
	}
	return unfinished, deadLetter, nil
}

// mayHaveSetAside reports whether the shard may have had an event since the group began.
func (l streamLook) mayHaveSetAside(name string, shard shardView) bool {
	if shard.lane.Shards == 0 && !shard.answer.Reader.Exists {
		return false
	}
	beginning, hasBegun := l.stream.Beginnings[name]
	after := beginning.After.OnShard(shard.lane.Shard, shard.lane.Shards)
	return !hasBegun || beginning.Assumed || !l.isLevel(shard.lane) || after.Before(shard.lane.Head)
}
