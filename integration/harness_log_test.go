package integration

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
)

// A logBuffer collects what a test's relays and consumers say, and shows it if the test fails.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func newLogBuffer(t *testing.T) *logBuffer {
	t.Helper()
	b := &logBuffer{}
	t.Cleanup(func() {
		if text := b.String(); t.Failed() {
			t.Log("the log ends:\n" + text[max(len(text)-8000, 0):])
		}
	})
	return b
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func (b *logBuffer) count(text string) int { return strings.Count(b.String(), text) }

func (e *env) untilLogged(text string) {
	e.Helper()
	e.until("the log says "+text, func() bool { return e.log.count(text) > 0 })
}
