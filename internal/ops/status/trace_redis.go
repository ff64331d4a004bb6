package status

import (
	"context"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// traceInRedis finds out whether a sequenced event has been sent, and what Redis knows of each group's progress.
func (r *tracer) traceInRedis(ctx context.Context, t *Trace, lane wire.Lane) error {
	mode := r.catalog.Settings.Of(t.Stream).ModeOf(t.position.ID)
	if !mode.Appends() {
		// Publishing leaves no trace in Redis. A working relay is ahead of the checkpoint that it last saved.
		isPassed := !r.catalog.Checkpoint.Before(t.position)
		if isPassed || r.relayIsWorking {
			t.Stage = Published
		}
		return nil
	}
	if r.redisErr != nil {
		return r.redisErr
	}

	key, err := r.keyOf(ctx, t, lane)
	if err != nil {
		return err
	}
	t.RedisKey = r.catalog.Namespace.Key(key)
	survey := r.survey(ctx, key)
	if Unanswered(survey) {
		return survey.Err
	}

	appendedThrough := wire.Later(markerOf(survey, r.catalog.Source, lane), lane.Floor)
	if appendedThrough.Before(t.position) {
		t.Stuck = lane.Hold.Cause
		for _, name := range lane.Groups {
			t.setGroup(GroupTrace{Name: name, State: Unread})
		}
		return nil
	}

	// Everything up to a lane's floor has been trimmed, unless the stream has left its keys with entries in them.
	mayBeThere := survey.Length > 0 && (lane.Shards == 0 || lane.Floor.Before(t.position))
	if mayBeThere {
		stretch := stretchAround(t.position, survey, r.catalog.Source, lane.Era())
		id, found, err := window.Find(ctx, r.Redis, key, stretch, t.EventID, t.WrittenAt)
		if err != nil {
			return err
		}
		if found {
			return r.traceEntry(ctx, t, key, id)
		}
	}

	t.Stage = Trimmed
	for _, g := range survey.Groups {
		// The group may be younger than the trim, so it need not have had the entry.
		t.setGroup(GroupTrace{Name: g.Name, State: Unaccounted})
	}
	return nil
}

// keyOf returns the Redis key to which the event goes, or went.
func (r *tracer) keyOf(ctx context.Context, t *Trace, lane wire.Lane) (string, error) {
	if lane.Shards > 0 {
		return lane.Key(), nil
	}
	// The relay has left the stream's keys, so only Redis knows how many they were.
	keys, err := ShardKeys(ctx, r.Redis, t.Stream)
	if err != nil {
		return "", err
	}
	return keys[t.shardAmong(len(keys))], nil
}

func (r *tracer) survey(ctx context.Context, key string) window.Survey {
	survey, isKnown := r.surveys[key]
	if !isKnown {
		const countUpTo = 1 // A trace has no use for the groups' lag.
		survey = window.Surveys(ctx, r.Redis, []string{key}, countUpTo)[0]
		r.surveys[key] = survey
	}
	return survey
}

// stretchAround narrows the search for an event's entry. A source's marks say how far it had got when certain entries
// were the last, so the entry lies between the last mark before the event's position and the next one.
func stretchAround(position wire.Position, survey window.Survey, sourceID string, era wire.Era) wire.Stretch {
	stretch := wire.WholeStream
	for _, source := range survey.Sources {
		if source.ID != sourceID {
			continue
		}
		for _, mark := range source.Marks {
			reached, isOfEra := mark.Marker.Position(era)
			if !isOfEra {
				continue
			}
			if !reached.Before(position) {
				stretch.Through = mark.Entry
				return stretch
			}
			stretch.After = mark.Entry
		}
	}
	return stretch
}

// traceEntry says what each group has made of an entry that is still in the stream.
func (r *tracer) traceEntry(ctx context.Context, t *Trace, key string, id wire.EntryID) error {
	for _, g := range r.survey(ctx, key).Groups {
		progress, err := r.progressOn(ctx, key, id, g)
		if err != nil {
			return err
		}
		start := r.catalog.Controls[t.Stream][g.Name].Start
		if progress.State == Acknowledged && t.WrittenAt.Before(start) {
			progress.State = Skipped
		}
		t.setGroup(progress)
	}
	t.Stage = InStream
	t.EntryID = id.String()
	return nil
}

// progressOn returns whether an entry is unread, pending or acknowledged in a group.
func (r *tracer) progressOn(ctx context.Context, key string, id wire.EntryID, g window.Group) (GroupTrace, error) {
	if g.Delivered.Compare(id) < 0 {
		return GroupTrace{Name: g.Name, State: Unread}, nil
	}
	// The reply has a row for the entry if it is pending: its id, its consumer, and more.
	reply := r.Redis.One(ctx, redisrun.Command("xpending", key, g.Name, id.String(), id.String(), 1))
	rows, err := redisrun.Rows(reply)
	if err != nil {
		return GroupTrace{}, err
	}
	if len(rows) == 0 {
		return GroupTrace{Name: g.Name, State: Acknowledged}, nil
	}
	tries, err := group.TriesOf(ctx, r.Redis, key, g.Name, id)
	if err != nil {
		return GroupTrace{}, err
	}
	return GroupTrace{
		Name:     g.Name,
		State:    Pending,
		Consumer: rows[0][1],
		Attempts: tries.Failures,
		Error:    tries.Error,
		At:       tries.Due.UTC(),
	}, nil
}
