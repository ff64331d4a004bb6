package main

import (
	"context"
	"errors"
	"time"

	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"github.com/tailpost/tailpost/internal/fate/await"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
)

func waitCommand() *cli.Command {
	return &cli.Command{
		Name:      "wait",
		Usage:     "wait until an event has been applied, or until groups have caught up with a stream",
		ArgsUsage: "[EVENT_ID]",
		Description: "The command exits with 1 at the timeout. It also does so as soon as waiting cannot help:\n\n" +
			"  - the event is a dead letter, or is waiting behind one;\n" +
			"  - the event was discarded or skipped, or is not in the outbox;\n" +
			"  - the group is paused or has stopped.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "stream", Usage: "wait for every event committed so far to the stream `NAME`"},
			&cli.StringSliceFlag{
				Name:  "group",
				Usage: "wait only for the group `NAME`; repeatable (default: every group that uses consumerkit or push)",
			},
			&cli.BoolFlag{Name: "caused", Usage: "also wait for every event that the event led to, through handlers"},
			&cli.StringFlag{Name: "timeout", Value: "1m", Usage: "give up after this `DURATION`; 0 means no limit"},
		},
		Action: operate(atMost(1), runWait),
	}
}

// waitReasons are the words for the failures that are findings. Any other means that the command could not work.
var waitReasons = []struct {
	err  error
	word string
}{
	{context.DeadlineExceeded, "timeout"},
	{await.ErrDead, "dead"},
	{await.ErrHeld, "held"},
	{await.ErrPaused, "paused"},
	{await.ErrStopped, "stopped"},
	{await.ErrDiscarded, "discarded"},
	{await.ErrSkipped, "skipped"},
	{await.ErrNoEvent, "no_event"},
	{await.ErrUnknowable, "unknowable"},
}

func runWait(ctx context.Context, c *call, a action.Admin) error {
	hasStream := c.String("stream") != ""
	if hasStream == (c.NArg() == 1) {
		return errors.New("wait for what? Give either an EVENT_ID or --stream NAME")
	}
	if hasStream && c.Bool("caused") {
		return errors.New("--caused follows one event: give an EVENT_ID in place of --stream")
	}
	timeout, err := flagOr(c, "timeout", parseDuration, time.Minute)
	if err != nil {
		return err
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}

	waiting := c.startProgress("waiting")
	result, err := waitAsAsked(ctx, c, a)
	waiting.stop()
	if err != nil {
		return showWaitFailure(c, err)
	}
	result.Done = true
	return show(c, result, func() { sayDone(c, result) })
}

func waitAsAsked(ctx context.Context, c *call, a action.Admin) (await.Result, error) {
	request := await.Request{Groups: c.StringSlice("group")}
	if stream := c.String("stream"); stream != "" {
		return await.Result{Stream: stream}, waitForStream(ctx, a, stream, request)
	}
	eventID := c.Args().First()
	source, err := a.AtSourceOf(ctx, eventID)
	if err != nil {
		return await.Result{}, err
	}
	a.Servers = source
	err = await.NewWatcher(a.DB, a.Redis).Event(ctx, eventID, request)
	if err != nil || !c.Bool("caused") {
		return await.Result{EventID: eventID}, err
	}
	return waitForCaused(ctx, a, eventID, request.Groups)
}

// waitForStream waits for the events of every source of the stream.
func waitForStream(ctx context.Context, a action.Admin, stream string, request await.Request) error {
	reach, err := a.Reach(ctx, status.Scope{Streams: []string{stream}})
	if err != nil {
		return err
	}
	// A Redis that is silent now may answer in time.
	var gaps []status.Gap
	for _, gap := range reach.SourceGaps() {
		if gap.Kind != status.SilentRedis {
			gaps = append(gaps, gap)
		}
	}
	if err := status.Refuse(gaps); err != nil {
		return err
	}

	waits, ctx := errgroup.WithContext(ctx)
	for _, source := range reach.Sources {
		waits.Go(func() error { return await.NewWatcher(source.DB, a.Redis).Stream(ctx, stream, request) })
	}
	return waits.Wait()
}

func sayDone(c *call, result await.Result) {
	switch {
	case result.Stream != "":
		c.say("The groups have caught up with stream %q.", result.Stream)
	case c.Bool("caused"):
		c.say("Event %q is done, and so are the %d event(s) that it caused.", result.EventID, result.Caused)
	default:
		c.say("Event %q is done.", result.EventID)
	}
	if result.Delayed > 0 {
		c.say("It also caused %d delayed event(s), which are not due yet.", result.Delayed)
	}
}

func showWaitFailure(c *call, err error) error {
	failure, isFailure := errors.AsType[*await.Failure](err)
	if !isFailure {
		return err
	}
	for _, reason := range waitReasons {
		if !errors.Is(failure, reason.err) {
			continue
		}
		result := await.Result{
			Reason:  reason.word,
			EventID: failure.EventID,
			Stream:  failure.Stream,
			Group:   failure.Group,
			Detail:  failure.Detail,
		}
		if err := show(c, result, func() { c.say("Not done: %v.", failure) }); err != nil {
			return err
		}
		return errTrouble
	}
	return err
}
