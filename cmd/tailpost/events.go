package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
)

func timeFlags(what string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "since", Usage: "only those " + what + " from this `TIME` on, like 2h or '2026-03-01 14:30'"},
		&cli.StringFlag{Name: "until", Usage: "only those " + what + " up to this `TIME`"},
	}
}

func timeRange(c *call) (since, until time.Time, err error) {
	since, err = flagOr(c, "since", parseMoment(-1), time.Time{})
	until, errToo := flagOr(c, "until", parseMoment(-1), time.Time{})
	if err = errors.Join(err, errToo); err == nil && !until.IsZero() && until.Before(since) {
		err = fmt.Errorf("--until is %q, which is before --since: swap them", c.String("until"))
	}
	return since, until, err
}

func eventsCommand() *cli.Command {
	return &cli.Command{
		Name: "events", Usage: "list the events of a key or a chain, newest first, with each group's state",
		Description: "It searches the outbox, which has events for the relay's --retention. Exits 1 if it finds none.",
		Flags: append([]cli.Flag{
			&cli.StringFlag{Name: "key", Usage: "those with this `KEY`"},
			&cli.StringFlag{Name: "correlation", Usage: "the event with this `ID`, and all that followed from it"},
			&cli.StringFlag{Name: "stream", Usage: "only of the stream `NAME`"},
			&cli.StringFlag{Name: "type", Usage: "only of this `TYPE`"},
			&cli.StringFlag{Name: "limit", Value: "20", Usage: "list at most `N`"},
			&cli.StringFlag{Name: "before", Usage: "go on from this `PLACE`, which an earlier page has named"},
		}, timeFlags("written")...),
		Action: operate(0, 0, listEvents),
	}
}

func listEvents(ctx context.Context, c *call, a action.Admin) error {
	s := status.Search{Key: c.String("key"), Correlation: c.String("correlation"), Stream: c.String("stream"), Type: c.String("type")}
	if (s.Key == "") == (s.Correlation == "") {
		return errors.New("which events? Give either --key KEY or --correlation ID")
	}
	var errs [3]error
	s.Since, s.Until, errs[0] = timeRange(c)
	s.Limit, errs[1] = limit(c, "limit", 10_000)
	s.Before, errs[2] = flagOr(c, "before", parseCount, 0)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	page, err := inSteps(c, "searching", func(progress func(float64)) (status.Events, error) {
		s.Progress = progress
		return a.Events(ctx, s)
	})
	if err == nil {
		err = show(c, page, func(page status.Events) { render.Events(os.Stdout, page.Events) })
	}
	if err != nil {
		return err
	}
	if page.Next > 0 {
		c.tell("There are more: add --before %d, or raise --limit.", page.Next)
	} else if len(page.Events) == 0 && s.Stream != "" {
		if current, err := a.Status(ctx); err == nil {
			tellIfMistyped(c, current)
		}
	}
	return troubleIf(len(page.Events) == 0 && page.Next == 0)
}
