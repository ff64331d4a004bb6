package status

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// facts are what the servers have answered, before any conclusion is drawn. A map has no entry for what could not be
// read. Nothing in this file does I/O.
type facts struct {
	// These come from the catalog.
	catalog catalog.State
	// lanes has catalog.Lanes by stream.
	lanes map[string][]wire.Lane
	// relay is the working relay's name. It is empty if there is none.
	relay string

	// These come from Redis.
	nodes     []redisrun.Node
	unwritten []group.Name
	// absentSources are the streams' other sources that have no working relay.
	absentSources []string
	// surveys has one for each of a stream's keys, by shard. So surveys[s][i] describes the key of lanes[s][i].
	surveys map[string][]window.Survey
	// blockers is by stream.
	blockers map[string]Blocker
	// controls has only the groups of streams that another source feeds too.
	controls map[group.Name]wire.Control
	reports  map[group.Name]group.Reports
	// recoveries is nil if Redis has failed.
	recoveries map[group.Name]Recovery

	// These come from the outbox and the log.
	restored bool
	// backlogs may have several parts for one stream, which add up.
	backlogs []batchlog.Backlog
	// backlogUncounted has the streams of which a part could not be counted by shard.
	backlogUncounted map[string]bool
	delayed          []batchlog.Backlog
	rates            map[string]float64
	// lags has only the groups whose lag Redis could not count.
	lags map[group.Name]loggedLag

	// These come from the places in which consumers store things.
	letters map[group.Name]int64
	// lettersComplete is false if any of those places failed to count its dead letters.
	lettersComplete bool
	homes           map[group.Name]home
	// censuses has only the groups for which needsCensus is true, and of those only the ones that could be counted.
	censuses map[group.Name]group.Census

	failures failures
}

// failures say why some figures are unknown.
type failures struct {
	// redis is why Redis could not be reached, or could not describe a key.
	redis error
	// nodes is why Redis did not describe itself. Some services forbid INFO.
	nodes error
	// stored is why dead letters or parked events could not be counted.
	stored error
}

// ofGroups returns a failure that leaves some figure of a group unknown, or nil.
func (f failures) ofGroups() error { return cmp.Or(f.redis, f.stored) }

// A loggedLag is the log's count of a group's unread events, on the shards on which Redis could not count them.
type loggedLag struct {
	known  bool
	events int64
	// replaces is the rough count that Redis gave for those shards.
	replaces int64
}

// A home is a database within reach in which a group has recorded ids.
type home struct {
	identity string
	// keysWait means that some key of the group waits there, behind a parked event or a dead letter.
	keysWait bool
}

func newFacts(state catalog.State) *facts {
	f := &facts{
		catalog:          state,
		lanes:            map[string][]wire.Lane{},
		surveys:          map[string][]window.Survey{},
		blockers:         map[string]Blocker{},
		reports:          map[group.Name]group.Reports{},
		backlogUncounted: map[string]bool{},
		lags:             map[group.Name]loggedLag{},
		letters:          map[group.Name]int64{},
		homes:            map[group.Name]home{},
		censuses:         map[group.Name]group.Census{},
	}
	for _, lane := range state.Lanes {
		f.lanes[lane.Stream] = append(f.lanes[lane.Stream], lane)
	}
	return f
}

// streamNames returns, in order, every stream that the facts mention so far.
func (f *facts) streamNames() []string {
	names := slices.Collect(maps.Keys(f.lanes))
	names = slices.AppendSeq(names, maps.Keys(f.catalog.Settings))
	names = slices.AppendSeq(names, maps.Keys(f.catalog.Declared))
	for _, part := range slices.Concat(f.backlogs, f.delayed) {
		names = append(names, part.Stream)
	}
	for name := range f.letters {
		names = append(names, name.Stream)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// groupNames returns every group that the facts mention so far, in the order of their streams and then their names.
func (f *facts) groupNames() []group.Name {
	known := map[group.Name]bool{}
	for stream, groups := range f.catalog.Declared {
		for _, name := range groups {
			known[group.Name{Stream: stream, Group: name}] = true
		}
	}
	for _, lane := range f.catalog.Lanes {
		for _, name := range lane.Groups {
			known[group.Name{Stream: lane.Stream, Group: name}] = true
		}
	}
	for stream, surveys := range f.surveys {
		for _, survey := range surveys {
			for _, g := range survey.Groups {
				known[group.Name{Stream: stream, Group: g.Name}] = true
			}
		}
	}
	for name := range f.letters {
		known[name] = true
	}
	return slices.SortedFunc(maps.Keys(known), func(a, b group.Name) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Group, b.Group))
	})
}

// shards returns how many keys a stream is written to now.
func (f *facts) shards(stream string) int {
	lanes := f.lanes[stream]
	if len(lanes) == 0 {
		return 0
	}
	return lanes[0].Shards
}

// sources returns the ids of the databases that have a marker on any of a stream's keys.
func (f *facts) sources(stream string) []string {
	ids := []string{}
	for _, survey := range f.surveys[stream] {
		for _, source := range survey.Sources {
			if !slices.Contains(ids, source.ID) {
				ids = append(ids, source.ID)
			}
		}
	}
	return ids
}

// isSurveyed reports whether Redis has described all of a stream's keys.
func (f *facts) isSurveyed(stream string) bool {
	surveys := f.surveys[stream]
	return len(surveys) > 0 && !slices.ContainsFunc(surveys, Unanswered)
}

// progress yields each shard that has the group, with the group's progress on it.
func (f *facts) progress(name group.Name) iter.Seq2[int, window.Group] {
	return func(yield func(int, window.Group) bool) {
		for shard, survey := range f.surveys[name.Stream] {
			for _, g := range survey.Groups {
				if g.Name == name.Group && !yield(shard, g) {
					return
				}
			}
		}
	}
}

// isAtHome reports whether the database that a group uses now is within reach. A group that has moved to another
// database leaves its ids behind, so having them is not enough.
func (f *facts) isAtHome(name group.Name) bool {
	found, hasIDs := f.homes[name]
	if !hasIDs {
		return false
	}
	reported := f.reports[name].Census
	return reported == nil || reported.Database == found.identity
}

// needsCensus reports whether a group's parked events have to be counted in its database. That is costly, so it is
// done only if there are some, and no running consumer has a count of them in Redis.
func (f *facts) needsCensus(name group.Name) bool {
	reports := f.reports[name]
	isReported := len(reports.Members) > 0 && reports.Census != nil
	return f.isAtHome(name) && f.homes[name].keysWait && !isReported
}
