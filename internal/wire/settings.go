package wire

import "time"

// Settings are a stream's, with the defaults filled in.
type Settings struct {
	MaxLen int64
	Keep   time.Duration
	OnFull string
	Shards int
	Mode   Mode
	// Earlier has the modes of the events that were written before a change, oldest first.
	Earlier []EarlierMode
}

// A Mode says where a stream's events go.
type Mode string

// Appends reports whether they go to the stream.
func (m Mode) Appends() bool { return m != "pubsub" }

// Publishes reports whether they go to Pub/Sub.
func (m Mode) Publishes() bool { return m != "stream" }

// An EarlierMode held up to an id of the outbox.
type EarlierMode struct {
	Mode   Mode
	LastID int64
}

// ModeOf returns the mode under which the row with this id was written.
func (s Settings) ModeOf(id int64) Mode {
	for _, earlier := range s.Earlier {
		if id <= earlier.LastID {
			return earlier.Mode
		}
	}
	return s.Mode
}

// DefaultSettings are the settings of a stream that has never been set.
var DefaultSettings = Settings{MaxLen: 1_000_000, Keep: time.Hour, OnFull: "hold", Shards: 1, Mode: "stream"}

// Drops reports whether a full stream discards its oldest entries.
func (s Settings) Drops() bool { return s.OnFull == "trim" }

// Keys is how many Redis keys the stream should be written to.
func (s Settings) Keys() int {
	if !s.Mode.Appends() {
		return 0
	}
	return s.Shards
}

// SettingsByStream has the streams that have been set.
type SettingsByStream map[string]Settings

// Of returns any stream's settings.
func (m SettingsByStream) Of(stream string) Settings {
	if s, ok := m[stream]; ok {
		return s
	}
	return DefaultSettings
}
