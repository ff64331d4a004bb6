package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
)

func eventsCommand() *cli.Command {
	flags := []cli.Flag{
		&cli.StringFlag{Name: "key", Usage: "list the events with this `KEY`"},
		&cli.StringFlag{Name: "correlation", Usage: "list the event with this `ID`, and every event that it led to"},
		&cli.StringFlag{Name: "stream", Usage: "only those of the stream `NAME`"},
		&cli.StringFlag{Name: "type", Usage: "only those of this `TYPE`"},
		&cli.StringFlag{Name: "limit", Value: "20", Usage: "list at most `N` events"},
		&cli.StringFlag{Name: "before", Usage: "continue from this `PLACE`, which the previous page printed"},
	}
	return &cli.Command{
		Name:  "events",
		Usage: "list events by key or correlation id, newest first, with their state in each group",
		Description: "An event can be found until the relay's --retention has passed. It can also be found for as long as\n" +
			"it is delayed, parked or a dead letter. The command exits with 1 if it finds no event.",
		Flags:  append(flags, timeRangeFlags("written")...),
		Action: operate(noArgs, listEvents),
	}
}

func listEvents(ctx context.Context, c *call, a action.Admin) error {
	search, err := searchFromFlags(c)
	if err != nil {
		return err
	}
	searching := c.startProgress("searching")
	search.Progress = searching.set
	answering, gaps := a.Answering(ctx)
	page, err := answering.Events(ctx, search)
	searching.stop()
	if err != nil {
		return err
	}
	if err := show(c, page, func() { render.Events(os.Stdout, page.Events) }); err != nil {
		return err
	}

	if page.More {
		c.tell("There are more events that are delayed, parked, dead or from another source: raise --limit.")
	}
	if page.Next > 0 {
		c.tell("There are more: add --before %d, or raise --limit.", page.Next)
	}
	if len(page.Events) == 0 && page.Next == 0 {
		tellIfMistyped(ctx, c, a)
		return cmp.Or(c.tellGaps(gaps), errTrouble)
	}
	return c.tellGaps(gaps)
}

func searchFromFlags(c *call) (status.Search, error) {
	hasKey := c.String("key") != ""
	hasCorrelation := c.String("correlation") != ""
	if hasKey == hasCorrelation {
		return status.Search{}, errors.New("which events? Give either --key KEY or --correlation ID")
	}
	since, until, timeErr := timeRange(c)
	limit, limitErr := countFlag(c, "limit", 10_000)
	before, beforeErr := flagOr(c, "before", parseCount, 0)
	search := status.Search{
		Key:         c.String("key"),
		Correlation: c.String("correlation"),
		Stream:      c.String("stream"),
		Type:        c.String("type"),
		Since:       since,
		Until:       until,
		Limit:       limit,
		Before:      before,
	}
	return search, errors.Join(timeErr, limitErr, beforeErr)
}
