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

// maxProblems is how many faulty lines an error lists. Reading stops there.
const maxProblems = 20

// The input is written in batches, so that it may be larger than memory.
const (
	maxBatchEvents = 1000
	maxBatchBytes  = 8 << 20
)

// Options say how lines become events.
type Options struct {
	// Defaults fill in what a line leaves out.
	Defaults outbox.Event
	// CheckStream says why a line may not name this stream, or returns nil.
	CheckStream func(name string) error
}

// A writer collects events into batches. After a faulty line it writes no more, but goes on checking, so that one run
// reports many faults.
type writer struct {
	Options
	tx pgx.Tx
	// lineOfID has the line number of each event id that the input has given.
	lineOfID map[string]int
	// batch has the events that are yet to be written, and batchBytes the length of their lines.
	batch      []outbox.Event
	batchBytes int
	// accepted counts the events of all batches.
	accepted int
	problems []error
}

// Write writes the input's events to tx, and returns how many there were. After an error, which lists the faulty
// lines, tx must be rolled back.
func Write(ctx context.Context, tx pgx.Tx, input io.Reader, options Options) (int, error) {
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()

	w := writer{Options: options, tx: tx, lineOfID: map[string]int{}}
	if err := w.addLines(ctx, newLineReader(ctx, input)); err != nil {
		return 0, err
	}
	if err := w.flush(ctx); err != nil {
		return 0, err
	}
	if len(w.problems) > 0 {
		return 0, fmt.Errorf("no event was written:\n%w", errors.Join(w.problems...))
	}
	return w.accepted, nil
}

// addLines reads to the end of the input, and flushes each batch that fills up.
func (w *writer) addLines(ctx context.Context, lines lineReader) error {
	for number := 1; len(w.problems) < maxProblems; number++ {
		data, err := lines.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if errors.Is(err, errTooLong) {
			// The reader is in the middle of that line, so there is no going on.
			w.addProblem(number, err)
			return nil
		}
		if err != nil {
			return fmt.Errorf("no event was written: read the input: %w", err)
		}

		data = bytes.TrimSpace(data)
		if len(data) == 0 {
			continue
		}
		if err := w.addLine(number, data); err != nil {
			w.addProblem(number, err)
		}
		if len(w.batch) >= maxBatchEvents || w.batchBytes >= maxBatchBytes {
			if err := w.flush(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// addLine adds the line's event to the batch, or says what is wrong with it.
func (w *writer) addLine(number int, data []byte) error {
	event, err := Parse(data, w.Defaults)
	if err != nil {
		return err
	}
	if err := w.CheckStream(event.Stream); err != nil {
		return err
	}
	if first, isRepeated := w.lineOfID[event.ID]; isRepeated {
		return fmt.Errorf("event id %q is also on line %d: give each event its own", event.ID, first)
	}

	if event.ID != "" {
		w.lineOfID[event.ID] = number
	}
	w.batch = append(w.batch, event)
	w.batchBytes += len(data)
	w.accepted++
	return nil
}

func (w *writer) addProblem(number int, err error) {
	if len(w.problems) < maxProblems {
		w.problems = append(w.problems, fmt.Errorf("line %d: %w", number, err))
	}
}

// flush empties the batch, and writes it unless there has been a problem. It looks for ids that are taken first,
// because the error from Postgres would not say on which line they are.
func (w *writer) flush(ctx context.Context) error {
	batch := w.batch
	w.batch = nil
	w.batchBytes = 0

	taken, err := takenIDs(ctx, w.tx, batch)
	if err != nil {
		return err
	}
	for _, id := range taken {
		problem := fmt.Errorf("event id %q is already in the outbox: give another, or remove the line", id)
		w.addProblem(w.lineOfID[id], problem)
	}
	if len(w.problems) > 0 {
		return nil
	}
	return outbox.Write(ctx, w.tx, batch...)
}

const takenIDsSQL = `
	SELECT given FROM unnest($1::text[]) given
	WHERE EXISTS (SELECT FROM tailpost.outbox o WHERE o.event_id = given)
	   OR EXISTS (SELECT FROM tailpost.delayed d WHERE d.event_id = given)`

// takenIDs returns those of the events' ids that the database has already.
func takenIDs(ctx context.Context, tx pgx.Tx, events []outbox.Event) ([]string, error) {
	var ids []string
	for _, event := range events {
		if event.ID != "" {
			ids = append(ids, event.ID)
		}
	}
	rows, err := tx.Query(ctx, takenIDsSQL, ids)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
