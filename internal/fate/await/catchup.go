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

// A reader is a group on one Redis key.
type reader struct{ key, group string }

// A catchUp is a wait for groups to finish with the events up to a position.
type catchUp struct {
	observer fate.Observer
	request  Request
	// setAside has, for each reader that has acknowledged those events, the ones that were then unfinished. Later
	// events may be parked too, and are not waited for.
	setAside map[reader]map[string]bool
}

// look says how far the groups have got with one stream.
func (c *catchUp) look(ctx context.Context, source fate.Source, stream fate.Stream, end wire.Position) (standing, error) {
	about := Failure{Stream: stream.Name}
	redis := c.observer.Redis.In(source.Namespace)
	if len(stream.Lanes) == 0 {
		if source.Checkpoint.Before(end) {
			return awaitRelay(about, source), nil
		}
		return c.lookAtUnwritten(ctx, redis, source, stream)
	}
	targets, err := fate.TargetsOf(ctx, redis, source, stream)
	if err != nil {
		return standing{}, err
	}
	known, err := knownGroups(ctx, redis, stream, targets)
	if err != nil {
		return standing{}, err
	}

	overall := done
	awaited := 0
	for _, name := range c.groupsAmong(known) {
		about.Group = name
		look := groupLook{about: about, source: source, stream: stream, end: end, targets: targets}
		own, isAwaited, err := c.lookAtGroup(ctx, redis, look)
		if err != nil || own.hasFailed {
			return own, err
		}
		if !slices.Contains(known, name) {
			own = noSuchGroup(about, known)
		}
		if isAwaited {
			awaited++
		}
		if isAwaited && overall.isDone {
			overall = own
		}
	}
	if awaited > 0 {
		return overall, nil
	}
	return c.lookWithoutGroups(source, stream, end, known), nil
}

func (c *catchUp) groupsAmong(known []string) []string {
	if len(c.request.Groups) > 0 {
		return c.request.Groups
	}
	return known
}

func knownGroups(ctx context.Context, redis *redisrun.Runner, stream fate.Stream, targets []fate.Target) ([]string, error) {
	questions := make([]fate.Question, len(targets))
	for i, target := range targets {
		questions[i] = fate.Question{Target: target}
	}
	known := stream.Groups
	for _, answer := range fate.Ask(ctx, redis, questions) {
		if answer.Err != nil {
			return nil, fmt.Errorf("in Redis: %w", answer.Err)
		}
		known = fate.Union(known, answer.Shard.Groups)
	}
	return known, nil
}

// lookAtUnwritten is for a stream that has never had an event. There is nothing to wait for, but success for a name
// that neither server knows would hide a mistake in it.
func (c *catchUp) lookAtUnwritten(
	ctx context.Context, redis *redisrun.Runner, source fate.Source, stream fate.Stream,
) (standing, error) {
	targets, err := fate.TargetsOf(ctx, redis, source, stream)
	if err != nil {
		return standing{}, err
	}
	known, err := knownGroups(ctx, redis, stream, targets)
	if err != nil {
		return standing{}, err
	}
	for _, name := range c.request.Groups {
		if !slices.Contains(known, name) {
			return noSuchGroup(Failure{Stream: stream.Name, Group: name}, known), nil
		}
	}
	if len(known) == 0 {
		return noSuchGroup(Failure{Stream: stream.Name}, nil), nil
	}
	return done, nil
}

// lookWithoutGroups is for a stream that the kit has no group of.
func (c *catchUp) lookWithoutGroups(source fate.Source, stream fate.Stream, end wire.Position, known []string) standing {
	about := Failure{Stream: stream.Name}
	if !c.request.MayHaveNoGroup {
		return noKitGroup(about, known)
	}
	for _, lane := range stream.Lanes {
		if source.Checkpoint.Before(end) || lane.Behind {
			return awaitLane(about, source, lane)
		}
	}
	return done
}

func awaitLane(about Failure, source fate.Source, lane wire.Lane) standing {
	waiting := awaitRelay(about, source)
	if lane.Hold.Cause != "" {
		waiting.Detail = "the stream is held: " + lane.Hold.Cause
	}
	return waiting
}

// A groupLook is what a look at one group starts from.
type groupLook struct {
	about   Failure
	source  fate.Source
	stream  fate.Stream
	end     wire.Position
	targets []fate.Target
}

// lookAtGroup says how far one group has got. A plain group is awaited only if it was named.
func (c *catchUp) lookAtGroup(ctx context.Context, redis *redisrun.Runner, g groupLook) (_ standing, isAwaited bool, _ error) {
	questions := make([]fate.Question, len(g.targets))
	for i, target := range g.targets {
		questions[i] = fate.Question{Target: target, Group: g.about.Group}
	}
	answers := fate.Ask(ctx, redis, questions)
	isPlain := false
	for _, answer := range answers {
		if answer.Err != nil {
			return standing{}, false, fmt.Errorf("in Redis: %w", answer.Err)
		}
		isPlain = isPlain || g.stream.IsPlain(g.about.Group, answer.Reader)
	}
	if isPlain && len(c.request.Groups) == 0 {
		return done, false, nil
	}

	overall := done
	for i, answer := range answers {
		lane := g.stream.Lanes[min(i, len(g.stream.Lanes)-1)]
		own := g.lookAtEntries(lane, answer, isPlain)
		if !isPlain {
			var err error
			own, err = c.lookAtRecord(ctx, redis, g.about, questions[i], answer.Reader.Record, own)
			if err != nil {
				return standing{}, false, err
			}
		}
		if !own.isOver() && !isPlain && g.stream.ControlOf(g.about.Group, answer.Reader).Paused {
			own = failed(Failure{Stream: g.about.Stream, Group: g.about.Group, Reason: ErrPaused, Detail: howToResume(g.about)})
		}
		if own.hasFailed {
			return own, true, nil
		}
		if overall.isDone {
			overall = own
		}
	}
	return overall, true, nil
}

// lookAtEntries says whether a group has acknowledged a lane's events up to the end.
func (g groupLook) lookAtEntries(lane wire.Lane, answer fate.Answer, isPlain bool) standing {
	// A lane's marker moves only with its own events, so it may never reach the end.
	last := g.end
	isLevel := !g.source.Checkpoint.Before(g.end) && !lane.Behind
	if isLevel {
		last = wire.Earlier(g.end, lane.Head)
	}
	isAppended := answer.Shard.HasMarker && !answer.Shard.Marker.Before(last)
	if lane.Shards == 0 {
		isAppended = isLevel && !g.stream.Settings.Mode.Appends()
	}

	about := g.about
	const mayBeGone = false // Whatever another program removes is sent again, but is not waited for.
	switch {
	case !isAppended:
		return awaitLane(about, g.source, lane)
	case !answer.Reader.Exists && lane.Shards == 0:
		return done
	case !answer.Reader.IsIdle && !answer.Shard.HasPassed(answer.Reader, last, mayBeGone):
		about.Detail = "it has entries to read or to finish"
		return standing{Failure: about}
	case !isPlain && !answer.Reader.Record.IsWhole && !g.isNothingYet(lane):
		about.Detail = "Redis has no record of what the group set aside, until one of its consumers restores that"
		return standing{Failure: about}
	default:
		return done
	}
}

// isNothingYet reports whether the lane has had no event since the group began, so that it can have set none aside.
func (g groupLook) isNothingYet(lane wire.Lane) bool {
	beginning, hasBegun := g.stream.Beginnings[g.about.Group]
	isLevel := !g.source.Checkpoint.Before(g.end) && !lane.Behind
	return hasBegun && !beginning.Assumed && isLevel && !beginning.After.Before(lane.Head)
}

// lookAtRecord takes a group's parked events and dead letters into account. entries is what lookAtEntries has said.
func (c *catchUp) lookAtRecord(
	ctx context.Context, redis *redisrun.Runner,
	about Failure, question fate.Question, recordBefore fate.Record, entries standing,
) (standing, error) {
	own := reader{key: question.Key, group: question.Group}
	earlier, wasListed := c.setAside[own]
	unfinished := map[string]bool{}
	deadLetter := ""
	err := group.ReadRecord(ctx, redis, own.key, own.group, func(page []group.Mentioned) {
		for _, event := range page {
			if event.Mention == group.Discarded || (wasListed && !earlier[event.EventID]) {
				continue
			}
			unfinished[event.EventID] = true
			if event.Mention.Kind() == group.Dead {
				deadLetter = event.EventID
			}
		}
	})
	if err != nil {
		return standing{}, fmt.Errorf("in Redis: %w", err)
	}
	if deadLetter != "" {
		about.EventID = deadLetter
		about.Reason = ErrDead
		about.Detail = seeLetter(deadLetter)
		return failed(about), nil
	}
	if !entries.isDone {
		delete(c.setAside, own)
		return entries, nil
	}

	// Redis may have lost the record while it was being read.
	after := fate.Ask(ctx, redis, []fate.Question{question})[0]
	if after.Err != nil {
		return standing{}, fmt.Errorf("in Redis: %w", after.Err)
	}
	if after.Reader.Record != recordBefore {
		about.Detail = "its record in Redis is being restored"
		return standing{Failure: about}, nil
	}
	c.setAside[own] = unfinished
	if len(unfinished) > 0 {
		about.Detail = fmt.Sprintf("%d event(s) of the Redis key %q are parked or are being retried", len(unfinished), own.key)
		return standing{Failure: about}, nil
	}
	return done, nil
}
