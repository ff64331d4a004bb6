package status

import (
	"cmp"
	"slices"
)

// These bound the values of metrics' labels. Whatever is beyond them is added up under the name Other.
const (
	MaxStreams = 100
	maxGroups  = 20
	Other      = "tailpost:other"
)

// Urgent returns the streams, with those first that most need attention.
func (s Status) Urgent() []*Stream {
	return slices.SortedStableFunc(slices.Values(s.Streams), func(a, b *Stream) int {
		return cmp.Compare(b.urgency(), a.urgency())
	})
}

// urgency counts the stream's unfinished events. A hold outweighs any number of them.
func (s *Stream) urgency() int64 {
	score := s.Backlog
	if s.State == Held {
		score += 1 << 50
	}
	for _, g := range s.Groups {
		score += g.urgency()
	}
	return score
}

// urgency counts the group's unfinished events. A stop outweighs any number of them, though not a stream's hold.
func (g *Group) urgency() int64 {
	score := g.Lag + g.Pending + g.DeadLetters + g.Parked
	if g.Recovery.Stopped != "" {
		score += 1 << 40
	}
	return score
}

// Capped keeps the streams and groups that most need attention, and adds up the rest. It leaves s as it is, because
// viewers share one Status.
func (s Status) Capped() Status {
	s.Problems = s.Problems[:min(len(s.Problems), MaxStreams)]
	s.Notes = s.Notes[:min(len(s.Notes), MaxStreams)]

	streams := slices.Clone(s.Streams)
	if len(streams) > MaxStreams {
		streams = s.Urgent()
		other := sumOfStreams(streams[MaxStreams:])
		streams = append(streams[:MaxStreams], other)
	}
	for i, stream := range streams {
		if len(stream.Groups) > maxGroups {
			streams[i] = withCappedGroups(*stream)
		}
	}
	s.Streams = streams
	return s
}

func withCappedGroups(stream Stream) *Stream {
	ranked := slices.SortedStableFunc(slices.Values(stream.Groups), func(a, b *Group) int {
		return cmp.Compare(b.urgency(), a.urgency())
	})
	other := sumOfGroups(ranked[maxGroups:])
	stream.Groups = slices.Concat(ranked[:maxGroups], []*Group{other})
	return &stream
}

func sumOfStreams(streams []*Stream) *Stream {
	sum := newStream(Other)
	var groups []*Group
	for _, stream := range streams {
		sum.Backlog += stream.Backlog
		sum.BacklogSeconds = max(sum.BacklogSeconds, stream.BacklogSeconds)
		sum.Length += stream.Length
		sum.Rate += stream.Rate
		sum.Delayed += stream.Delayed
		sum.Unknown = sum.Unknown.with(stream.Unknown...)
		groups = append(groups, stream.Groups...)
	}
	if len(groups) > 0 {
		sum.Groups = []*Group{sumOfGroups(groups)}
	}
	return sum
}

func sumOfGroups(groups []*Group) *Group {
	sum := newGroup(Other)
	sum.LagExact = false
	for _, g := range groups {
		sum.Lag += g.Lag
		sum.LagSeconds = max(sum.LagSeconds, g.LagSeconds)
		sum.Pending += g.Pending
		sum.Consumers += g.Consumers
		sum.DeadLetters += g.DeadLetters
		sum.Parked += g.Parked
		sum.Due += g.Due
		sum.HeldKeys += g.HeldKeys
		sum.HeldEvents += g.HeldEvents
		sum.Unknown = sum.Unknown.with(g.Unknown...)
	}
	// A sum that leaves some dead letters out is a lower bound, which can still raise an alert.
	if sum.DeadLetters > 0 {
		sum.Unknown = slices.DeleteFunc(sum.Unknown, func(figure Figure) bool { return figure == DeadLetters })
	}
	return sum
}
