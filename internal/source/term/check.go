package term

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// maxChecked bounds a turn of the loop.
const maxChecked = 1000

// check has Redis check the lanes' markers, restore their groups and trim them. A lane whose marker
// is unexpected resumes from what was found, and is checked once more.
func (t *term) check(ctx context.Context, lanes []*lane.Lane) error {
	for some := range slices.Chunk(lanes, maxChecked) {
		resumed, err := t.resume(ctx, t.checkAndTrim(ctx, some))
		if err != nil {
			return err
		}
		for _, again := range t.checkAndTrim(ctx, resumed) {
			t.table.Unsettled(again.Lane)
		}
	}
	if lane.HaveNewGroups(lanes) {
		return t.save(ctx)
	}
	return nil
}

func (t *term) checkAndTrim(ctx context.Context, lanes []*lane.Lane) (surprises []lane.Sighting) {
	orders, table := make([]window.Tend, len(lanes)), t.lanes()
	for i, l := range lanes {
		orders[i] = table.Check(l)
	}
	outcomes := t.window.Tend(ctx, orders)
	if table = t.lanes(); ctx.Err() != nil {
		return nil
	}
	for i, found := range outcomes {
		if table.Checked(lanes[i], found) {
			surprises = append(surprises, lane.Sighting{Lane: lanes[i], Marker: found.Marker})
		}
	}
	return surprises
}

func (t *term) resume(ctx context.Context, sightings []lane.Sighting) (resumed []*lane.Lane, err error) {
	tokens, err := t.tokens(ctx, sightings)
	if err != nil {
		return nil, err
	}
	var lost []*lane.Lane
	var resets []window.Reset
	for _, s := range sightings {
		batch, _ := s.Batch()
		token, logged := tokens[batch]
		switch l := s.Lane; t.table.Resume(s, uuid.NullUUID{UUID: token, Valid: logged}) {
		case lane.FromMarker:
			resumed = append(resumed, l)
		case lane.FromFloor:
			lost, resets = append(lost, l), append(resets, window.Reset{Key: l.Key(), Seen: s.Marker, To: l.Floor.Marker(l.Era())})
		case lane.NotNow:
		}
	}
	if len(lost) == 0 {
		return resumed, nil
	}

	// The floor and the groups are committed before the first append, or a crash could leave
	// entries in Redis that nothing would ever refill. It also shows that the floor is current.
	if err := t.confirm(ctx); err != nil {
		return nil, err
	}
	for i, err := range t.window.Reset(ctx, resets) {
		if l := lost[i]; err == nil {
			t.table.Restart(l, l.Floor)
			resumed = append(resumed, l)
		} else if ctx.Err() == nil {
			t.lanes().Failed(l, err)
		}
	}
	return resumed, nil
}

func (t *term) tokens(ctx context.Context, sightings []lane.Sighting) (map[int64]uuid.UUID, error) {
	var batches []int64
	for _, s := range sightings {
		if batch, ok := s.Batch(); ok {
			batches = append(batches, batch)
		}
	}
	if len(batches) == 0 {
		return map[int64]uuid.UUID{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.Timings.PostgresSilence)
	defer cancel()
	tokens, err := batchlog.Tokens(ctx, t.DB, t.table.Known(), batches)
	if err != nil {
		return nil, fmt.Errorf("check markers against the log: %w", err)
	}
	return tokens, nil
}

// clear takes a step of deleting the entries that outlived a removal, and that the refill repeats.
// Only the outbox can tell them from those of other writers.
func (t *term) clear(ctx context.Context, l *lane.Lane) error {
	found, rest, err := window.Scan(ctx, t.redis, l.Key(), l.Again(), window.Match{})
	if err != nil {
		t.lanes().Failed(l, err)
		return nil
	}
	ids := make([]string, len(found))
	for i, entry := range found {
		ids[i] = wire.MakeStorable(entry.EventID, wire.MaxName+1)
	}
	bounded, cancel := context.WithTimeout(ctx, t.Timings.PostgresSilence)
	defer cancel()
	written, err := batchlog.Written(bounded, t.DB, l.Stream, ids)
	if err != nil {
		return fmt.Errorf("look up entries in the outbox: %w", err)
	}
	slices.Sort(written)
	own := slices.DeleteFunc(found, func(entry window.Found) bool {
		_, ok := slices.BinarySearch(written, entry.EventID)
		return !ok
	})
	if _, err := t.window.Delete(ctx, l.Key(), l.Marker(), own); err != nil {
		t.lanes().Failed(l, err)
	} else {
		t.table.Cleared(l, rest)
	}
	return nil
}
