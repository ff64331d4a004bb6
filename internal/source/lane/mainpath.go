package lane

import (
	"slices"

	"github.com/tailpost/tailpost/internal/wire"
)

// advance takes a page down the main path.
//
// The cursor moves last. A save before that has the old checkpoint, so a relay that takes over reads the page again,
// and the markers keep it from appending anything twice.
func (t *Table) advance(page Page) {
	if t.needsFreshSettings(page) {
		t.agenda.add(t.refreshSettings, func() { t.visit(t.streamsToMoveFirst(page)) })
	}
	t.agenda.add(func() { t.appendPage(page) })
	t.agenda.add(func() { t.publishAndPass(page.Chunk) })
}

// needsFreshSettings reports whether settings that may be a second old will not do for the page. They will not for a
// stream's first events, nor for events that would be published and then let go.
func (t *Table) needsFreshSettings(page Page) bool {
	needs := func(name string) bool { return t.streams[name] == nil || t.keysWanted(name) == 0 }
	for _, run := range page.Runs {
		if needs(run.Stream) {
			return true
		}
	}
	return slices.ContainsFunc(page.Skipped, needs)
}

// streamsToMoveFirst readies the page's streams for it, and returns those that need keys before it is appended.
func (t *Table) streamsToMoveFirst(page Page) []*stream {
	var streams []*stream
	ready := func(name string, hasEventsToAppend bool) {
		s := t.streams[name]
		onlyPublishes := t.keysWanted(name) == 0
		if s == nil {
			s = t.openStream(name)
		} else if !onlyPublishes {
			return
		}
		if onlyPublishes && hasEventsToAppend {
			// They were written before the mode changed, so the groups must still get them.
			s.owed = page.To
		}
		if s.keyCount() == 0 && (s.place().state == joining || s.owed == page.To) {
			streams = append(streams, s)
		}
	}

	for _, run := range page.Runs {
		settings := t.settings.Of(run.Stream)
		isAppended := func(e wire.PackedEvent) bool { return settings.ModeOf(e.Position.ID).Appends() }
		ready(run.Stream, slices.ContainsFunc(run.Events, isAppended))
	}
	for _, name := range page.Skipped {
		ready(name, true) // Its events have not been seen, so it may have some.
	}
	return streams
}

// appendPage gives the level lanes their events. The page lacks those of the skipped streams, so their lanes go on by
// themselves.
func (t *Table) appendPage(page Page) {
	for _, name := range page.Skipped {
		t.leaveMainPath(t.streams[name])
	}
	t.appendLoads(t.shareOut(page.Chunk, (*lane).isLevel))
}

// leaveMainPath has the stream's level lanes read the log by themselves.
func (t *Table) leaveMainPath(s *stream) {
	for _, l := range s.lanes {
		if l.state == level {
			t.enter(l, catchingUp)
		}
	}
}

// publishAndPass sends the chunk's Pub/Sub messages, and then moves the main path past it.
func (t *Table) publishAndPass(chunk wire.Chunk) {
	if t.hasMessages(chunk) {
		t.publish(chunk)
	}
	t.agenda.add(func() { t.cursor = chunk.To })
}
