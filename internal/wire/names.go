// Package wire defines what Tailpost stores in Redis (names, entry fields, positions and markers), and the
// plain values that its other packages pass to each other. It talks to no server.
package wire

import (
	"errors"
	"fmt"
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Reserved starts the name of every key and group that is Tailpost's own.
const Reserved = "tailpost:"

// Limits, in bytes. The table enforces the same ones.
const (
	MaxName    = 255 // of a stream, group, type or event id
	MaxKey     = 1 << 10
	MaxHeaders = 64 << 10
	MaxPayload = 8 << 20
	// MaxEntry is all of those together, with room to spare.
	MaxEntry = MaxPayload + 2*MaxHeaders
)

// MaxShards is the highest shard count.
const MaxShards = 256

// Storable reports whether Postgres accepts s as text.
func Storable(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

// MakeStorable replaces whatever Postgres would refuse in s, and cuts it to about limit bytes.
func MakeStorable(s string, limit int) string {
	const replacement = "\uFFFD"
	cut := s[:min(len(s), limit)]
	valid := strings.ToValidUTF8(cut, replacement)
	return strings.ReplaceAll(valid, "\x00", replacement)
}

// CheckText refuses a value that is too long, or that Postgres cannot store as text.
func CheckText(what, value string, limit int) error {
	if len(value) > limit {
		return fmt.Errorf("%s %.40q… is %d bytes: use at most %d", what, value, len(value), limit)
	}
	if !Storable(value) {
		return fmt.Errorf("%s %.40q has a NUL or invalid UTF-8: encode it, say as hex", what, value)
	}
	return nil
}

// CheckStream refuses what cannot be a stream's name.
func CheckStream(name string) error {
	if strings.HasSuffix(name, ":dlq") {
		return fmt.Errorf("stream %q is reserved: choose a name that does not end with \":dlq\"", name)
	}
	return checkName("stream", name)
}

// CheckGroup refuses what cannot be a group's name.
func CheckGroup(name string) error { return checkName("group", name) }

func checkName(what, name string) error {
	if name == "" {
		return errors.New(what + " is empty: give it a name")
	}
	if strings.HasPrefix(name, Reserved) {
		return fmt.Errorf("%s %q is reserved: choose a name that does not start with %q", what, name, Reserved)
	}
	return CheckText(what, name, MaxName)
}

// Route is a number that, modulo any count of shards, is an event's shard. An event without a key is routed
// by its id.
func Route(key, eventID []byte) int64 {
	if len(key) == 0 {
		key = eventID
	}
	return int64(crc32.ChecksumIEEE(key))
}

// ShardOf picks an event's shard.
func ShardOf(key, eventID []byte, shards int) int { return int(Route(key, eventID) % int64(shards)) }

// ShardKey is the Redis key of one shard of a stream.
func ShardKey(stream string, shard, shards int) string {
	if shards <= 1 {
		return stream
	}
	return stream + ":" + strconv.Itoa(shard)
}

// ShardKeys lists a stream's Redis keys.
func ShardKeys(stream string, shards int) []string {
	keys := make([]string, max(shards, 1))
	for i := range keys {
		keys[i] = ShardKey(stream, i, shards)
	}
	return keys
}

// ShardsKey names the Redis key that stores a stream's shard count. Without it the count is 1.
func ShardsKey(stream string) string { return beside(stream, shardsSuffix) }

const shardsSuffix = "shards"

// DeadStream names the capped copy of a stream's dead letters.
func DeadStream(stream string) string { return stream + ":dlq" }

// GroupKey names a key of the given kind that a group keeps in the same Cluster slot as key.
func GroupKey(key, kind, group string) string { return beside(key, kind+":"+url.QueryEscape(group)) }

// UnfinishedKey names the Redis key that stores what the consumer kit last knew of a group's pending entries.
func UnfinishedKey(key, group string) string { return GroupKey(key, "unfinished", group) }

// RecordKey names the Redis key that says which of a group's acknowledged events were not applied.
func RecordKey(key, group string) string { return GroupKey(key, "record", group) }

// beside names a key that shares key's Cluster slot, so that one script can use both.
// The name is "tailpost:{TAG}:SUFFIX". If the tag is not the whole key, other keys may have the same tag, and
// the name ends in ":KEY" to tell them apart.
func beside(key, suffix string) string {
	tag := slotTag(key)
	name := Reserved + "{" + tag + "}:" + suffix
	if tag != key {
		name += ":" + key
	}
	return name
}
