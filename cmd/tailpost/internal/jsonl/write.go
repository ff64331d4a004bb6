package jsonl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/outbox"
)

const (
	maxProblems = 20
	// The input is written in pieces, so that it may be larger than memory.
	pieceEvents, pieceBytes = 1000, 8 << 20
)

// Options say how lines become events.
type Options struct {
	// Defaults fill in what a line leaves out.
	Defaults outbox.Event
	// CheckStream says why a line may not name this stream, or returns nil.
	CheckStream func(name string) error
}

type writer struct {
	Options
	tx       pgx.Tx
	lineOf   map[string]int // by event id
	piece    []outbox.Event
	bytes    int
	problems []error
}

// Write writes the input's events to tx, and counts them. After an error, which lists the faulty
// lines, tx must be rolled back.
func Write(ctx context.Context, tx pgx.Tx, input io.Reader, options Options) (events int, err error) {
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	w := writer{Options: options, tx: tx, lineOf: map[string]int{}}
	lines := newLineReader(ctx, input)
	for number := 1; len(w.problems) < maxProblems; number++ {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if errors.Is(err, errTooLong) {
			w.refuse(number, err)
			break
		}
		if err != nil {
			return 0, fmt.Errorf("no event was written: read the input: %w", err)
		}
		if data := bytes.TrimSpace(line); len(data) > 0 {
			events++
			w.add(number, data)
		}
		if len(w.piece) >= pieceEvents || w.bytes >= pieceBytes {
			if err := w.flush(ctx); err != nil {
				return 0, err
			}
		}
	}
	if err := w.flush(ctx); err != nil {
		return 0, err
	}
	if len(w.problems) > 0 {
		return 0, fmt.Errorf("no event was written:\n%w", errors.Join(w.problems...))
	}
	return events, nil
}

func (w *writer) refuse(number int, err error) {
	if len(w.problems) < maxProblems {
		w.problems = append(w.problems, fmt.Errorf("line %d: %w", number, err))
	}
}

func (w *writer) add(number int, data []byte) {
	event, err := Parse(data, w.Defaults)
	if err == nil {
		err = w.CheckStream(event.Stream)
	}
	if first := w.lineOf[event.ID]; err == nil && first > 0 {
		err = fmt.Errorf("event id %q is also on line %d: give each event its own", event.ID, first)
	}
	if err != nil {
		w.refuse(number, err)
		return
	}
	if event.ID != "" {
		w.lineOf[event.ID] = number
	}
	w.piece, w.bytes = append(w.piece, event), w.bytes+len(data)
}

// flush looks for ids that are taken before it writes, because Postgres would not say on which line.
func (w *writer) flush(ctx context.Context) error {
	piece := w.piece
	w.piece, w.bytes = nil, 0
	var ids []string
	for _, event := range piece {
		if event.ID != "" {
			ids = append(ids, event.ID)
		}
	}
	rows, _ := w.tx.Query(ctx, `
		SELECT given FROM unnest($1::text[]) given
		WHERE EXISTS (SELECT FROM tailpost.outbox o WHERE o.event_id = given) OR EXISTS (SELECT FROM tailpost.delayed d WHERE d.event_id = given)`, ids)
	taken, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, id := range taken {
		w.refuse(w.lineOf[id], fmt.Errorf("event id %q is already in the outbox: give another, or remove the line", id))
	}
	if err != nil || len(w.problems) > 0 {
		return err
	}
	return outbox.Write(ctx, w.tx, piece...)
}
