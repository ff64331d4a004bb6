package lane

import "github.com/tailpost/tailpost/internal/wire"

// A resumption finds where lanes go on from after a check has found unexpected markers. Redis may have lost the key or
// gone back to a snapshot, another relay may have got further, or Postgres may have failed over to a shorter log.
type resumption struct {
	table     *Table
	surprises []surprise

	// logged has, by number, those of the markers' batches that the log has.
	logged map[int64]wire.Position
	// lost are the lanes whose marker is of no use, and which are refilled from their floor.
	lost []surprise
	// gaps has the answers to the requests that a lost lane cannot meet.
	gaps map[*lane][]wire.Gap
	// resumed are the lanes that know their marker again.
	resumed []*lane
}

// resume has each lane go on from its marker if that can be trusted, and otherwise from its floor.
//
// A lane's floor and groups are committed before its marker is reset, and so before the first append of its refill.
// Otherwise a crash could leave entries in Redis that nothing would ever refill. The save also shows that the floor is
// current, and not that of a relay which has been replaced.
func (t *Table) resume(surprises []surprise) {
	r := &resumption{table: t, surprises: surprises, logged: map[int64]wire.Position{}, gaps: map[*lane][]wire.Gap{}}
	t.agenda.add(r.findBatches, r.judgeMarkers, r.confirmFloors, r.lowerFloors, r.resetMarkers, r.checkAgain)
}

// findBatches asks Postgres for the tokens that would show the markers to be of this log.
func (r *resumption) findBatches() {
	var batches []int64
	for _, s := range r.surprises {
		if p, ok := s.marker.Position(s.lane.Era()); ok {
			batches = append(batches, p.Batch)
		}
	}
	if len(batches) == 0 {
		return
	}

	t := r.table
	ask(t, FindBatches{Anchor: t.furthestKnown(), Batches: batches}, func(found BatchesFound) {
		if found.Err != nil {
			t.agenda.fail(found.Err)
			return
		}
		for _, p := range found.Positions {
			r.logged[p.Batch] = p
		}
	})
}

func (r *resumption) judgeMarkers() {
	for _, s := range r.surprises {
		r.judgeMarker(s)
	}
}

// judgeMarker trusts a marker that is a position of this log, at or above the lane's floor.
func (r *resumption) judgeMarker(s surprise) {
	t := r.table
	l := s.lane
	at, wellFormed := s.marker.Position(l.Era())
	if !wellFormed {
		// The key has no marker, or one from before a replay or a change of shards.
		r.lost = append(r.lost, s)
		return
	}

	batch, isLogged := r.logged[at.Batch]
	// The head and the floor stay valid after their batches have been pruned from the log.
	isOurs := at == l.Head || at == l.Floor || (isLogged && batch.Token == at.Token)
	// An older marker whose batch has been pruned cannot be verified. But it is no sign of a copy of the database:
	// a copy's marker may have a lower batch number, but its time would be recent.
	wasPruned := !isLogged && at.Before(l.Floor) && !at.Time().After(l.Floor.Time())
	if !isOurs && !wasPruned {
		// One foreign marker may be left from before a restore. Another soon after means that someone else writes them.
		suspectsCopy := l.losses.noteForeignMarker(s.marker, t.now)
		if suspectsCopy {
			t.haltAsCloned(l)
			return
		}
	}

	switch {
	case !isOurs || at.Before(l.Floor):
		r.lost = append(r.lost, s)
	case t.furthestKnown().Before(at):
		// Another relay got further. That is believed once this relay's own reading of the log has got there.
		t.postpone(l)
	default:
		r.restart(l, at)
	}
}

// confirmFloors saves the lanes in Postgres, even if nothing has changed. If that fails, the term ends.
func (r *resumption) confirmFloors() {
	if len(r.lost) > 0 {
		r.table.confirm()
	}
}

// lowerFloors lowers the floors of the lost lanes as far as their groups have asked.
func (r *resumption) lowerFloors() {
	for _, s := range r.lost {
		if s.requests != "" {
			r.table.agenda.add(func() { r.lowerFloor(s.lane, s.requests.List()) })
		}
	}
}

// lowerFloor ends the term if it fails, since it is then not known which floor Postgres has.
func (r *resumption) lowerFloor(l *lane, requests []wire.Request) {
	t := r.table
	// The groups of a stream that drops its oldest entries put up with gaps anyway.
	if t.limit(l).Drop {
		for i := range requests {
			requests[i].AcceptsGap = true
		}
	}
	ask(t, LowerFloor{Lane: l.saved, Requests: requests}, func(lowered FloorLowered) {
		if lowered.Err != nil {
			t.agenda.fail(lowered.Err)
			return
		}
		l.Floor = lowered.Floor
		l.saved.Floor = lowered.Floor
		r.gaps[l] = lowered.Gaps
	})
}

// resetMarkers puts the marker of each lost lane at its floor.
func (r *resumption) resetMarkers() {
	if len(r.lost) == 0 {
		return
	}
	resets := make([]wire.Reset, len(r.lost))
	for i, s := range r.lost {
		l := s.lane
		resets[i] = wire.Reset{
			Key:      l.key,
			Seen:     s.marker,
			To:       l.Floor.Marker(l.Era()),
			Answered: s.requests,
			Gaps:     r.gaps[l],
		}
	}

	ask(r.table, ResetMarkers{Resets: resets}, func(reset MarkersReset) {
		for i, err := range reset.Errs {
			l := r.lost[i].lane
			if err != nil {
				r.table.holdForRedisError(l, err)
				continue
			}
			r.restart(l, l.Floor)
		}
	})
}

// restart notes that the lane's marker is at the position.
func (r *resumption) restart(l *lane, from wire.Position) {
	t := r.table
	// markerAt is where this relay last left the marker, so going on from before it means that Redis lost entries.
	if from.Before(l.markerAt) {
		t.tell(News{Kind: Refilling, Key: l.key})
		l.losses.noteLoss(t.now, t.memory.Evicting, l.length)
	}
	l.losses.foreignMarker = ""
	l.resumeAt(from)
	r.resumed = append(r.resumed, l)
}

// checkAgain confirms the markers and restores the groups. A lane whose marker has moved yet again tries later.
func (r *resumption) checkAgain() {
	r.table.checkAndTrim(r.resumed, func(surprises []surprise) {
		for _, s := range surprises {
			r.table.postpone(s.lane)
		}
	})
}
