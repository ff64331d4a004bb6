package web

import (
	"context"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

type timerList struct {
	Timers []status.Timer
	// HasMore means that a longer prefix would find others.
	HasMore bool
}

// timers lists the first of a stream's pending timers whose names have a prefix.
func (d *dashboard) timers(ctx context.Context, v visit) (timerList, error) {
	filter := status.TimerFilter{Stream: v.query.Get("stream"), Prefix: v.query.Get("prefix"), Limit: pageSize + 1}
	if filter.Stream == "" || !isText(filter.Stream, wire.MaxName) || !isText(filter.Prefix, wire.MaxName) {
		return timerList{}, mistake("The name of a stream or a timer is 1 to 255 bytes of text.")
	}
	timers, err := v.admin.Timers(ctx, filter)
	return timerList{Timers: firstOf(timers, pageSize), HasMore: len(timers) > pageSize}, err
}
