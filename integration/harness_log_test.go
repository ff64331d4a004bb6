package integration

import (
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A test that looks for the wording of a log line breaks when the line is reworded, and one that requires its absence
// passes for ever. So tests ask the servers or the metrics. Where the log itself is the promise, they pick lines by
// level and attributes.

// A logBuffer collects what a test's relays, consumers and processes say, and shows it if the test fails.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
	// parsed has the log lines in the first parsedBytes of text.
	parsed      []logLine
	parsedBytes int
}

// A logLine has the attributes of a line in slog's text format, by name. Its level is one of them.
type logLine map[string]string

func newLogBuffer(t *testing.T) *logBuffer {
	t.Helper()
	b := &logBuffer{}
	t.Cleanup(func() {
		if t.Failed() {
			text := b.String()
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

// lines returns the log lines so far, without whatever else the processes have printed.
func (b *logBuffer) lines() []logLine {
	b.mu.Lock()
	defer b.mu.Unlock()
	for text := range strings.Lines(b.text.String()[b.parsedBytes:]) {
		if !strings.HasSuffix(text, "\n") {
			break // The rest of this line is yet to come.
		}
		b.parsedBytes += len(text)
		line := parseLogLine(text)
		if line[slog.LevelKey] != "" {
			b.parsed = append(b.parsed, line)
		}
	}
	return slices.Clip(b.parsed)
}

var logAttribute = regexp.MustCompile(`(\w+)=("(?:[^"\\]|\\.)*"|\S*)`)

func parseLogLine(text string) logLine {
	line := logLine{}
	for _, match := range logAttribute.FindAllStringSubmatch(text, -1) {
		value, err := strconv.Unquote(match[2])
		if err != nil {
			value = match[2] // It has no quotes.
		}
		line[match[1]] = value
	}
	return line
}

// A logQuery picks the lines of one level that have certain attributes.
type logQuery struct {
	level slog.Level
	// attributes alternates between the name of an attribute and a text that its value must contain.
	attributes []string
}

func atInfo(attributes ...string) logQuery {
	return logQuery{level: slog.LevelInfo, attributes: attributes}
}

func atWarn(attributes ...string) logQuery {
	return logQuery{level: slog.LevelWarn, attributes: attributes}
}

func atError(attributes ...string) logQuery {
	return logQuery{level: slog.LevelError, attributes: attributes}
}

// anyValue asks only that the attribute is there.
const anyValue = ""

var (
	// termBegan is a relay's line for each time that it takes the lease.
	termBegan = atInfo("relay", anyValue)
	// streamHeld is a relay's line for a stream whose events have to wait.
	streamHeld = atWarn("stream", anyValue, "cause", anyValue)
	// cannotApply is a consumer's line for a job that met an outage of Postgres or Redis. Only its message tells it
	// from the lines about other work. Some tests wait for it, so a new wording cannot go unnoticed.
	cannotApply = atWarn(slog.MessageKey, "cannot apply events")
)

func (q logQuery) matches(line logLine) bool {
	if line[slog.LevelKey] != q.level.String() {
		return false
	}
	for pair := range slices.Chunk(q.attributes, 2) {
		value, found := line[pair[0]]
		if !found || !strings.Contains(value, pair[1]) {
			return false
		}
	}
	return true
}

func (b *logBuffer) find(query logQuery) []logLine {
	var found []logLine
	for _, line := range b.lines() {
		if query.matches(line) {
			found = append(found, line)
		}
	}
	return found
}

func (b *logBuffer) count(query logQuery) int { return len(b.find(query)) }

// outages returns the warnings of work that failed for a reason other than an event.
func (b *logBuffer) outages() []logLine {
	return slices.DeleteFunc(b.find(atWarn("error", anyValue)), func(line logLine) bool {
		return line["event_id"] != ""
	})
}

func (e *env) untilLogged(query logQuery) {
	e.Helper()
	what := "the log has a line at " + query.level.String() + " with " + strings.Join(query.attributes, " ")
	e.until(what, func() bool { return e.log.count(query) > 0 })
}

// untilCannotApply waits until a consumer has put a job's failure down to an outage.
func (e *env) untilCannotApply() {
	e.Helper()
	e.untilLogged(cannotApply)
	e.NotEmpty(e.log.outages(), "wantNoOutage would miss this one")
}

// wantNoOutage requires that no relay or consumer has failed at any of its own work.
func (e *env) wantNoOutage() {
	e.Helper()
	e.NotEmpty(e.log.lines(), "nothing is logged, so an outage would go unseen")
	e.Empty(e.log.outages())
}

// wantFewerLinesThan bounds the volume of the log.
func (e *env) wantFewerLinesThan(limit int) {
	e.Helper()
	e.NotEmpty(e.log.lines(), "nothing is logged")
	e.Less(strings.Count(e.log.String(), "\n"), limit)
}

// wantNeverLogged is for a text that is not Tailpost's to reword: a secret, or an error of Postgres or Redis.
func (e *env) wantNeverLogged(text string) {
	e.Helper()
	e.NotEmpty(e.log.lines(), "nothing is logged, so the text would go unseen")
	e.NotContains(e.log.String(), text)
}

// timesPrinted counts a text in the output of the commands that run in the background.
func (e *env) timesPrinted(text string) int { return strings.Count(e.log.String(), text) }

// untilPrinted waits for a command that runs in the background to tell its user something.
func (e *env) untilPrinted(text string) {
	e.Helper()
	e.until("a command prints "+text, func() bool { return e.timesPrinted(text) > 0 })
}

func TestLogQueriesGoByLevelAndAttributes(t *testing.T) {
	e := bareEnv(t)
	log := e.log.logger()
	log.Warn(`a message with cause=none`, "error", "a \"quoted\"\ntext", "stream", "orders")
	log.Warn("another", "error", "no such customer", "event_id", "a")

	e.Equal(1, e.log.count(atWarn("error", "\"quoted\"\n", "stream", "orders")))
	e.Equal(2, e.log.count(atWarn("error", anyValue)))
	e.Zero(e.log.count(atError("error", anyValue)))
	e.Zero(e.log.count(atWarn("cause", anyValue)))
	e.Len(e.log.outages(), 1)
}
