package lane

import (
	"maps"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// A sweep visits every stream, a share of them at each tick.
type sweep struct {
	began time.Time
	// remaining has the names of the streams that it has yet to visit.
	remaining []string
}

const (
	// sweepPerStream is how much each stream adds to the period of sweeps, between the bounds in wire.Timings.
	sweepPerStream = 5 * time.Millisecond
	// leastSweepShare is how many streams a tick visits at least, if so many remain.
	leastSweepShare = 250
)

// upkeep notices what no event would reveal: changed settings, new groups, entries that have aged, and a quiet stream
// that Redis has lost.
func (t *Table) upkeep() {
	t.mainPathWaits = false
	if t.hasPassed(t.timings.SettingsRefresh, t.refreshedAt) {
		t.agenda.add(t.refreshSettings)
	}
	t.agenda.add(t.sweepOn)
}

// hasPassed reports whether this tick is the nearest to the end of a period, or later than that.
func (t *Table) hasPassed(period time.Duration, since time.Time) bool {
	return t.now.Sub(since) > period-t.timings.UpkeepTick/2
}

// refreshSettings reads the settings, and visits the streams that they move to other keys.
func (t *Table) refreshSettings() {
	ask(t, ReadSettings{}, func(current SettingsRead) {
		if current.Err != nil {
			t.agenda.fail(current.Err)
			return
		}
		t.refreshedAt = t.now
		t.retained = current.Retained
		t.visit(t.applySettings(current.Settings))
	})
}

// applySettings replaces the settings. It returns the streams that are new, or that want another number of keys.
func (t *Table) applySettings(settings wire.SettingsByStream) []*stream {
	var changed []string
	for name, next := range settings {
		if t.streams[name] == nil || next.Keys() != t.keysWanted(name) {
			changed = append(changed, name)
		}
	}
	slices.Sort(changed)
	t.settings = settings

	for _, name := range changed {
		s := t.streams[name]
		if s == nil {
			t.openStream(name)
		} else if t.keysWanted(name) == 0 {
			s.owed = wire.Later(s.owed, t.cursor)
		}
	}
	return t.streamsNamed(changed)
}

// sweepOn visits the next share of the sweep, and every stream that is on its way to other keys. The end of a sweep
// saves the table.
func (t *Table) sweepOn() {
	count := len(t.streams)
	period := min(max(time.Duration(count)*sweepPerStream, t.timings.ShortestSweep), t.timings.LongestSweep)
	if len(t.sweep.remaining) == 0 && t.hasPassed(period, t.sweep.began) {
		t.sweep = sweep{began: t.now, remaining: t.streamNames()}
	}

	ticksPerSweep := max(int(t.timings.LongestSweep/t.timings.UpkeepTick), 1)
	share := max(count/ticksPerSweep+1, leastSweepShare)
	share = min(share, len(t.sweep.remaining))
	names := slices.Clone(t.sweep.remaining[:share])
	t.sweep.remaining = t.sweep.remaining[share:]

	names = slices.AppendSeq(names, maps.Keys(t.moving))
	slices.Sort(names)
	names = slices.Compact(names)
	t.visit(t.streamsNamed(names))

	// With no stream to visit, the checkpoint may still have moved.
	if len(t.sweep.remaining) == 0 && (len(names) > 0 || count == 0) {
		t.agenda.add(t.save)
	}
}

func (t *Table) visitAll() {
	t.visit(t.streamsNamed(t.streamNames()))
}

// visit moves the streams towards the keys that their settings ask for, and then checks their lanes.
func (t *Table) visit(streams []*stream) {
	if len(streams) == 0 {
		return
	}
	t.move(streams)
	t.agenda.add(func() { t.check(t.checkableLanes(streams)) })
}

// checkableLanes returns those of the streams' lanes that have a key, and whose time has come.
func (t *Table) checkableLanes(streams []*stream) []*lane {
	var lanes []*lane
	for _, s := range streams {
		for _, l := range s.lanes {
			if l.hasKey() && l.state != halted && l.state != clearing && !l.retryAt.After(t.now) {
				lanes = append(lanes, l)
			}
		}
	}
	return lanes
}
