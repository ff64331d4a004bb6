package wire

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Packed is one event as the append script unpacks it: event id, type, key, time, payload and
// headers, each behind its length. Packed events concatenate, so that any number travel as one
// argument, which costs both ends far less than six arguments each.
type Packed []byte

// The fields of a Packed, in their order.
const (
	packedEventID = iota
	_             // the type
	packedKey
	_ // the time
	packedPayload
	packedHeaders
)

// lengthSize is the size of the big-endian length that precedes each packed field.
const lengthSize = 4

// Pack appends an event to dst, as a Packed.
func Pack(dst, eventID, eventType, key []byte, createdAt time.Time, payload, headers []byte) []byte {
	var timeBuffer [40]byte // on the stack, so that formatting allocates nothing
	createdAtText := createdAt.UTC().AppendFormat(timeBuffer[:0], time.RFC3339Nano)
	for _, field := range [...][]byte{eventID, eventType, key, createdAtText, payload, headers} {
		dst = binary.BigEndian.AppendUint32(dst, uint32(len(field))) //nolint:gosec // at most MaxPayload
		dst = append(dst, field...)
	}
	return dst
}

// field returns the field at an index.
func (p Packed) field(index int) []byte {
	rest := p
	for range index {
		length := binary.BigEndian.Uint32(rest)
		rest = rest[lengthSize+length:]
	}
	length := binary.BigEndian.Uint32(rest)
	return rest[lengthSize : lengthSize+length]
}

// Shard picks the event's shard.
func (p Packed) Shard(shards int) int {
	if shards <= 1 {
		return 0
	}
	return ShardOf(p.field(packedKey), p.field(packedEventID), shards)
}

// Payload returns the event's payload.
func (p Packed) Payload() []byte { return p.field(packedPayload) }

// AppendWithoutPayload appends the event to dst, as a Packed whose payload is empty.
func (p Packed) AppendWithoutPayload(dst []byte) []byte {
	headersStart := len(p) - lengthSize - len(p.field(packedHeaders))
	payloadStart := headersStart - lengthSize - len(p.Payload())
	dst = append(dst, p[:payloadStart]...)
	dst = binary.BigEndian.AppendUint32(dst, 0)
	return append(dst, p[headersStart:]...)
}

// Fields are an entry's names and values, alternating, as Redis returns them.
type Fields []string

// Get returns the named field.
func (f Fields) Get(name string) (string, bool) {
	for i := 0; i+1 < len(f); i += 2 {
		if f[i] == name {
			return f[i+1], true
		}
	}
	return "", false
}

// Map returns the fields by name.
func (f Fields) Map() map[string]string {
	m := make(map[string]string, len(f)/2)
	for i := 0; i+1 < len(f); i += 2 {
		m[f[i]] = f[i+1]
	}
	return m
}

// Size is the fields' total length in bytes.
func (f Fields) Size() int {
	size := 0
	for _, text := range f {
		size += len(text)
	}
	return size
}

// Bytes returns the fields as byte slices. They may be binary, so Postgres and JSON cannot keep them as text.
func (f Fields) Bytes() [][]byte {
	values := make([][]byte, len(f))
	for i, text := range f {
		values[i] = append([]byte{}, text...) // never nil, which would be stored as NULL
	}
	return values
}

// FieldsOf undoes Bytes.
func FieldsOf(values [][]byte) Fields {
	fields := make(Fields, len(values))
	for i, value := range values {
		fields[i] = string(value)
	}
	return fields
}

// Pack joins the names and values, each behind its length. The result is not a Packed, which has no names.
func (f Fields) Pack() []byte {
	packed := make([]byte, 0, f.Size()+lengthSize*len(f))
	for _, text := range f {
		packed = binary.BigEndian.AppendUint32(packed, uint32(len(text))) //nolint:gosec // Redis has no longer string
		packed = append(packed, text...)
	}
	return packed
}

// Unpack undoes Fields.Pack. If the bytes were cut short, it returns as much as they have.
func Unpack(packed []byte) Fields {
	fields := Fields{}
	for len(packed) >= lengthSize {
		length := int(binary.BigEndian.Uint32(packed))
		end := min(lengthSize+length, len(packed))
		fields = append(fields, string(packed[lengthSize:end]))
		packed = packed[end:]
	}
	return fields
}

// An Event is a decoded entry.
type Event struct {
	ID, Type, Key string
	CreatedAt     time.Time
	Payload       []byte
	Headers       map[string]string
}

// ErrForeign means that Tailpost did not write an entry.
var ErrForeign = errors.New("not a Tailpost entry")

// Decode reads an entry that the relay appended. For any other entry it returns ErrForeign.
func (f Fields) Decode() (Event, error) {
	firstMissing := ""
	required := func(name string) string {
		value, ok := f.Get(name)
		if !ok && firstMissing == "" {
			firstMissing = name
		}
		return value
	}
	event := Event{ID: required("event_id"), Type: required("type"), Key: required("key")}
	createdAt := required("created_at")
	event.Payload = []byte(required("payload"))
	if firstMissing != "" {
		return Event{}, fmt.Errorf("%w: it has no field %q", ErrForeign, firstMissing)
	}

	var err error
	event.CreatedAt, err = time.Parse(time.RFC3339Nano, createdAt)
	if err != nil {
		return Event{}, fmt.Errorf("%w: created_at %.40q is not RFC 3339", ErrForeign, createdAt)
	}
	if headers, ok := f.Get("headers"); ok {
		// Decoding into the event's field would move every event to the heap.
		var decoded map[string]string
		if err := json.Unmarshal([]byte(headers), &decoded); err != nil {
			return Event{}, fmt.Errorf("%w: headers %.40q are not a JSON object of strings", ErrForeign, headers)
		}
		event.Headers = decoded
	}
	return event, nil
}

// An EntryID is the id that Redis gave an entry.
type EntryID struct{ Millis, Seq uint64 }

// ParseEntryID reads an id as Redis prints it. A part that is no number reads as zero.
func ParseEntryID(text string) EntryID {
	millis, seq, _ := strings.Cut(text, "-")
	var id EntryID
	id.Millis, _ = strconv.ParseUint(millis, 10, 64)
	id.Seq, _ = strconv.ParseUint(seq, 10, 64)
	return id
}

func (id EntryID) String() string {
	return strconv.FormatUint(id.Millis, 10) + "-" + strconv.FormatUint(id.Seq, 10)
}

// Compare orders two ids as a stream does.
func (id EntryID) Compare(other EntryID) int {
	return cmp.Or(cmp.Compare(id.Millis, other.Millis), cmp.Compare(id.Seq, other.Seq))
}

// Time is when Redis added the entry.
func (id EntryID) Time() time.Time { return time.UnixMilli(int64(id.Millis)) } //nolint:gosec // a clock reading
