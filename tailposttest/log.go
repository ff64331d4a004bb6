package tailposttest

import (
	"io"
	"log/slog"
	"sync"
	"testing"
)

// A testLog writes to a test's log until the test has ended. After that, package testing would panic.
type testLog struct {
	mu  sync.Mutex
	out io.Writer
}

func newLogger(tb testing.TB) *slog.Logger {
	log := &testLog{out: tb.Output()}
	tb.Cleanup(log.close)
	return slog.New(slog.NewTextHandler(log, nil))
}

func (l *testLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.out.Write(line)
}

func (l *testLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.out = io.Discard
}
