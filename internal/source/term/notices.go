package term

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/wire"
)

// notices logs the table's news. It keeps what befalls ten thousand streams at once from taking ten thousand lines:
// each topic gets a burst of lines, and then one a minute.
type notices struct {
	logger   *slog.Logger
	limiters map[topic]*rate.Limiter
}

type topic struct {
	kind lane.NewsKind
	hold wire.HoldKind
}

const noticeBurst = 5

var noticeMessages = map[lane.NewsKind]string{
	lane.Held:      "stream held: its events wait in Postgres",
	lane.Flowing:   "stream flows again",
	lane.Refilling: "refilling: Redis has lost events, or a replay or a group asks for them",
	lane.Removed: "someone else has removed entries that a group had yet to acknowledge, " +
		"as XTRIM, XDEL, XADD MAXLEN and XACKDEL without ACKED do",
	lane.WentBack:  "a group reads again what was pending: someone dropped it, as XGROUP DELCONSUMER does",
	lane.Resharded: "stream has a new shard count",
}

func newNotices(logger *slog.Logger) *notices {
	return &notices{logger: logger, limiters: map[topic]*rate.Limiter{}}
}

func (n *notices) log(news lane.News) {
	level := slog.LevelWarn
	attrs := []slog.Attr{slog.String("stream", news.Key)}
	switch news.Kind {
	case lane.Held:
		attrs = append(attrs, slog.String("cause", news.Hold.Cause))
	case lane.WentBack:
		attrs = append(attrs, slog.String("group", news.Group))
	case lane.Flowing:
		level = slog.LevelInfo
	case lane.Resharded:
		level = slog.LevelInfo
		attrs = append(attrs, slog.Int("shards", news.Shards))
	case lane.Refilling, lane.Removed:
	}

	// An operator has asked for each change of shards, so each is logged.
	if news.Kind != lane.Resharded {
		limiter := n.limiter(topic{kind: news.Kind, hold: news.Hold.Kind})
		allowed := limiter.Allow()
		if !allowed {
			return
		}
		if limiter.Tokens() < 1 {
			attrs = append(attrs, slog.String("note", "no more of these for a minute: see `tailpost status`"))
		}
	}
	n.logger.LogAttrs(context.Background(), level, noticeMessages[news.Kind], attrs...)
}

func (n *notices) limiter(about topic) *rate.Limiter {
	if n.limiters[about] == nil {
		n.limiters[about] = rate.NewLimiter(rate.Every(time.Minute), noticeBurst)
	}
	return n.limiters[about]
}
