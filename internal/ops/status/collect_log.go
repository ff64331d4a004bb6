package status

import (
	"context"
	"maps"
	"slices"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// askLog counts, in this database, the events that have yet to reach Redis or a group. It needs the surveys.
func (q *inquiry) askLog(ctx context.Context) error {
	var err error
	q.restored, err = batchlog.Restored(ctx, q.servers.DB)
	if err != nil {
		return err
	}
	if err := q.countBacklogs(ctx); err != nil {
		return err
	}
	q.rates, err = batchlog.Rates(ctx, q.servers.DB)
	if err != nil {
		return err
	}
	q.delayed, err = batchlog.Delayed(ctx, q.servers.DB)
	if err != nil {
		return err
	}
	return q.countLags(ctx)
}

// takeSample uses up one of the inquiry's samples. It returns false if there is none left.
func (q *inquiry) takeSample() bool {
	q.samplesLeft--
	return q.samplesLeft >= 0
}

// countBacklogs counts three parts: the events that are not yet in the log, those in the log of streams that keep up,
// and those of streams that are behind. One scan counts only so many events. The last part has a scan of its own so
// that it cannot use up that of the streams which keep up.
func (q *inquiry) countBacklogs(ctx context.Context) error {
	var recentStarts, oldStarts []batchlog.Place
	for _, stream := range slices.Sorted(maps.Keys(q.lanes)) {
		start := q.backlogStart(stream)
		if len(start.behind) == 0 {
			recentStarts = append(recentStarts, batchlog.Place{Stream: stream, Position: start.level})
			continue
		}
		// A stream that the first scan is not told about is counted from the checkpoint, and so would count twice.
		recentStarts = append(recentStarts, batchlog.Place{Stream: stream, Position: batchlog.End})
		earliest := slices.MinFunc(slices.Collect(maps.Values(start.behind)), wire.Position.Compare)
		oldStarts = append(oldStarts, batchlog.Place{Stream: stream, Position: earliest})
	}

	db := q.servers.DB
	unsequenced, err := batchlog.Unsequenced(ctx, db)
	if err != nil {
		return err
	}
	// A stream that has no lane yet is counted from the checkpoint, and only by the first of these two calls.
	recent, err := batchlog.After(ctx, db, recentStarts, q.catalog.Checkpoint.Batch)
	if err != nil {
		return err
	}
	old, err := batchlog.After(ctx, db, oldStarts, batchlog.End.Batch)
	if err != nil {
		return err
	}
	for i, part := range old {
		if q.shards(part.Stream) <= 1 {
			continue
		}
		old[i], err = q.recountByShard(ctx, part)
		if err != nil {
			return err
		}
	}
	q.backlogs = slices.Concat(unsequenced, recent, old)
	return nil
}

// recountByShard leaves out of a backlog the events of the shards that are further on. The log cannot, because it
// counts by stream.
func (q *inquiry) recountByShard(ctx context.Context, part batchlog.Backlog) (batchlog.Backlog, error) {
	hasSample := q.takeSample()
	if !hasSample {
		q.backlogUncounted[part.Stream] = true
		part.Complete = false
		return part, nil
	}
	spans := make([][2]wire.Position, q.shards(part.Stream))
	for shard, start := range q.backlogStart(part.Stream).behind {
		spans[shard] = [2]wire.Position{start, batchlog.End}
	}
	var err error
	part.Events, part.Complete, err = batchlog.CountByShard(ctx, q.servers.DB, part.Stream, spans)
	return part, err
}

// A backlogStart says after which position a stream's events are still to be appended.
type backlogStart struct {
	// behind has, by shard, the position of each lane that is catching up or has lost entries.
	behind map[int]wire.Position
	// level is the position of the whole stream, if no lane is behind.
	level wire.Position
}

func (f *facts) backlogStart(stream string) backlogStart {
	start := backlogStart{level: f.catalog.Checkpoint, behind: map[int]wire.Position{}}
	surveys := f.surveys[stream]
	for shard, lane := range f.lanes[stream] {
		appended := lane.Head
		// The marker in Redis is fresher than the catalog, and goes back when Redis loses entries.
		// A lane without shards has no key in Redis. No event up to the floor will be sent again.
		if lane.Shards > 0 && shard < len(surveys) && !Unanswered(surveys[shard]) {
			marker := markerOf(surveys[shard], f.catalog.Source, lane)
			appended = wire.Later(marker, lane.Floor)
		}
		if lane.Behind || appended.Before(lane.Head) {
			start.behind[shard] = appended
		}
		start.level = wire.Later(start.level, appended)
	}
	// Lanes that are level are appended to together, a batch at a time, so the furthest stands for all.
	start.level.ID = wire.EndOfBatch
	return start
}

// countLags has the log count each lag that is too large for Redis to count.
func (q *inquiry) countLags(ctx context.Context) error {
	for _, name := range q.groupNames() {
		trims := q.catalog.Settings.Of(name.Stream).OnFull == "trim"
		oldestUnread := map[int]string{}
		var roughCount int64
		for shard, progress := range q.progress(name) {
			// window.Floor is a lower bound. Redis's own estimate is too high once unread entries have been trimmed.
			isRough := progress.Quality == window.Floor || (progress.Quality == window.Estimate && trims)
			if isRough {
				// One byte more than an id may have, so that a foreign id that was cut matches no event.
				oldestUnread[shard] = wire.MakeStorable(progress.NextEvent, wire.MaxName+1)
				roughCount += progress.Unread
			}
		}
		if len(oldestUnread) == 0 {
			continue
		}
		lag, err := q.countLag(ctx, name.Stream, oldestUnread)
		if err != nil {
			return err
		}
		lag.replaces = roughCount
		q.lags[name] = lag
	}
	return nil
}

// countLag counts the events from each shard's oldest unread one, given by its id, up to that shard's marker.
// The lag stays unknown if the stream has another source, whose events this log lacks.
func (q *inquiry) countLag(ctx context.Context, stream string, oldestUnread map[int]string) (loggedLag, error) {
	hasSample := q.takeSample()
	if !hasSample || len(q.sources(stream)) != 1 || q.shards(stream) == 0 {
		return loggedLag{}, nil
	}
	positions, err := batchlog.Positions(ctx, q.servers.DB, slices.Collect(maps.Values(oldestUnread)))
	if err != nil {
		return loggedLag{}, err
	}
	spans := make([][2]wire.Position, q.shards(stream))
	for shard, eventID := range oldestUnread {
		after, isLogged := positions[eventID]
		if !isLogged {
			return loggedLag{}, nil
		}
		after.ID-- // A span leaves out its first position, and this event is to count.
		through := markerOf(q.surveys[stream][shard], q.catalog.Source, q.lanes[stream][shard])
		spans[shard] = [2]wire.Position{after, through}
	}
	events, _, err := batchlog.CountByShard(ctx, q.servers.DB, stream, spans)
	// Redis has unread entries, so a count of none means that the log no longer has them.
	return loggedLag{known: events > 0, events: events}, err
}
