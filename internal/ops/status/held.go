package status

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/wire"
)

// heldStream words the finding from the kind of hold.
func heldStream(stream *Stream) Finding {
	text := fmt.Sprintf("stream %q is held: %s", stream.Name, describeHold(stream.Reason))
	if stream.waitsForGroups() {
		text += "; " + describeSlowest(stream.Groups)
	}

	blocker := stream.Blocker
	if blocker.EntryID != "" {
		text += fmt.Sprintf("; the oldest is entry %s of %q", blocker.EntryID, blocker.RedisKey)
	}
	if blocker.EventID != "" {
		text += fmt.Sprintf(", event %q", blocker.EventID)
	}
	if blocker.Error != "" {
		text += fmt.Sprintf(", which has failed %d time(s) with %s", blocker.Attempts, quoteFirstLine(blocker.Error))
	}
	return Finding{Check: "held_streams", Level: Problem, Text: text, Cure: cureForHold(stream), Stream: stream.Name}
}

// waitsForGroups reports whether the hold ends once the groups have acknowledged the stream's entries.
func (s *Stream) waitsForGroups() bool {
	return s.Reason == wire.HoldFull || s.Reason == wire.HoldResharding
}

func describeSlowest(groups []*Group) string {
	if len(groups) == 0 {
		return "no group reads it"
	}
	slowest := slices.MaxFunc(groups, func(a, b *Group) int { return cmp.Compare(a.LagSeconds, b.LagSeconds) })
	if slowest.Unknown.Has(LagSeconds) {
		return "it is unknown which group is furthest behind"
	}
	return fmt.Sprintf("group %q is furthest behind", slowest.Name)
}

// cureForHold does not leave a wait for groups to the relay's words, because the relay knows neither which groups are
// paused nor which have consumers.
func cureForHold(stream *Stream) string {
	if !stream.waitsForGroups() {
		return cure.AsTheRelaySays(stream.Cause)
	}
	if stream.Unknown.Has(Length) {
		return cure.FixRedisFirst()
	}

	wait := cure.Wait{Stream: stream.Name, Groups: len(stream.Groups), EventID: stream.Blocker.EventID}
	for _, g := range stream.Groups {
		if g.Lag+g.Pending == 0 {
			continue
		}
		if g.Paused {
			wait.Paused = append(wait.Paused, g.Name)
		}
		if g.Consumers == 0 {
			wait.Stopped = append(wait.Stopped, g.Name)
		}
	}
	if stream.Reason == wire.HoldFull {
		// A stream is longer than its limit if that has been lowered.
		longestShard := max(stream.Settings.MaxLen, stream.Length/int64(max(stream.Shards, 1)))
		wait.RoomyMaxLen = 2 * (longestShard + stream.Backlog)
	}
	return cure.EndWait(wait)
}

func describeHold(kind wire.HoldKind) string {
	switch kind {
	case wire.HoldFull:
		return "it is full of entries that have yet to be acknowledged"
	case wire.HoldNoMemory:
		return "Redis has too little memory"
	case wire.HoldBadKey:
		return "one of its Redis keys is in use for something else"
	case wire.HoldRefused:
		return "Redis refuses its events"
	case wire.HoldCloned:
		return "two databases with the same source id write it"
	case wire.HoldResharding:
		return "it must drain before its keys change"
	case wire.HoldDisagreed:
		return "its sources disagree on its shard count"
	case wire.HoldRemoved:
		return "another program removes its entries"
	case wire.HoldUnread:
		return "Postgres does not return its events"
	}
	return fmt.Sprintf("the relay gives the reason %q", kind) // It is of a later release.
}
