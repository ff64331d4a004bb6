package render

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailpost/tailpost/internal/wire"
)

// An Entry is a stream entry as JSON can hold it.
type Entry struct {
	RedisKey string            `json:"redis_key,omitempty"`
	EntryID  string            `json:"entry_id"`
	Fields   map[string]string `json:"fields"`
	// Binary has the fields whose values are not UTF-8.
	Binary map[string][]byte `json:"fields_base64,omitempty"`

	// inOrder has all the fields, as name, value, name, value.
	inOrder wire.Fields
}

// NewEntry sorts an entry's fields into text and bytes.
func NewEntry(key, id string, fields wire.Fields) Entry {
	e := Entry{RedisKey: key, EntryID: id, Fields: map[string]string{}, Binary: map[string][]byte{}, inOrder: fields}
	for name, value := range fields.Map() {
		if utf8.ValidString(value) {
			e.Fields[name] = value
		} else {
			e.Binary[name] = []byte(value)
		}
	}
	return e
}

// Line shows the entry on one line. It leaves out empty fields, and the time at which the event was written.
func (e Entry) Line() string {
	parts := []string{e.EntryID, e.RedisKey}
	for pair := range slices.Chunk(e.inOrder, 2) {
		name, value := pair[0], pair[1]
		if value != "" && name != "created_at" {
			parts = append(parts, name+"="+shorten(value, 500))
		}
	}
	return Text(strings.Join(parts, "  "))
}
