package relay

import (
	"context"
	"log/slog"
	"time"
)

// notices keeps what befalls ten thousand streams at once from taking ten thousand log lines.
type notices struct {
	log    *slog.Logger
	since  time.Time
	counts map[string]int
}

const noticesPerMinute = 5

func (n *notices) say(topic, message string, args ...any) {
	if time.Since(n.since) > time.Minute {
		n.since, n.counts = time.Now(), map[string]int{}
	}
	level := slog.LevelWarn
	if topic == "flowing" {
		level = slog.LevelInfo
	}
	switch n.counts[topic]++; {
	case n.counts[topic] < noticesPerMinute:
		n.log.Log(context.Background(), level, message, args...)
	case n.counts[topic] == noticesPerMinute:
		n.log.Log(context.Background(), level, message, append(args, "note", "no more of these for a minute: see `tailpost status`")...)
	}
}
