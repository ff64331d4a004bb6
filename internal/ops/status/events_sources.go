package status

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/fate"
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
	if s.sourceIsSilent {
		own.Unknown = own.Unknown.with(StageName)
	}
	return own, nil
}

// AtSourceOf returns the Servers whose DB is the source that has the event. That is s, unless only another has it.
func (s Servers) AtSourceOf(ctx context.Context, eventID string) (Servers, error) {
	if len(s.Sources) == 0 {
		return s, nil
	}
	for _, view := range append([]Servers{s}, s.otherSourceViews()...) {
		subject := &fate.Subject{EventID: eventID}
		if err := (fate.Observer{DB: view.DB}).Load(ctx, []*fate.Subject{subject}); err != nil {
			return Servers{}, fmt.Errorf("database %q: %w", Database{DB: view.DB}.Name(), err)
		}
		if subject.Event.Place != fate.Missing {
			return view, nil
		}
	}
	return s, nil
}

func (t Trace) isInSource() bool { return t.Stage != Unknown && t.Stage != Expired }
