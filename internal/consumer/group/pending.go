package group

import (
	"context"
	"slices"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

var (
	fetchScript = inSession(`
		if not check() then return {} end
		local found, budget = {}, tonumber(ARGV[5])
		for i = 6, #ARGV do
		  found[i - 5] = fields_of(ARGV[i])
		  budget = budget - bytes(found[i - 5])
		  if budget <= 0 then break end
		end
		return found`)
	noteScript = inSession(`
		if not check() then return 0 end
		for i = 5, #ARGV, 2 do redis.call('HSET', tries, ARGV[i], ARGV[i + 1]) end
		return 1`)
)

// A Pending is an entry that a session has read, and has yet to acknowledge.
type Pending struct {
	Session *Session
	ID      wire.EntryID
	Tries   wire.Tries
}

// bySession returns the indexes of each session's entries, in order.
func bySession(entries []Pending) (groups [][]int) {
	at := map[*Session]int{}
	for i, e := range entries {
		if _, ok := at[e.Session]; !ok {
			at[e.Session], groups = len(groups), append(groups, nil)
		}
		groups[at[e.Session]] = append(groups[at[e.Session]], i)
	}
	return groups
}

// These bound a fetch, which returns at least one entry of each session.
const fetchSessions, fetchBytes = 4, 2 << 20

// Fetch reads entries again: as many of each session's first as fit in a page. The fields of the
// rest are nil, and those of one that has been trimmed are empty.
func Fetch(ctx context.Context, r *redisrun.Runner, entries []Pending) ([]wire.Fields, error) {
	groups := bySession(entries)
	groups = groups[:min(len(groups), fetchSessions)]
	calls := make([]redisrun.Call, len(groups))
	for i, indexes := range groups {
		calls[i] = entries[indexes[0]].Session.call(fetchScript, fetchBytes/len(groups)).Expect(wire.MaxEntry + fetchBytes/len(groups))
		for _, index := range indexes[:min(len(indexes), MaxIDs)] {
			calls[i] = calls[i].With(entries[index].ID.String())
		}
	}
	found := make([]wire.Fields, len(entries))
	for i, reply := range r.Run(ctx, calls) {
		rows, err := redisrun.Rows(reply)
		if err != nil {
			return nil, err
		}
		if len(rows) == 0 {
			return nil, Lost{entries[groups[i][0]].Session}
		}
		for n, row := range rows {
			found[groups[i][n]] = row
		}
	}
	return found, nil
}

// Note records the entries' tries. They are forgotten when the entry is acknowledged.
func Note(ctx context.Context, r *redisrun.Runner, entries []Pending) error {
	var calls []redisrun.Call
	var sessions []*Session
	for _, indexes := range bySession(entries) {
		for some := range slices.Chunk(indexes, MaxIDs) {
			s := entries[some[0]].Session
			call := s.call(noteScript)
			for _, i := range some {
				call = call.With(entries[i].ID.String(), entries[i].Tries.Encode())
			}
			calls, sessions = append(calls, call), append(sessions, s)
		}
	}
	for i, reply := range r.Run(ctx, calls) {
		if noted, err := reply.Bool(); err != nil {
			return err
		} else if !noted {
			return Lost{sessions[i]}
		}
	}
	return nil
}

// Lost is ErrLost for one of several sessions.
type Lost struct{ Session *Session }

func (Lost) Error() string { return ErrLost.Error() }
