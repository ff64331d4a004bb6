package replica

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

const (
	ackDelay = 20 * time.Millisecond
	// How many shards one round reads.
	leastWidth, mostWidth = 4, 32
	roundBytes            = 2 << 20
)

// reading is the traffic of all shards, which travels one round at a time.
type reading struct {
	stepping bool
	// examining counts the streams whose pages have yet to reach the scheduler. Reads wait for them.
	examining int
	// turn is the tenure at which the next round begins to read.
	turn, width int
	// ackAt is zero while there is nothing to acknowledge.
	ackAt, choresAt time.Time
	waiters         int
	polling         bool
	outage          *pause.Outage
}

// acknowledge comes after the commit. Dying between the two costs one redelivery, which the
// recorded id absorbs; the other order would lose the event.
func (l *loop) acknowledge(t *tenure, id wire.EntryID) {
	if t.lost {
		return
	}
	if t.acks = append(t.acks, id); len(t.acks) >= group.MaxIDs {
		l.reading.ackAt = l.now
	} else if l.reading.ackAt.IsZero() {
		l.reading.ackAt = l.now.Add(ackDelay)
	}
}

func (l *loop) read() {
	r := &l.reading
	if r.stepping {
		return
	}
	chores, acks, reads := l.due(r.choresAt), !r.ackAt.IsZero() && l.due(r.ackAt), l.reads()
	if chores {
		r.choresAt = l.now.Add(min(time.Second, l.ShardLease/4, cmp.Or(l.ClaimAfter/4, time.Second)))
	}
	if acks {
		r.ackAt = time.Time{}
	}
	round := stepped{began: l.now}
	for _, t := range l.tenures {
		if t.lost || t.state > closing {
			continue
		}
		if l.due(t.retryAt) && (chores || t.state == fresh || reads[t] > 0 || acks && len(t.acks) > 0) {
			round.tenures, round.steps = append(round.tenures, t), append(round.steps, l.step(t, reads[t], chores))
		}
		if acks && len(t.acks) > 0 {
			r.ackAt = t.retryAt
			if r.ackAt.Before(l.now) {
				r.ackAt = l.now
			}
		}
	}
	if r.stepping = len(round.steps) > 0; !r.stepping {
		l.due(r.choresAt)
		l.watch()
		return
	}
	l.start(func() result {
		round.pages = group.Run(l.talking, l.Redis, round.steps)
		return round
	})
}

// reads shares each stream's appetite among the next of its shards that have entries.
func (l *loop) reads() (reads map[*tenure]int) {
	r := &l.reading
	if r.examining > 0 {
		return nil
	}
	var chosen []*tenure
	for i, from := 0, r.turn; i < len(l.tenures) && len(chosen) < r.width; i++ {
		at := (from + i) % len(l.tenures)
		if t := l.tenures[at]; t.exhausted == "" && l.hungry(t) && l.due(t.retryAt) {
			chosen, r.turn = append(chosen, t), at+1
		}
	}
	if len(chosen) == 0 {
		return nil
	}
	shares := make([]int, len(l.streams))
	for _, t := range chosen {
		shares[t.stream.index]++
	}
	reads = make(map[*tenure]int, len(chosen))
	for _, t := range chosen {
		reads[t] = max(l.scheduler.ReadCount(t.stream.index)/shares[t.stream.index], 1)
	}
	return reads
}

func (l *loop) hungry(t *tenure) bool {
	return t.state <= open && l.scheduler.ReadCount(t.stream.index) > 0
}

func (l *loop) step(t *tenure, read int, chores bool) group.Step {
	n := min(len(t.acks), group.MaxIDs)
	step := group.Step{
		Session: t.session, Ack: t.acks[:n:n], Read: read, Revision: t.stream.control.Revision, Chores: chores,
		Exhausted: t.exhausted,
	}
	t.acks, t.stepping = t.acks[n:], true
	if chores {
		step.KeepAlive = t.heldIDs()
		// No wait notices an entry that a competitor has abandoned, or a group that was set back.
		if t.exhausted != "" && l.reading.examining == 0 && l.hungry(t) {
			step.Read = 1
		}
	}
	return step
}

type stepped struct {
	began   time.Time
	tenures []*tenure
	steps   []group.Step
	pages   []group.Page
}

func (r stepped) arrive(l *loop) {
	l.reading.stepping = false
	var err error
	for i, page := range r.pages {
		if !errors.Is(page.Err, group.ErrLost) {
			err = cmp.Or(err, page.Err)
		}
		l.obey(r.tenures[i].stream, page.Control)
	}
	retryAt := l.now.Add(l.observe(l.reading.outage, err))

	pages := make([][]execute.Page, len(l.streams))
	for i, t := range r.tenures {
		step, page := r.steps[i], r.pages[i]
		switch t.stepping = false; {
		case errors.Is(page.Err, group.ErrLost):
			if l.lose(t); errors.Is(page.Err, group.ErrWentBack) {
				t.logWentBack()
			}
		case page.Err != nil:
			t.retryAt = retryAt
			for _, id := range step.Ack {
				l.acknowledge(t, id)
			}
		default:
			t.leaseUntil = r.began.Add(l.ShardLease)
			if entries := l.advance(t, step, page); len(entries) > 0 {
				pages[t.stream.index] = append(pages[t.stream.index], execute.Page{Ownership: t.source, Session: t.session, Entries: entries})
			}
		}
	}
	l.reading.resize(r)
	for i, st := range l.streams {
		if len(pages[i]) > 0 {
			l.reading.examining++
			start, look := st.control.Start, st.look
			l.start(func() result {
				if err := st.Complete(l.running, pages[i]); err != nil {
					return incomplete{pages[i], err}
				}
				return examined{st, st.Examine(l.running, pages[i], start, look), look}
			})
		}
	}
	l.watch()
}

// advance takes in a step that succeeded, and returns the entries that are new.
func (l *loop) advance(t *tenure, step group.Step, page group.Page) []group.Entry {
	if t.state == fresh {
		t.state = open
		l.tell(schedule.Opened{Ownership: t.source, Stream: t.stream.index})
	}
	if step.Read > 0 {
		t.exhausted = page.Exhausted
	}
	if !t.stream.Unordered {
		return page.Entries
	}
	entries := slices.DeleteFunc(page.Entries, func(e group.Entry) bool {
		known := t.held[e.ID] // our own keep-alive was late
		t.held[e.ID] = true
		return known
	})
	for _, id := range step.Ack {
		delete(t.held, id)
	}
	return entries
}

// resize reads more shards at once while they have little. Each returns at least one entry, so it
// reads fewer while entries are large.
func (r *reading) resize(round stepped) {
	asked, got, largest := 0, 0, 1
	for i, page := range round.pages {
		asked, got = asked+round.steps[i].Read, got+len(page.Entries)
		for _, e := range page.Entries {
			largest = max(largest, e.Size, e.Fields.Size())
		}
	}
	if asked == 0 {
		return
	}
	if r.width *= 2; 2*got > asked {
		r.width = leastWidth
	}
	r.width = max(min(r.width, mostWidth, roundBytes/largest), 1)
}

type examined struct {
	stream *stream
	events []schedule.Event
	looked bool
}

func (r examined) arrive(l *loop) {
	if l.reading.examining--; r.looked {
		r.stream.look = slices.ContainsFunc(r.events, func(e schedule.Event) bool { return worthLooking(e.Found) })
	}
	if l.running.Err() == nil { // or decoding may have been cut short
		l.tell(schedule.Arrived(r.events))
	}
}

// incomplete pages never reach the scheduler. Their shards are taken afresh, and so read them again.
type incomplete struct {
	pages []execute.Page
	err   error
}

func (r incomplete) arrive(l *loop) {
	l.reading.examining--
	if !errors.As(r.err, new(group.Lost)) && l.running.Err() == nil {
		l.observe(l.reading.outage, r.err)
	}
	for _, page := range r.pages {
		if t := l.bySource[page.Ownership]; t != nil {
			l.close(t)
		}
	}
}
