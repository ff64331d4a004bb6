package web

import (
	"github.com/tailpost/tailpost/internal/ops/status"
)

// A figure is a count that is exact, an estimate or unknown. It is never shown as more certain than it is.
type figure struct {
	Value    int64
	Estimate bool
	Unknown  bool
}

// plus returns a sum that is only as certain as its less certain part.
func (f figure) plus(other figure) figure {
	return figure{
		Value:    f.Value + other.Value,
		Estimate: f.Estimate || other.Estimate,
		Unknown:  f.Unknown || other.Unknown,
	}
}

func (f figure) String() string {
	switch {
	case f.Unknown:
		return "unknown"
	case f.Estimate:
		return "~" + number(f.Value)
	}
	return number(f.Value)
}

// exactFigure is the value, unless its name is among the unknown ones.
func exactFigure(value int64, unknown status.Figures, name status.Figure) figure {
	return figure{Value: value, Unknown: unknown.Has(name)}
}

func backlogOf(s *status.Stream) figure {
	return figure{Value: s.Backlog, Estimate: !s.BacklogExact, Unknown: s.Unknown.Has(status.Backlog)}
}

func lagOf(g *status.Group) figure {
	return figure{Value: g.Lag, Estimate: !g.LagExact, Unknown: g.Unknown.Has(status.Lag)}
}

func unacknowledgedOf(g *status.Group) figure {
	return lagOf(g).plus(exactFigure(g.Pending, g.Unknown, status.PendingSize))
}

func deadOf(g *status.Group) figure { return exactFigure(g.DeadLetters, g.Unknown, status.DeadLetters) }

func parkedOf(g *status.Group) figure { return exactFigure(g.Parked, g.Unknown, status.ParkedSize) }

func sumOverGroups(s *status.Stream, figureOf func(*status.Group) figure) figure {
	var total figure
	for _, g := range s.Groups {
		total = total.plus(figureOf(g))
	}
	return total
}
