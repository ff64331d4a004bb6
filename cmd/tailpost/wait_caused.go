package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/fate/await"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// A handler writes its events in its own database, and they commit before its event counts as applied. So `wait
// --caused` goes a generation at a time: it waits for one, and then searches every database for the next.

// A generation has the ids of some events, by the database that has them.
type generation map[*pgxpool.Pool][]string

// A chain is a wait for all that one event has caused.
type chain struct {
	admin     action.Admin
	databases []status.Database
	// since is when the first event was written.
	since time.Time
	// isSeen guards against a cycle, which headers that were set by hand can make.
	isSeen map[chainLink]bool
	result await.Result
}

type chainLink struct {
	db      *pgxpool.Pool
	eventID string
}

// waitForCaused waits for all that an event has caused. The groups, or all if there are none, have applied it.
func waitForCaused(ctx context.Context, a action.Admin, eventID string, groups []string) (await.Result, error) {
	first, err := a.Trace(ctx, eventID)
	if err != nil {
		return await.Result{}, err
	}
	reach, err := a.Reach(ctx, status.Scope{Streams: []string{first.Stream}})
	if err != nil {
		return await.Result{}, err
	}
	c := &chain{
		admin:     a,
		databases: reach.Databases,
		since:     first.WrittenAt,
		isSeen:    map[chainLink]bool{{db: a.DB, eventID: eventID}: true},
		result:    await.Result{EventID: eventID},
	}

	finished := generation{a.DB: {eventID}}
	for len(finished) > 0 {
		for db, eventIDs := range finished {
			if err := c.checkReach(ctx, db, eventIDs, groups); err != nil {
				return await.Result{}, err
			}
		}
		next, err := c.findNext(ctx, finished)
		if err != nil {
			return await.Result{}, err
		}
		if err := c.waitFor(ctx, next); err != nil {
			return await.Result{}, err
		}
		finished = next
		groups = nil // They were named for the first event only.
	}
	return c.result, nil
}

// checkReach fails unless the command has the database of each group that has applied any of one source's events.
func (c *chain) checkReach(ctx context.Context, source *pgxpool.Pool, eventIDs, groups []string) error {
	servers := status.Servers{DB: source, Redis: c.admin.Redis}
	servers.Consumers = slices.Concat([]*pgxpool.Pool{c.admin.DB}, c.admin.Sources, c.admin.Consumers)
	servers, err := servers.InNamespace(ctx)
	if err != nil {
		return err
	}
	streams, mayHaveWritten, err := groupsThatHandled(ctx, servers, eventIDs, groups)
	if err != nil || len(streams) == 0 {
		return err
	}

	for {
		reach, err := servers.Reach(ctx, status.Scope{Streams: streams})
		if err != nil {
			return err
		}
		gaps := slices.DeleteFunc(reach.StoreGaps(), func(gap status.Gap) bool {
			return gap.Group != "" && !mayHaveWritten[group.Name{Stream: gap.Stream, Group: gap.Group}]
		})
		if len(gaps) == 0 {
			return nil
		}
		// A consumer that has only just started says within a second where its database is.
		willPass := !slices.ContainsFunc(gaps, func(gap status.Gap) bool { return gap.Kind != status.UnplacedGroup })
		if !willPass || !pause.For(ctx, 200*time.Millisecond) {
			return errors.New("it is unknown what the event caused, because this cannot reach " +
				strings.Join(status.Describe(gaps), "; nor "))
		}
	}
}

// groupsThatHandled returns the events' streams, and those of their groups whose handlers may have written events.
func groupsThatHandled(
	ctx context.Context, servers status.Servers, eventIDs, groups []string,
) (streams []string, handled map[group.Name]bool, err error) {
	subjects := make([]*fate.Subject, len(eventIDs))
	for i, eventID := range eventIDs {
		subjects[i] = &fate.Subject{EventID: eventID, Groups: fate.Union(groups)}
	}
	observer := fate.Observer{DB: servers.DB, Redis: servers.Redis}
	if err := observer.Load(ctx, subjects); err != nil {
		return nil, nil, err
	}
	observer.Look(ctx, subjects)

	handled = map[group.Name]bool{}
	for _, subject := range subjects {
		for _, verdict := range subject.Verdicts {
			if !verdict.IsPlain && verdict.State != fate.Skipped {
				streams = append(streams, subject.Event.Stream)
				handled[group.Name{Stream: subject.Event.Stream, Group: verdict.Group}] = true
			}
		}
	}
	return fate.Union(streams), handled, nil
}

func (c *chain) findNext(ctx context.Context, finished generation) (generation, error) {
	var causes []string
	for _, eventIDs := range finished {
		causes = append(causes, eventIDs...)
	}
	next := generation{}
	for _, database := range c.databases {
		caused, err := database.CausedBy(ctx, causes, c.since)
		if err != nil {
			return nil, fmt.Errorf("search database %q for what was caused: %w", database.Name(), err)
		}
		c.result.Delayed += len(caused.Delayed)
		for _, eventID := range caused.Due {
			link := chainLink{db: database.DB, eventID: eventID}
			if !c.isSeen[link] {
				c.isSeen[link] = true
				c.result.Caused++
				next[database.DB] = append(next[database.DB], eventID)
			}
		}
	}
	return next, nil
}

func (c *chain) waitFor(ctx context.Context, events generation) error {
	const eventsAtOnce = 1000
	waits, ctx := errgroup.WithContext(ctx)
	waits.SetLimit(eventsAtOnce)
	for db, eventIDs := range events {
		watcher := await.NewWatcher(db, c.admin.Redis)
		for _, eventID := range eventIDs {
			waits.Go(func() error { return watcher.Event(ctx, eventID, await.Request{MayHaveNoGroup: true}) })
		}
	}
	return waits.Wait()
}
