package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/window"
)

// A home is a database within reach in which a group has recorded ids.
type home struct {
	store.Operator
	identity string
	keysWait bool
}

// addStored fills in what groups keep outside their streams. That is counted where it is within
// reach, taken from the consumers' reports where it is not, and otherwise unknown.
func (r report) addStored(ctx context.Context, redisUp bool) (err error) {
	stores := r.Letters()
	if !redisUp {
		stores = stores[:len(stores)-1]
	}
	letters := map[group.Name]int64{}
	for _, store := range stores {
		counts, failed := store.Counts(ctx, deadletter.Filter{})
		err = cmp.Or(err, failed)
		for _, c := range counts {
			r.stream(c.Stream).addGroup(c.Group)
			letters[group.Name{Stream: c.Stream, Group: c.Group}] += c.Letters
		}
	}
	counted := err == nil

	var names []group.Name
	for _, s := range r.streams {
		for _, g := range s.Groups {
			names = append(names, group.Name{Stream: s.Name, Group: g.Name})
		}
	}
	homes, failed := r.homes(ctx, names)
	err = cmp.Or(err, failed)
	reports := make([]group.Reports, len(names))
	if redisUp {
		reports = group.ReadReports(ctx, r.Redis, names)
	}

	for i, name := range names {
		g, said := r.stream(name.Stream).Group(name.Group), reports[i]
		g.addMembers(said)
		h, resident := homes[name]
		// A group that has moved to another database leaves its ids behind.
		resident = resident && (said.Census == nil || said.Census.Database == h.identity)
		switch {
		case resident && h.keysWait && len(said.Members) == 0:
			census, failed := h.Census(ctx, name)
			if g.addCensus(census); failed != nil {
				g.Unknown, err = append(g.Unknown, parkedFigures...), failed
			}
		case said.Census != nil:
			g.addCensus(*said.Census)
			g.ReportedSeconds = said.CensusAge.Seconds()
		case !resident:
			g.Unknown = append(g.Unknown, parkedFigures...)
		}
		switch inRedis := said.Census != nil && said.Census.Database == ""; {
		case counted && (resident || inRedis || said.Census == nil && letters[name] > 0):
			g.DeadLetters = letters[name]
		case said.Census == nil:
			g.Unknown = append(g.Unknown, DeadLetters)
		}
	}
	return err
}

func (r report) homes(ctx context.Context, names []group.Name) (homes map[group.Name]home, err error) {
	homes = map[group.Name]home{}
	for _, o := range r.Parking() {
		identity, failed := o.Identity(ctx)
		if failed != nil {
			err = failed
			continue
		}
		residents, failed := o.Residents(ctx, names)
		waiting, failedToo := o.Waiting(ctx)
		if failed = cmp.Or(failed, failedToo); failed != nil {
			err = failed
			continue
		}
		for _, name := range residents {
			homes[name] = home{o, identity, slices.Contains(waiting, name)}
		}
	}
	return homes, err
}

func (g *Group) addCensus(c group.Census) {
	g.DeadLetters, g.Parked, g.Due, g.HeldKeys, g.Oldest = c.DeadLetters, c.Parked, c.Due+c.Retries, c.HeldKeys, c.Oldest
	g.HeldEvents = c.Parked - c.Due
}

// A consumer that runs is heard from every second. One that has crashed is still listed for a while.
const runningWithin = 3 * time.Second

func (g *Group) addMembers(said group.Reports) {
	g.Members = append(g.Members, said.Members...)
	for _, m := range g.Members {
		if !m.Unavailable.IsZero() && (g.Outage.Since.IsZero() || m.Unavailable.Before(g.Outage.Since)) {
			g.Outage = Outage{m.Unavailable.UTC(), m.Error}
		}
	}
	if !g.Paused && g.Start.IsZero() || said.Err != nil {
		return
	}
	if i := slices.IndexFunc(g.consumers, func(c window.Consumer) bool {
		return c.Idle < runningWithin && !slices.ContainsFunc(g.Members, func(m group.Report) bool { return m.Name == c.Name })
	}); i >= 0 {
		g.NotInForce = "consumer " + quote(g.consumers[i].Name) + " sends no reports, so unless it has only just started or stopped, it is of an older release or another client, and ignores it"
	}
}
