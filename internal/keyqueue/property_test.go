package keyqueue

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// Whatever the order of arrivals, failures and wake-ups: each key finishes in order, with one taker
// at a time, nothing is handed out early, and nothing is left.
func TestRandomSchedulesKeepEachKeysOrder(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			m := model{t: t, q: New(r.IntN(200)), now: time.Unix(1, 0), unfinished: map[string][]wire.EntryID{}, due: map[wire.EntryID]time.Time{}}
			for step := range uint64(20_000) {
				adding := step < 200
				if !adding && m.q.Len() == 0 {
					break
				}
				switch choice := r.IntN(4); {
				case choice == 0 && adding:
					m.add([]string{"", "a", "b", "c"}[r.IntN(4)], wire.EntryID{Seq: step})
				case choice == 1:
					m.take(1 + r.IntN(5))
				case choice == 2 && len(m.jobs) > 0:
					m.end(r)
				default:
					m.now = m.now.Add(time.Second)
					m.q.Wake(m.now)
				}
				checkInvariants(t, m.q)
			}
			require.Equal(t, [3]int{}, [3]int{m.q.Len(), m.q.bytes, len(m.q.lines)}, "items, bytes and keys left")
		})
	}
}

type model struct {
	t          *testing.T
	q          *Queue
	now        time.Time
	unfinished map[string][]wire.EntryID
	due        map[wire.EntryID]time.Time
	jobs       [][]Ticket
}

func (m *model) add(key string, id wire.EntryID) {
	m.q.Add(key, Item{ID: id, Fields: wire.Fields{"payload", "0123456789"}})
	m.unfinished[key] = append(m.unfinished[key], id)
}

func (m *model) take(limit int) {
	runnable, job := m.q.Runnable(), m.q.Take(limit)
	require.LessOrEqual(m.t, len(job), limit)
	require.Equal(m.t, runnable > 0, len(job) > 0, "whatever can run does")
	taken := map[string]int{}
	for _, ticket := range job {
		require.False(m.t, m.now.Before(m.due[ticket.ID]), "early")
		require.False(m.t, ticket.Alone && len(job) > 1, "in company")
		if key := ticket.Key(); key != "" {
			require.Equal(m.t, m.unfinished[key][taken[key]], ticket.ID, "out of order")
			require.False(m.t, slices.ContainsFunc(slices.Concat(m.jobs...), func(t Ticket) bool { return t.Key() == key }), "two takers")
			taken[key]++
		}
	}
	if len(job) > 0 {
		m.jobs = append(m.jobs, job)
	}
}

// end finishes a job as the kit does: after a failure, the rest of that key goes back untouched.
func (m *model) end(r *rand.Rand) {
	i, stuck := r.IntN(len(m.jobs)), map[string]bool{}
	for _, ticket := range m.jobs[i] {
		switch key := ticket.Key(); {
		case stuck[key]:
			m.q.PutBack(ticket)
		case r.IntN(4) == 0:
			ticket.Due, ticket.Alone = m.now.Add(time.Duration(r.IntN(5))*time.Second), true
			m.due[ticket.ID], stuck[key] = ticket.Due, true
			m.q.PutBack(ticket)
		default:
			m.q.Done(ticket)
			m.unfinished[key] = slices.DeleteFunc(m.unfinished[key], func(id wire.EntryID) bool { return id == ticket.ID })
		}
	}
	m.jobs = slices.Delete(m.jobs, i, i+1)
}
