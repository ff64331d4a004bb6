package status

import (
	"context"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Death is a time at which a group made a dead letter of an event.
type Death struct {
	Group string
	At    time.Time
}

// RetriedDeaths returns the event's deaths in the groups in which an operator has since retried it. It goes by the
// copies in STREAM:dlq, which outlive a retry. That stream is capped, and Redis may have lost it, so some may be missing.
func (s Servers) RetriedDeaths(ctx context.Context, t Trace) ([]Death, error) {
	var retriedIn []string
	for _, g := range t.Groups {
		if g.State == Applied || g.State == Retrying {
			retriedIn = append(retriedIn, g.Name)
		}
	}
	if len(retriedIn) == 0 {
		return nil, nil
	}

	var deaths []Death
	ofEvent := window.Match{Field: "event_id", Value: t.EventID}
	err := window.ScanAll(ctx, s.Redis, wire.DeadStream(t.Stream), ofEvent, func(copies []window.Found) error {
		for _, found := range copies {
			if slices.Contains(retriedIn, found.Group) {
				deaths = append(deaths, Death{Group: found.Group, At: found.ID.Time()})
			}
		}
		return nil
	})
	return deaths, err
}
