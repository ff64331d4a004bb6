package status

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// summarize turns facts into a Status, with its findings. It does no I/O, reads no clock and leaves the facts as
// they are. Whatever the facts lack is listed as unknown, and never passed off as zero.
func summarize(f *facts) Status {
	s := Status{
		Relay:     f.relay,
		Source:    f.catalog.Source,
		Namespace: string(f.catalog.Namespace),
		Streams:   []*Stream{},
		Redis:     append([]redisrun.Node{}, f.nodes...),
		Unknown:   Figures{},
		failures:  f.failures,
		restored:  f.restored,
		unwritten: f.unwritten,

		absentSources: f.absentSources,
	}
	if len(s.Redis) == 0 {
		s.Unknown = s.Unknown.with(Nodes)
	}

	for _, name := range f.streamNames() {
		s.Streams = append(s.Streams, summarizeStream(f, name))
	}
	for _, name := range f.groupNames() {
		stream := s.Stream(name.Stream)
		stream.Groups = append(stream.Groups, summarizeGroup(f, name))
	}
	s.addBacklogs(f)
	s.addDelayed(f)

	s.otherRedis = isOtherRedis(f, s.Streams)
	for _, stream := range s.Streams {
		if f.relay == "" {
			stream.State = NoRelay
		}
		// What another Redis lacks says nothing about the streams, nor about how far the relay has got.
		if s.restored || s.otherRedis {
			stream.BacklogExact = false
			stream.Unknown = stream.Unknown.with(Backlog)
		}
		if s.otherRedis || (f.failures.redis != nil && !f.isSurveyed(stream.Name)) {
			stream.markRedisFiguresUnknown()
		}
	}

	s.Problems = problems(s)
	s.Notes = notes(s)
	return s
}

// summarizeStream leaves out the stream's groups, its backlog and its delayed events.
func summarizeStream(f *facts, name string) *Stream {
	stream := newStream(name)
	stream.Settings = NewSettings(f.catalog.Settings.Of(name))
	stream.Shards = f.shards(name)
	stream.Sources = f.sources(name)
	stream.Rate = f.rates[name]
	stream.Blocker = f.blockers[name]
	stream.BacklogExact = true

	// The stream is in the state of its worst lane.
	for _, lane := range f.lanes[name] {
		switch {
		case lane.Hold.Kind != "":
			stream.State = Held
			stream.Reason = lane.Hold.Kind
			stream.Cause = lane.Hold.Cause
		case lane.Behind && stream.State == Flowing:
			stream.State = CatchingUp
		}
	}
	for _, survey := range f.surveys[name] {
		stream.Length += survey.Length
	}
	return stream
}

func (s Status) addBacklogs(f *facts) {
	for _, part := range f.backlogs {
		stream := s.Stream(part.Stream)
		stream.Backlog += part.Events
		stream.BacklogSeconds = max(stream.BacklogSeconds, part.Age.Seconds())
		if !part.Complete {
			stream.BacklogExact = false
		}
		if f.backlogUncounted[part.Stream] {
			stream.Unknown = stream.Unknown.with(Backlog)
		}
	}
}

func (s Status) addDelayed(f *facts) {
	isComplete := true
	for _, part := range f.delayed {
		s.Stream(part.Stream).Delayed = part.Events
		isComplete = isComplete && part.Complete
	}
	if isComplete {
		return
	}
	// One scan counts them for all streams, so any stream may have more beyond its limit.
	for _, stream := range s.Streams {
		stream.Unknown = stream.Unknown.with(DelayedSize)
	}
}

// isOtherRedis reports whether the Redis that was asked seems not to be the working relay's: some stream should have
// this source's marker, and none has.
func isOtherRedis(f *facts, streams []*Stream) bool {
	if f.relay == "" || f.failures.redis != nil {
		return false
	}
	expectsMarker := false
	for _, stream := range streams {
		if slices.Contains(stream.Sources, f.catalog.Source) {
			return false
		}
		if stream.Shards > 0 && stream.State == Flowing {
			expectsMarker = true
		}
	}
	return expectsMarker
}

func (s *Stream) markRedisFiguresUnknown() {
	s.Unknown = s.Unknown.with(Length)
	// A hold or a missing relay is known from Postgres alone.
	if s.State == Flowing || s.State == CatchingUp {
		s.Unknown = s.Unknown.with(StateName)
	}
	for _, g := range s.Groups {
		g.LagExact = false
		g.Unknown = g.Unknown.with(Lag, LagSeconds, PendingSize, Consumers)
	}
}

func summarizeGroup(f *facts, name group.Name) *Group {
	g := newGroup(name.Group)

	// A consumer is on many shards, and counts once, with the time since any of them heard from it.
	idleByConsumer := map[string]time.Duration{}
	for _, progress := range f.progress(name) {
		g.Lag += progress.Unread
		g.Pending += progress.Pending
		g.LagSeconds = max(g.LagSeconds, progress.Wait.Seconds())
		if progress.Quality != window.Exact {
			g.LagExact = false
		}
		for _, consumer := range progress.Consumers {
			idle, isKnown := idleByConsumer[consumer.Name]
			if !isKnown || consumer.Idle < idle {
				idleByConsumer[consumer.Name] = consumer.Idle
			}
		}
	}
	g.Consumers = len(idleByConsumer)

	if lag, wasNeeded := f.lags[name]; wasNeeded {
		if lag.known {
			g.Lag += lag.events - lag.replaces
		} else {
			g.Unknown = g.Unknown.with(Lag)
		}
	}

	g.Recovery = f.recoveries[name]
	control := latestControl(f, name)
	g.Paused = control.Paused
	if !control.Start.IsZero() {
		g.Start = control.Start.UTC()
	}

	reports := f.reports[name]
	g.Members = append(g.Members, reports.Members...)
	g.Outage = earliestOutage(g.Members)
	hasControl := g.Paused || !g.Start.IsZero()
	if hasControl && reports.Err == nil {
		g.NotInForce = whoIgnoresControl(idleByConsumer, g.Members)
	}

	if census := reports.Census; census != nil {
		hasOwnDatabase := census.Database != "" && census.Database != f.catalog.Source
		g.isOutOfReach = hasOwnDatabase && !f.isAtHome(name)
	}

	g.setParked(f, name)
	g.setDeadLetters(f, name)
	return g
}

// latestControl returns the later of the controls in Postgres and in Redis, where another source may have put one.
func latestControl(f *facts, name group.Name) wire.Control {
	inPostgres := f.catalog.Controls[name.Stream][name.Group]
	inRedis := f.controls[name]
	if inRedis.Revision > inPostgres.Revision {
		return inRedis
	}
	return inPostgres
}

func earliestOutage(members []group.Report) Outage {
	var earliest Outage
	for _, member := range members {
		if member.Unavailable.IsZero() {
			continue
		}
		if earliest.Since.IsZero() || member.Unavailable.Before(earliest.Since) {
			earliest = Outage{
				Since:     member.Unavailable.UTC(),
				Type:      member.Type,
				Error:     member.Error,
				MoreTypes: member.MoreTypes,
			}
		}
	}
	return earliest
}

// whoIgnoresControl describes a running consumer that sends no reports. It returns "" if there is none.
func whoIgnoresControl(idleByConsumer map[string]time.Duration, members []group.Report) string {
	for _, name := range slices.Sorted(maps.Keys(idleByConsumer)) {
		isRunning := group.IsReading(idleByConsumer[name])
		reports := slices.ContainsFunc(members, func(member group.Report) bool { return member.Name == name })
		if isRunning && !reports {
			return fmt.Sprintf("consumer %q sends no reports. Unless it has only just started or stopped, "+
				"it is an older release or a plain Redis client, which ignores this setting", name)
		}
	}
	return ""
}

// setParked takes the figures from a count in the group's database, or else from its consumers' last report. With
// neither, they are zero if that database is within reach and has no waiting key, and otherwise unknown.
func (g *Group) setParked(f *facts, name group.Name) {
	counted, wasCounted := f.censuses[name]
	reports := f.reports[name]
	switch {
	case wasCounted:
		g.setCensus(counted)
	case f.needsCensus(name): // The count failed.
		g.Unknown = g.Unknown.with(ParkedSize, Due, HeldKeys, HeldEvents)
	case reports.Census != nil:
		g.setCensus(*reports.Census)
		g.ReportedSeconds = reports.CensusAge.Seconds()
	case !f.isAtHome(name):
		g.Unknown = g.Unknown.with(ParkedSize, Due, HeldKeys, HeldEvents)
	}
}

func (g *Group) setCensus(census group.Census) {
	g.DeadLetters = census.DeadLetters
	g.Parked = census.Parked
	g.Due = census.Due + census.Retries
	g.HeldKeys = census.HeldKeys
	g.HeldEvents = census.Parked - census.Due
	g.Oldest = census.Oldest
}

// setDeadLetters prefers a count of the letters themselves, if their place is within reach. Otherwise the figure
// that setParked took from a report stands. With no report either, it is unknown.
func (g *Group) setDeadLetters(f *facts, name group.Name) {
	reported := f.reports[name].Census
	areInRedis := reported != nil && reported.Database == ""
	wereFound := reported == nil && f.letters[name] > 0
	areWithinReach := f.isAtHome(name) || areInRedis || wereFound
	switch {
	case f.lettersComplete && areWithinReach:
		g.DeadLetters = f.letters[name]
	case reported == nil:
		g.Unknown = g.Unknown.with(DeadLetters)
	}
}
