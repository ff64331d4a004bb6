package lane

import (
	"fmt"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/shell"
)

// News is something for the log and the metrics.
type News struct {
	Kind NewsKind
	Key  string
	// Hold is set if the Kind is Held. Detail is its cause, or the group that WentBack.
	Hold   catalog.HoldKind
	Detail string
}

// A NewsKind is also the line to log.
type NewsKind string

// The kinds of News.
const (
	Held      NewsKind = "stream held: its events wait in Postgres"
	Flowing   NewsKind = "stream flows again"
	Refilling NewsKind = "refilling: Redis has lost events, or a replay asks for them"
	Removed   NewsKind = "someone else has removed entries that a group had yet to acknowledge, as XTRIM, XDEL, XADD MAXLEN and XACKDEL without ACKED do"
	WentBack  NewsKind = "a group reads again what was pending: someone dropped it, as XGROUP DELCONSUMER does"
)

func (t *Table) tell(news News) { t.News = append(t.News, news) }

// Hold records why a lane's events wait.
func (t *Table) Hold(l *Lane, kind catalog.HoldKind, cause string) {
	if l.Hold.Kind != kind {
		t.tell(News{Kind: Held, Key: l.key, Hold: kind, Detail: cause})
	}
	l.Hold = catalog.Hold{Kind: kind, Cause: cause}
}

func (t *Table) release(l *Lane) {
	if l.Hold.Kind != "" {
		t.tell(News{Kind: Flowing, Key: l.key})
	}
	l.Hold = catalog.Hold{}
}

// Redis 6.2 buries a script's error in other text, so the code may be anywhere.
func outOfMemory(err error) bool { return strings.Contains(err.Error(), "OOM command not allowed") }

// Failed holds a lane for which Redis returned an error.
func (t *Table) Failed(l *Lane, err error) {
	if l.Shards > 0 {
		t.postpone(l)
	}
	switch {
	case outOfMemory(err):
		t.refusedAt = t.Now
		t.Hold(l, catalog.NoMemory, "Redis is at maxmemory. It frees itself as groups acknowledge entries; "+
			"or raise maxmemory, or drop a group that is no longer read"+whoIsSlowest(l))
	case strings.Contains(err.Error(), "WRONGTYPE"):
		t.Hold(l, catalog.BadKey, fmt.Sprintf("the Redis key %q holds something other than a stream. Rename or delete that key", l.key))
	default:
		t.Hold(l, catalog.Refused, fmt.Sprintf("Redis did not take the events (%q). The relay keeps trying", err))
	}
}

// Unreadable holds a lane for which Postgres returned an error.
func (t *Table) Unreadable(l *Lane, err error) {
	t.postpone(l)
	t.Hold(l, catalog.Unread, fmt.Sprintf("Postgres did not return its events (%q). The relay keeps trying", err))
}

func whoIsSlowest(l *Lane) string {
	if l.slowest == "" {
		return ""
	}
	return fmt.Sprintf(" (group %q is furthest behind)", l.slowest)
}

func (t *Table) holdFull(l *Lane, maxLen int64) {
	if l.losses.capped(t.Now) {
		t.Hold(l, catalog.NoMemory, fmt.Sprintf("Redis keeps evicting the stream, so it gets %d entries at a time. "+
			"Set maxmemory-policy noeviction, or raise maxmemory%s", maxLen, whoIsSlowest(l)))
		return
	}
	t.Hold(l, catalog.Full, fmt.Sprintf("the stream is at its max-len of %d, and %s, or raise --max-len", maxLen, unread(l.Stream, l.slowest)))
}

// unread says who has yet to acknowledge a stream's entries, and what to do about it.
func unread(stream, group string) string {
	if group == "" {
		return fmt.Sprintf("no group reads it. Start a consumer, or run `%s`", allowTrimming(stream))
	}
	return fmt.Sprintf("group %q has entries to acknowledge. Run its consumers, or run `%s`", group, shell.Line("tailpost group drop", stream, group))
}

func allowTrimming(stream string) string {
	return shell.Line("tailpost stream set --on-full trim", stream)
}

// holdRemoved goes on checking the lane, so that it is trimmed and a change of its settings is seen.
func (t *Table) holdRemoved(l *Lane) {
	t.enter(l, Unchecked)
	l.retryAt = t.Now.Add(time.Second)
	t.Hold(l, catalog.Removed, fmt.Sprintf("another program keeps removing entries that a group has yet to acknowledge, so the next refill waits until %s. "+
		"Stop its XTRIM, XDEL or XADD MAXLEN on %q, and have any XACKDEL or XDELEX say ACKED; "+
		"or if the entries may be lost, run `%s`",
		l.losses.restUntil.UTC().Format(time.RFC3339), l.key, allowTrimming(l.Stream)))
}

// halt stops a lane that would be refilled for ever.
func (t *Table) halt(l *Lane) {
	t.enter(l, Halted)
	t.Hold(l, catalog.Cloned, "another database with the same identity writes this stream, so one is a copy of the other. "+
		"Run `tailpost source renew` against the copy; if this is the original, then restart its relay")
}
