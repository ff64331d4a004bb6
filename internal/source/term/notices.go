package term

import (
	"context"
	"log/slog"
	"time"

	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/source/lane"
)

// notices keeps what befalls ten thousand streams at once from taking ten thousand log lines.
type notices struct {
	log    *slog.Logger
	since  time.Time
	counts map[topic]int
}

type topic struct {
	kind lane.NewsKind
	hold catalog.HoldKind
}

const noticesPerMinute = 5

func (n *notices) say(news lane.News) {
	if time.Since(n.since) > time.Minute {
		n.since, n.counts = time.Now(), map[topic]int{}
	}
	level, attrs := slog.LevelWarn, []slog.Attr{slog.String("stream", news.Key)}
	switch news.Kind {
	case lane.Flowing:
		level = slog.LevelInfo
	case lane.Held:
		attrs = append(attrs, slog.String("cause", news.Detail))
	case lane.WentBack:
		attrs = append(attrs, slog.String("group", news.Detail))
	case lane.Refilling, lane.Removed:
	}
	about := topic{news.Kind, news.Hold}
	if n.counts[about]++; n.counts[about] == noticesPerMinute {
		attrs = append(attrs, slog.String("note", "no more of these for a minute: see `tailpost status`"))
	}
	if n.counts[about] <= noticesPerMinute {
		n.log.LogAttrs(context.Background(), level, string(news.Kind), attrs...)
	}
}

// report logs and counts the table's news.
func (t *term) report() {
	for _, news := range t.table.News {
		t.notices.say(news)
		t.Metrics.count(news)
	}
	t.table.News = nil
}
