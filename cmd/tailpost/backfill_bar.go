package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/action"
)

const (
	barWidth = 20
	// eraseLine takes a terminal's cursor to the start of its line, and empties that.
	eraseLine = "\r\x1b[K"
)

// A progressBar shows a backfill on standard error. On a terminal it redraws one line. Elsewhere it adds a line every
// two seconds.
type progressBar struct {
	total      int64
	onTerminal bool
	// shownAt and shownEvents are of the latest line, from which the rate is measured.
	shownAt     time.Time
	shownEvents int64
}

func newProgressBar(done, total int64) *progressBar {
	return &progressBar{total: total, onTerminal: isTerminal(os.Stderr), shownAt: time.Now(), shownEvents: done}
}

func (b *progressBar) update(progress action.BackfillProgress) {
	period := 2 * time.Second
	if b.onTerminal {
		period = 500 * time.Millisecond
	}
	if time.Since(b.shownAt) < period {
		return
	}
	line := render.Text(b.line(progress))
	b.shownAt = time.Now()
	b.shownEvents = progress.Events

	if !b.onTerminal {
		fmt.Fprintln(os.Stderr, line)
		return
	}
	// A line that wraps could not be erased.
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err == nil && width > 1 {
		line = fmt.Sprintf("%.*s", width-1, line)
	}
	fmt.Fprint(os.Stderr, eraseLine+line)
}

func (b *progressBar) line(progress action.BackfillProgress) string {
	// Rows may have been added since they were counted.
	total := max(b.total, progress.Events, 1)
	percent := 100 * progress.Events / total
	if progress.Waiting != "" {
		return fmt.Sprintf("%d%%, waiting: %s", percent, progress.Waiting)
	}
	filled := strings.Repeat("#", int(barWidth*progress.Events/total))
	perSecond := float64(max(progress.Events-b.shownEvents, 0)) / time.Since(b.shownAt).Seconds()
	return fmt.Sprintf("[%-*s] %d%%, %d of %d rows, %.0f a second",
		barWidth, filled, percent, progress.Events, total, perSecond)
}

// clear removes the bar, so that the result starts on an empty line.
func (b *progressBar) clear() {
	if b.onTerminal {
		fmt.Fprint(os.Stderr, eraseLine)
	}
}
