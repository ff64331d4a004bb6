package status

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// The caps on label values. Whatever is beyond them is added up under Other.
const (
	MaxStreams = 100
	maxGroups  = 20
	Other      = "tailpost:other"
)

// A Watcher shares one recent Status among any number of viewers and scrapers.
type Watcher struct {
	Servers Servers
	// Patience is how long the servers have to answer.
	Patience time.Duration

	mu      sync.Mutex
	status  Status
	err     error
	expires time.Time
}

// Status asks the servers at most a fifth of the time. Its result must not be changed.
func (w *Watcher) Status(ctx context.Context) (Status, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if began := time.Now(); began.After(w.expires) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), w.Patience)
		defer cancel()
		w.status, w.err = w.Servers.Status(ctx)
		w.expires = time.Now().Add(min(max(4*time.Since(began), 500*time.Millisecond), 10*time.Second))
		if w.err != nil || redisrun.Unreachable(w.status.surveyErr) {
			w.expires = time.Now().Add(500 * time.Millisecond) // the time was spent waiting
		}
	}
	return w.status, w.err
}

// Expire has the next Status show what an operator has just done.
func (w *Watcher) Expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expires = time.Time{}
}

// Urgent returns the streams, with those first that most need attention.
func (s Status) Urgent() []*Stream {
	return slices.SortedStableFunc(slices.Values(s.Streams), func(a, b *Stream) int { return cmp.Compare(b.urgency(), a.urgency()) })
}

// Capped keeps the streams and groups that most need attention, and adds up the rest.
func (s Status) Capped() Status {
	s.Problems, s.Notes, s.Streams = s.Problems[:min(len(s.Problems), MaxStreams)], s.Notes[:min(len(s.Notes), MaxStreams)], slices.Clone(s.Streams)
	if len(s.Streams) > MaxStreams {
		ranked := s.Urgent()
		other := &Stream{Name: Other, State: Flowing, Sources: []string{}, Groups: []*Group{}, Unknown: Figures{}}
		for _, stream := range ranked[MaxStreams:] {
			other.Backlog, other.Length, other.Rate = other.Backlog+stream.Backlog, other.Length+stream.Length, other.Rate+stream.Rate
			other.Delayed += stream.Delayed
			other.BacklogSeconds = max(other.BacklogSeconds, stream.BacklogSeconds)
			other.Unknown = other.Unknown.with(stream.Unknown)
			for _, g := range stream.Groups {
				other.addGroup(Other).add(g)
			}
		}
		s.Streams = slices.Concat(ranked[:MaxStreams], []*Stream{other})
	}
	for i, stream := range s.Streams {
		if len(stream.Groups) > maxGroups {
			stream = new(*stream)
			s.Streams[i], stream.Groups = stream, slices.Clone(stream.Groups)
			slices.SortStableFunc(stream.Groups, func(a, b *Group) int { return cmp.Compare(b.urgency(), a.urgency()) })
			rest := slices.Clone(stream.Groups[maxGroups:])
			stream.Groups = stream.Groups[:maxGroups]
			for _, g := range rest {
				stream.addGroup(Other).add(g)
			}
		}
	}
	return s
}

func (s *Stream) urgency() (score int64) {
	if s.State == Held {
		score = 1 << 50
	}
	for _, g := range s.Groups {
		score += g.urgency()
	}
	return score + s.Backlog
}

func (g *Group) urgency() int64 { return g.Lag + g.Pending + g.DeadLetters + g.Parked }

func (g *Group) add(h *Group) {
	g.Lag, g.Pending, g.DeadLetters, g.Consumers = g.Lag+h.Lag, g.Pending+h.Pending, g.DeadLetters+h.DeadLetters, g.Consumers+h.Consumers
	g.LagExact, g.LagSeconds = false, max(g.LagSeconds, h.LagSeconds)
	g.Parked, g.Due, g.HeldKeys = g.Parked+h.Parked, g.Due+h.Due, g.HeldKeys+h.HeldKeys
	g.HeldEvents += h.HeldEvents
	// A sum that leaves some out is a floor, which can still raise an alert.
	g.Unknown = slices.DeleteFunc(g.Unknown.with(h.Unknown), func(f Figure) bool { return f == DeadLetters && g.DeadLetters > 0 })
}

func (f Figures) with(more Figures) Figures {
	for _, figure := range more {
		if !f.Has(figure) {
			f = append(f, figure)
		}
	}
	return f
}
