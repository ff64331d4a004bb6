package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/jsonl"
	"github.com/tailpost/tailpost/outbox"
)

func emitCommand() *cli.Command {
	return &cli.Command{
		Name:      "emit",
		Usage:     "write events to the outbox",
		ArgsUsage: "[STREAM [PAYLOAD]]",
		Description: "If you give a PAYLOAD, the command writes that one event. Otherwise it reads events from standard\n" +
			"input, as JSON Lines, and writes either all of them or none. STREAM and the flags fill in whatever\n" +
			"a line leaves out. A line looks like this:\n\n" +
			`  {"stream": "orders", "key": "7", "type": "order.created", "payload": {"id": 7}}` + "\n\n" +
			"A line may also have event_id, headers, deliver_at and timer. If the payload is a JSON string, its text\n" +
			"is sent. Any other payload is sent as JSON. To send binary data, use payload_base64 instead.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "key", Usage: "the event's `KEY`; events with the same key are handled in order"},
			&cli.StringFlag{Name: "type", Usage: "the event's `TYPE`"},
			&cli.StringFlag{Name: "event-id", Usage: "the event's `ID` (default: a new UUIDv7)"},
			&cli.StringSliceFlag{Name: "header", Usage: "a header, as `NAME=VALUE`"},
			&cli.StringFlag{Name: "deliver-at", Usage: "delay the event until this `TIME`, like 15m or '2026-03-01 14:30'"},
			&cli.StringFlag{Name: "timer", Usage: "with --deliver-at, give the event this `NAME`, replacing any pending one"},
		},
		Action: run(atMost(2), emit),
	}
}

type emitted struct {
	Events int `json:"events"`
	// EventID is set for an event that came as arguments.
	EventID string `json:"event_id,omitempty"`
}

func emit(ctx context.Context, c *call) error {
	event, err := eventFromFlags(c)
	if err != nil {
		return err
	}
	hasPayload := c.NArg() == 2
	if !hasPayload && isTerminal(os.Stdin) {
		return errors.New("no event given: use `tailpost emit STREAM PAYLOAD`, or pipe in JSON Lines")
	}
	db, err := c.openCheckedDatabase(ctx)
	if err != nil {
		return err
	}

	var result emitted
	writing := c.startProgress("writing")
	err = pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		var err error
		if hasPayload {
			result, err = emitOne(ctx, tx, event)
		} else {
			result, err = emitLines(ctx, tx, event)
		}
		return err
	})
	writing.stop()
	if err != nil {
		return err
	}

	return show(c, result, func() {
		if hasPayload {
			c.say("%s", result.EventID)
		} else {
			c.say("Wrote %d event(s).", result.Events)
		}
	})
}

func emitOne(ctx context.Context, tx pgx.Tx, event outbox.Event) (emitted, error) {
	// The id is drawn here, so that it can be printed.
	if event.ID == "" {
		event.ID = uuid.Must(uuid.NewV7()).String()
	}
	err := outbox.Write(ctx, tx, event)
	if errors.Is(err, outbox.ErrDuplicate) {
		return emitted{}, fmt.Errorf("event id %q is already in the outbox: give another, or leave it out", event.ID)
	}
	return emitted{Events: 1, EventID: event.ID}, err
}

func emitLines(ctx context.Context, tx pgx.Tx, defaults outbox.Event) (emitted, error) {
	options := jsonl.Options{Defaults: defaults, CheckStream: paddedStreamChecker(ctx, tx)}
	events, err := jsonl.Write(ctx, tx, os.Stdin, options)
	return emitted{Events: events}, err
}

func eventFromFlags(c *call) (outbox.Event, error) {
	headers := map[string]string{}
	for _, header := range c.StringSlice("header") {
		name, value, ok := strings.Cut(header, "=")
		if !ok {
			return outbox.Event{}, fmt.Errorf("--header is %q: write it as NAME=VALUE", header)
		}
		headers[name] = value
	}
	deliverAt, err := flagOr(c, "deliver-at", parseFutureTime, time.Time{})
	if err != nil {
		return outbox.Event{}, err
	}
	return outbox.Event{
		Stream:    c.Args().Get(0),
		Payload:   []byte(c.Args().Get(1)),
		ID:        c.String("event-id"),
		Key:       c.String("key"),
		Type:      c.String("type"),
		Headers:   headers,
		DeliverAt: deliverAt,
		Timer:     c.String("timer"),
	}, nil
}
