package term

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// saveTimePerLane is added to the time that a save may take, for each lane in it.
const saveTimePerLane = time.Millisecond

// outlivesTerm reports whether a call is finished even if the term ends meanwhile. A clean stop between the claim of
// Pub/Sub messages and their sending would lose them for nothing.
func outlivesTerm(call lane.Call) bool {
	switch call.(type) {
	case lane.ClaimPublishing, lane.Publish:
		return true
	default:
		return false
	}
}

// call makes one of the table's calls to a server.
func (t *term) call(ctx context.Context, call lane.Call) lane.Reply {
	if outlivesTerm(call) {
		ctx = context.WithoutCancel(ctx)
	}
	switch call := call.(type) {
	// Postgres.
	case lane.ReadSettings:
		return t.readSettings(ctx)
	case lane.Save:
		return t.save(ctx, call)
	case lane.LowerFloor:
		return t.lowerFloor(ctx, call)
	case lane.FindBatches:
		return t.findBatches(ctx, call)
	case lane.FindEvents:
		return t.findEvents(ctx, call)
	case lane.ClaimPublishing:
		return t.claimPublishing(ctx, call)

	// Redis, whose runner bounds each call.
	case lane.Append:
		t.exclude(call.Appends)
		return lane.Appended{Outcomes: t.window.Append(ctx, call.Appends)}
	case lane.Publish:
		t.publish(ctx, call)
		return lane.Done{}
	case lane.CheckAndTrim:
		return lane.Checked{Outcomes: t.checkAndTrim(ctx, call.Checks)}
	case lane.ResetMarkers:
		return lane.MarkersReset{Errs: t.window.Reset(ctx, call.Resets)}
	case lane.FindMarkers:
		withdrawals, err := t.window.Withdrawals(ctx, call.Keys)
		return lane.MarkersFound{Withdrawals: withdrawals, Err: err}
	case lane.ReadLayouts:
		return lane.LayoutsRead{Layouts: window.Layouts(ctx, t.redis, call.Streams)}
	case lane.SurveyKeys:
		return t.surveyKeys(ctx, call)
	case lane.Announce:
		changed, err := window.Announce(ctx, t.redis, call.Stream, call.Seen, call.Shards)
		return lane.Announced{Changed: changed, Err: err}
	case lane.RemoveIfEmpty:
		return lane.Done{Err: window.RemoveIfEmpty(ctx, t.redis, call.Keys)}
	case lane.ScanEntries:
		return t.scanEntries(ctx, call)
	case lane.DeleteEntries:
		return t.deleteEntries(ctx, call)

	default:
		panic(fmt.Sprintf("term: unknown call %T", call))
	}
}

func (t *term) readSettings(ctx context.Context) lane.SettingsRead {
	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	current, err := catalog.Refresh(ctx, t.DB, t.revision)
	if err != nil {
		return lane.SettingsRead{Err: fmt.Errorf("read the settings: %w", err)}
	}
	return lane.SettingsRead{Settings: current.Settings, Retained: current.Retained}
}

func (t *term) save(ctx context.Context, call lane.Save) lane.Done {
	if err := t.saveLanes(ctx, call); err != nil {
		return lane.Done{Err: err}
	}
	t.recordBeginnings(ctx, call.Lanes)
	return lane.Done{}
}

func (t *term) saveLanes(ctx context.Context, call lane.Save) error {
	t.saving.Lock()
	defer t.saving.Unlock()
	timeout := t.Timings.PostgresSilence + time.Duration(len(call.Lanes))*saveTimePerLane
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	revision, err := catalog.Save(ctx, t.DB, t.revision, call.Checkpoint, call.Lanes)
	if err != nil {
		return err
	}
	t.revision = revision
	return nil
}

func (t *term) lowerFloor(ctx context.Context, call lane.LowerFloor) lane.FloorLowered {
	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	floor, gaps, err := catalog.LowerFloor(ctx, t.DB, t.revision, call.Lane, call.Requests)
	if err != nil {
		return lane.FloorLowered{Err: err}
	}
	for _, gap := range gaps {
		t.Log.Error("cannot send a group all that it has lost, so it stops: see `tailpost status`",
			"stream", call.Lane.Key(), "group", gap.Group, "cause", gap.Cause)
	}
	return lane.FloorLowered{Floor: floor, Gaps: gaps}
}

func (t *term) findBatches(ctx context.Context, call lane.FindBatches) lane.BatchesFound {
	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	tokens, err := batchlog.Tokens(ctx, t.DB, call.Anchor, call.Batches)
	if err != nil {
		return lane.BatchesFound{Err: fmt.Errorf("check markers against the log: %w", err)}
	}

	positions := make([]wire.Position, 0, len(tokens))
	for batch, token := range tokens {
		positions = append(positions, wire.Position{Batch: batch, Token: token})
	}
	return lane.BatchesFound{Positions: positions}
}

func (t *term) findEvents(ctx context.Context, call lane.FindEvents) lane.EventsFound {
	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	written, err := batchlog.Written(ctx, t.DB, call.Stream, call.EventIDs)
	if err != nil {
		return lane.EventsFound{Err: fmt.Errorf("look up entries in the outbox: %w", err)}
	}
	return lane.EventsFound{EventIDs: written}
}

func (t *term) claimPublishing(ctx context.Context, call lane.ClaimPublishing) lane.Claimed {
	ctx, cancel := t.boundPostgres(ctx)
	defer cancel()
	after, err := batchlog.ClaimPublishing(ctx, t.DB, call.Through)
	if err != nil {
		return lane.Claimed{Err: fmt.Errorf("claim Pub/Sub messages: %w", err)}
	}
	return lane.Claimed{After: after}
}

// publish logs and counts the messages that it could not send. They are not tried again.
func (t *term) publish(ctx context.Context, call lane.Publish) {
	var batches []*window.Messages
	for _, messages := range call.Messages {
		for payloads := range slices.Chunk(messages.Payloads, window.MaxMessages) {
			batches = append(batches, &window.Messages{Channel: messages.Channel, Payloads: payloads})
		}
	}
	window.Publish(ctx, t.redis, batches)

	for _, batch := range batches {
		if batch.Err != nil {
			t.publishing.Failed(batch.Err)
			t.Metrics.countMessages(messageDropped, len(batch.Payloads))
		} else {
			t.publishing.Over()
			t.Metrics.countMessages(messageSent, len(batch.Payloads))
		}
	}
}

func (t *term) surveyKeys(ctx context.Context, call lane.SurveyKeys) lane.Surveyed {
	const countUpTo = 1 // It only matters whether a group has any entry to read.
	var surveys []lane.Survey
	for _, found := range window.Surveys(ctx, t.redis, call.Keys, countUpTo) {
		survey := lane.Survey{Length: found.Length, Err: found.Err}
		for _, group := range found.Groups {
			hasWork := group.Unread+group.Pending > 0
			survey.Groups = append(survey.Groups, lane.SurveyedGroup{Name: group.Name, HasWork: hasWork})
		}
		for _, source := range found.Sources {
			survey.Sources = append(survey.Sources, source.ID)
		}
		surveys = append(surveys, survey)
	}
	return lane.Surveyed{Surveys: surveys}
}

func (t *term) scanEntries(ctx context.Context, call lane.ScanEntries) lane.Scanned {
	found, rest, err := window.Scan(ctx, t.redis, call.Key, call.Stretch, window.Match{})
	if err != nil {
		return lane.Scanned{Err: err}
	}
	entries := make([]lane.Entry, len(found))
	for i, entry := range found {
		entries[i] = lane.Entry{ID: entry.ID, EventID: entry.EventID}
	}
	return lane.Scanned{Entries: entries, Rest: rest}
}

func (t *term) deleteEntries(ctx context.Context, call lane.DeleteEntries) lane.Done {
	entries := make([]window.Found, len(call.Entries))
	for i, entry := range call.Entries {
		entries[i] = window.Found{ID: entry.ID, EventID: entry.EventID}
	}
	_, err := t.window.Delete(ctx, call.Key, call.Marker, entries)
	return lane.Done{Err: err}
}
