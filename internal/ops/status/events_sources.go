package status

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
)

// otherSourceViews returns, for each of the other sources, the Servers in which that is this database.
func (s Servers) otherSourceViews() []Servers {
	var views []Servers
	for i, db := range s.Sources {
		view := s
		view.DB = db
		view.Sources = slices.Concat([]*pgxpool.Pool{s.DB}, s.Sources[:i], s.Sources[i+1:])
		views = append(views, view)
	}
	return views
}

// TraceInAnySource is Trace for an event that another source may have written.
func (s Servers) TraceInAnySource(ctx context.Context, eventID string) (Trace, error) {
	own, err := s.Trace(ctx, eventID)
	if err != nil || own.isInSource() {
		return own, err
	}
	for _, source := range s.otherSourceViews() {
		theirs, err := source.Trace(ctx, eventID)
		if err != nil || theirs.isInSource() {
			return theirs, err
		}
	}
	return own, nil
}

func (t Trace) isInSource() bool { return t.Stage != Unknown && t.Stage != Expired }
