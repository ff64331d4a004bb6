package lane

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// The tests have one stream, whose log has event n at position n, counting from 1.
const streamName = "orders"

func at(n int64) wire.Position {
	p := wire.Position{Batch: n, ID: n}
	// The token is a UUIDv7 of n milliseconds.
	p.Token[4] = byte(n >> 8)
	p.Token[5] = byte(n)
	p.Token[6] = 0x70
	return p
}

func (s *servers) event(n int64) wire.PackedEvent {
	id := []byte(strconv.FormatInt(n, 10))
	return wire.PackedEvent{Position: at(n), Packed: wire.Pack(nil, id, nil, id, time.Time{}, s.payload, nil)}
}

func (s *servers) chunk(after, through wire.Position) wire.Chunk {
	run := wire.Run{Stream: streamName}
	for n := after.Batch + 1; n <= through.Batch; n++ {
		run.Events = append(run.Events, s.event(n))
	}
	return wire.Chunk{To: through, Runs: []wire.Run{run}}
}

// servers is a model of what Postgres and Redis keep. It answers the table's calls.
type servers struct {
	// Postgres. Every event has the same payload.
	payload       []byte
	lastEvent     int64
	prunedThrough int64
	published     wire.Position
	settings      wire.Settings
	checkpoint    wire.Position
	savedLanes    []wire.Lane

	// Redis.
	keys      map[string]*redisKey
	announced int
}

type redisKey struct {
	marker  wire.Marker
	entries []int64
	// acked counts the first entries, which the groups have acknowledged.
	acked       int
	floor       wire.Marker
	groups      []string
	toClear     wire.Stretch
	otherSource bool
	requests    wire.Requests
}

func (s *servers) key(name string) *redisKey {
	if s.keys[name] == nil {
		s.keys[name] = &redisKey{}
	}
	return s.keys[name]
}

// dropEntries deletes the entries for which drop is true.
func (k *redisKey) dropEntries(drop func(n int64) bool) {
	k.acked = len(slices.DeleteFunc(slices.Clone(k.entries[:k.acked]), drop))
	k.entries = slices.DeleteFunc(k.entries, drop)
}

// answer carries out a call.
func (s *servers) answer(call Call) Reply {
	switch call := call.(type) {
	case ReadSettings:
		return SettingsRead{Settings: wire.SettingsByStream{streamName: s.settings}}
	case Save:
		s.save(call)
	case LowerFloor:
		return s.lowerFloor(call)
	case FindBatches:
		var found BatchesFound
		for _, batch := range call.Batches {
			if batch > s.prunedThrough {
				found.Positions = append(found.Positions, at(batch))
			}
		}
		return found
	case FindEvents:
		return EventsFound{EventIDs: call.EventIDs}
	case ClaimPublishing:
		claimed := Claimed{After: s.published}
		s.published = wire.Later(s.published, call.Through)
		return claimed
	case Append:
		return Appended{Outcomes: each(call.Appends, s.appendTo)}
	case CheckAndTrim:
		return Checked{Outcomes: each(call.Checks, s.checkAndTrim)}
	case ResetMarkers:
		return MarkersReset{Errs: each(call.Resets, s.reset)}
	case FindMarkers:
		var found MarkersFound
		for _, name := range call.Keys {
			if marker := s.key(name).marker; marker != "" {
				found.Withdrawals = append(found.Withdrawals, wire.Reset{Key: name, Seen: marker})
			}
		}
		return found
	case ReadLayouts:
		return LayoutsRead{Layouts: []wire.Layout{{Announced: s.announced}}}
	case SurveyKeys:
		return Surveyed{Surveys: each(call.Keys, s.survey)}
	case Announce:
		if s.announced != call.Seen.Announced {
			return Announced{}
		}
		s.announced = call.Shards
		return Announced{Changed: true}
	case RemoveIfEmpty:
		for _, name := range call.Keys {
			if len(s.key(name).entries) == 0 {
				delete(s.keys, name)
			}
		}
	case ScanEntries:
		var scanned Scanned
		for _, n := range s.key(call.Key).entries {
			if uint64(n) > call.Stretch.After.Millis {
				entry := Entry{ID: wire.EntryID{Millis: uint64(n)}, EventID: strconv.FormatInt(n, 10)}
				scanned.Entries = append(scanned.Entries, entry)
			}
		}
		return scanned
	case DeleteEntries:
		k := s.key(call.Key)
		if k.marker == call.Marker {
			for _, entry := range call.Entries {
				k.dropEntries(func(n int64) bool { return uint64(n) == entry.ID.Millis })
			}
		}
	}
	return Done{}
}

// refuse returns the reply of a call that has failed.
func refuse(call Call, err error) Reply {
	switch call := call.(type) {
	case ReadSettings:
		return SettingsRead{Err: err}
	case LowerFloor:
		return FloorLowered{Err: err}
	case FindBatches:
		return BatchesFound{Err: err}
	case FindEvents:
		return EventsFound{Err: err}
	case ClaimPublishing:
		return Claimed{Err: err}
	case Append:
		return Appended{Outcomes: slices.Repeat([]wire.Appended{{Err: err}}, len(call.Appends))}
	case CheckAndTrim:
		return Checked{Outcomes: slices.Repeat([]wire.Checked{{Err: err}}, len(call.Checks))}
	case ResetMarkers:
		return MarkersReset{Errs: slices.Repeat([]error{err}, len(call.Resets))}
	case FindMarkers:
		return MarkersFound{Err: err}
	case ReadLayouts:
		return LayoutsRead{Layouts: []wire.Layout{{Err: err}}}
	case SurveyKeys:
		return Surveyed{Surveys: slices.Repeat([]Survey{{Err: err}}, len(call.Keys))}
	case Announce:
		return Announced{Err: err}
	case ScanEntries:
		return Scanned{Err: err}
	default:
		return Done{Err: err}
	}
}

func each[From, To any](all []From, convert func(From) To) []To {
	converted := make([]To, len(all))
	for i, one := range all {
		converted[i] = convert(one)
	}
	return converted
}

func (s *servers) save(call Save) {
	s.checkpoint = call.Checkpoint
	for _, row := range call.Lanes {
		isReplaced := func(old wire.Lane) bool { return old.Shards != row.Shards || old.Shard == row.Shard }
		s.savedLanes = append(slices.DeleteFunc(s.savedLanes, isReplaced), row)
	}
	slices.SortFunc(s.savedLanes, func(a, b wire.Lane) int { return cmp.Compare(a.Shard, b.Shard) })
}

func (s *servers) lowerFloor(call LowerFloor) FloorLowered {
	row := &s.savedLanes[call.Lane.Shard]
	for _, request := range call.Requests {
		row.Floor = wire.Earlier(row.Floor, at(eventOf(request.After)))
		row.Behind = true
	}
	return FloorLowered{Floor: row.Floor}
}

func eventsIn(order wire.Append) []int64 {
	var events []int64
	for _, e := range order.Events {
		n, _ := strconv.ParseInt(wire.Unpack(e.Packed)[0], 10, 64)
		events = append(events, n)
	}
	return events
}

func (s *servers) appendTo(order wire.Append) wire.Appended {
	k := s.key(order.Key)
	room := order.Limit.MaxLen - int64(len(k.entries)+len(order.Events))
	switch {
	case k.marker != order.From:
		return wire.Appended{Err: wire.ErrMoved}
	case room < 0:
		return wire.Appended{Err: wire.ErrFull}
	}
	k.entries = append(k.entries, eventsIn(order)...)
	k.marker = order.To
	return wire.Appended{Room: room}
}

// checkAndTrim trims all that is acknowledged, however recent.
func (s *servers) checkAndTrim(order wire.Check) wire.Checked {
	k := s.key(order.Key)
	if k.marker != order.Marker {
		return wire.Checked{Marker: k.marker, Requests: k.requests}
	}
	if order.Cleared {
		k.toClear = wire.Stretch{}
	}
	if !k.toClear.Empty() {
		return wire.Checked{Marker: k.marker, Again: k.toClear}
	}

	k.groups = union(k.groups, order.Groups...)
	if k.acked > 0 {
		k.floor = at(k.entries[k.acked-1]).Marker(eraOf(k.marker))
		k.entries = k.entries[k.acked:]
		k.acked = 0
	}
	if len(k.entries) == 0 {
		k.floor = k.marker
	}
	found := wire.Checked{Marker: k.marker, Length: int64(len(k.entries)), Floor: k.floor, Groups: slices.Clone(k.groups)}
	if len(k.groups) > 0 {
		found.Slowest = k.groups[0]
	}
	return found
}

func (s *servers) reset(order wire.Reset) error {
	k := s.key(order.Key)
	if k.marker == order.Seen && k.requests == order.Answered {
		k.requests = ""
		k.marker = order.To
		k.floor = ""
		k.toClear = wire.Stretch{}
	}
	return nil
}

func (s *servers) survey(name string) Survey {
	k := s.key(name)
	survey := Survey{Length: int64(len(k.entries))}
	for _, group := range k.groups {
		survey.Groups = append(survey.Groups, SurveyedGroup{Name: group, HasWork: k.acked < len(k.entries)})
	}
	if k.otherSource {
		survey.Sources = []string{"other"}
	}
	return survey
}

func eraOf(marker wire.Marker) wire.Era {
	var era wire.Era
	_, _ = fmt.Sscanf(string(marker), "at:%d.%d:", &era.Shards, &era.Replays)
	return era
}

func eventOf(marker wire.Marker) int64 {
	p, _ := marker.Position(eraOf(marker))
	return p.Batch
}

// callName is the name of the call's type.
func callName(call Call) string {
	return strings.TrimPrefix(fmt.Sprintf("%T", call), "lane.")
}
