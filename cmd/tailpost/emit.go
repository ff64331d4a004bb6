package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/jsonl"
	"github.com/tailpost/tailpost/outbox"
)

func emitCommand() *cli.Command {
	return &cli.Command{
		Name: "emit", Usage: "write events to the outbox", ArgsUsage: "[STREAM [PAYLOAD]]",
		Description: "With a payload, writes that one event. Without, reads JSON Lines from standard input and writes\n" +
			"all of them or none. STREAM and the flags fill in what a line leaves out:\n\n" +
			`  {"stream": "orders", "key": "7", "type": "order.created", "payload": {"id": 7}}` + "\n\n" +
			"A line may also have event_id, headers and deliver_at. A payload that is a string is sent as its text,\n" +
			"any other as its JSON; payload_base64 carries other bytes.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "key", Usage: "the `KEY` within which order is kept"},
			&cli.StringFlag{Name: "type", Usage: "the event's `TYPE`"},
			&cli.StringFlag{Name: "event-id", Usage: "the event's `ID` (default: a new UUIDv7)"},
			&cli.StringSliceFlag{Name: "header", Usage: "a header, as `NAME=VALUE`"},
			&cli.StringFlag{Name: "deliver-at", Usage: "delay until this `TIME`, like 15m or '2026-03-01 14:30'"},
		},
		Action: run(0, 2, emit),
	}
}

type emitted struct {
	Events int `json:"events"`
	// EventID is given for an event that came as arguments.
	EventID string `json:"event_id,omitempty"`
}

func emit(ctx context.Context, c *call) error {
	event, err := eventFromFlags(c)
	if err != nil {
		return err
	}
	if c.NArg() < 2 && isTerminal(os.Stdin) {
		return errors.New("no event given: use `tailpost emit STREAM PAYLOAD`, or pipe in JSON Lines")
	}
	db, err := c.database(ctx)
	if err == nil {
		err = reachable(ctx, db)
	}
	if err != nil {
		return err
	}

	result, err := slowly(c, "writing", func() (result emitted, err error) {
		err = pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
			if c.NArg() < 2 {
				options := jsonl.Options{Defaults: event, CheckStream: streamChecker(ctx, tx)}
				result.Events, err = jsonl.Write(ctx, tx, os.Stdin, options)
				return err
			}
			if event.ID == "" {
				event.ID = uuid.Must(uuid.NewV7()).String()
			}
			result = emitted{1, event.ID}
			if err := outbox.Write(ctx, tx, event); !errors.Is(err, outbox.ErrDuplicate) {
				return err
			}
			return fmt.Errorf("event id %q is already in the outbox: give another, or leave it out", event.ID)
		})
		return result, err
	})
	if err != nil {
		return err
	}
	return show(c, result, func(e emitted) {
		if e.EventID != "" {
			c.say("%s", e.EventID)
		} else {
			c.say("Wrote %d event(s).", e.Events)
		}
	})
}

func eventFromFlags(c *call) (outbox.Event, error) {
	event := outbox.Event{
		Stream: c.Args().Get(0), Payload: []byte(c.Args().Get(1)),
		ID: c.String("event-id"), Key: c.String("key"), Type: c.String("type"), Headers: map[string]string{},
	}
	for _, header := range c.StringSlice("header") {
		name, value, ok := strings.Cut(header, "=")
		if !ok {
			return event, fmt.Errorf("--header is %q: write it as NAME=VALUE", header)
		}
		event.Headers[name] = value
	}
	at, err := flagValue(c, "deliver-at", parseMoment(+1))
	if at != nil {
		event.DeliverAt = *at
	}
	return event, err
}
