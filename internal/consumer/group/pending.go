package group

import (
	"context"
	"slices"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Pending is an entry that a session has read, and has yet to acknowledge.
type Pending struct {
	Session *Session
	ID      wire.EntryID
	// Tries is what Note saves. Fetch ignores it.
	Tries wire.Tries
}

// Lost is the error of a call for several sessions, and says which of them is over.
type Lost struct{ Session *Session }

func (Lost) Error() string { return ErrLost.Error() }

// sessionEntries has the indexes, in a list of pending entries, of those that belong to one session.
type sessionEntries struct {
	session *Session
	indexes []int
}

// bySession sorts entries by session. It keeps the order of the sessions, and of each one's entries.
func bySession(entries []Pending) []sessionEntries {
	var sessions []sessionEntries
	placeOf := map[*Session]int{}
	for i, entry := range entries {
		place, known := placeOf[entry.Session]
		if !known {
			place = len(sessions)
			placeOf[entry.Session] = place
			sessions = append(sessions, sessionEntries{session: entry.Session})
		}
		sessions[place].indexes = append(sessions[place].indexes, i)
	}
	return sessions
}

// These bound one Fetch. It returns at least one entry of each session that it asks, however large.
const (
	maxFetchSessions = 4
	maxFetchBytes    = 2 << 20
)

// Fetch reads the fields of pending entries again, and returns them in the same order. It reads only each session's
// first entries, as far as the bounds allow, and the fields of the rest are nil. Those of an entry that has been
// trimmed are empty but not nil.
func Fetch(ctx context.Context, r *redisrun.Runner, entries []Pending) ([]wire.Fields, error) {
	sessions := bySession(entries)
	sessions = sessions[:min(len(sessions), maxFetchSessions)]
	calls := make([]redisrun.Call, len(sessions))
	for i, s := range sessions {
		bytesEach := maxFetchBytes / len(sessions)
		// The last entry may go beyond the bytes by its whole size.
		call := s.session.call(fetchScript, bytesEach).Expect(bytesEach + wire.MaxEntry)
		for _, index := range s.indexes[:min(len(s.indexes), MaxIDs)] {
			call = call.With(entries[index].ID.String())
		}
		calls[i] = call
	}

	found := make([]wire.Fields, len(entries))
	for i, reply := range r.Run(ctx, calls) {
		rows, err := redisrun.Rows(reply)
		if err != nil {
			return nil, err
		}
		if len(rows) == 0 {
			return nil, Lost{Session: sessions[i].session}
		}
		for n, fields := range rows {
			found[sessions[i].indexes[n]] = fields
		}
	}
	return found, nil
}

// Note saves the entries' tries, for whoever reads the entries next. Acknowledging an entry deletes its tries.
func Note(ctx context.Context, r *redisrun.Runner, entries []Pending) error {
	var calls []redisrun.Call
	var sessionOfCall []*Session
	for _, s := range bySession(entries) {
		for indexes := range slices.Chunk(s.indexes, MaxIDs) {
			call := s.session.call(saveTriesScript)
			for _, index := range indexes {
				call = call.With(entries[index].ID.String(), entries[index].Tries.Encode())
			}
			calls = append(calls, call)
			sessionOfCall = append(sessionOfCall, s.session)
		}
	}

	for i, reply := range r.Run(ctx, calls) {
		saved, err := reply.Bool()
		if err != nil {
			return err
		}
		if !saved {
			return Lost{Session: sessionOfCall[i]}
		}
	}
	return nil
}
