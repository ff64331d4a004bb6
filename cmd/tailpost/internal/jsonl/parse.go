// Package jsonl reads events from JSON Lines.
package jsonl

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tailpost/tailpost/outbox"
)

type line struct {
	Stream        text            `json:"stream"`
	Key           text            `json:"key"`
	Type          text            `json:"type"`
	EventID       text            `json:"event_id"`
	Headers       map[string]text `json:"headers"`
	DeliverAt     text            `json:"deliver_at"`
	Payload       json.RawMessage `json:"payload"`
	PayloadBase64 []byte          `json:"payload_base64"`
}

// text is a string, or a number exactly as it was written: people leave the quotes off a key.
type text string

func (t *text) UnmarshalJSON(value []byte) error {
	if value[0] == '-' || value[0] >= '0' && value[0] <= '9' {
		*t = text(value)
		return nil
	}
	return json.Unmarshal(value, (*string)(t))
}

// Parse reads one line. What it leaves out comes from defaults.
func Parse(data []byte, defaults outbox.Event) (outbox.Event, error) {
	l, err := decode(data)
	if err != nil {
		return outbox.Event{}, err
	}
	event := outbox.Event{
		Stream: cmp.Or(string(l.Stream), defaults.Stream), Key: cmp.Or(string(l.Key), defaults.Key),
		Type: cmp.Or(string(l.Type), defaults.Type), ID: cmp.Or(string(l.EventID), defaults.ID),
		Headers: map[string]string{}, DeliverAt: defaults.DeliverAt,
	}
	maps.Copy(event.Headers, defaults.Headers)
	for name, value := range l.Headers {
		event.Headers[name] = string(value)
	}
	if l.DeliverAt != "" {
		var ok bool
		if event.DeliverAt, ok = ZonedTime(string(l.DeliverAt)); !ok {
			return event, fmt.Errorf("deliver_at is %.40q: write it with its zone, like 2026-03-01T14:30:00Z", l.DeliverAt)
		}
	}

	// JSON inside a payload is kept as it is written. Anywhere else, decoding would put U+FFFD in its place.
	decoded := data
	if len(l.Payload) > 0 && l.Payload[0] != '"' {
		decoded = bytes.Replace(data, l.Payload, nil, 1)
	}
	var payload string
	switch half := halfCharacter(decoded); {
	case half != nil:
		return event, fmt.Errorf("%s is half of a character: write the other half after it, or use payload_base64", half)
	case (l.Payload == nil) == (l.PayloadBase64 == nil):
		return event, errors.New(`give either "payload" or "payload_base64"`)
	case l.Payload == nil:
		event.Payload = l.PayloadBase64
	case l.Payload[0] == '"' && json.Unmarshal(l.Payload, &payload) == nil:
		event.Payload = []byte(payload)
	default:
		event.Payload = l.Payload
	}
	return event, event.Validate()
}

var zoneSpellings = strings.NewReplacer(" ", "", "UTC", "Z", "GMT", "Z")

// ZonedTime reads a date and time with its zone, as programs and people write one.
func ZonedTime(text string) (time.Time, bool) {
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	text = zoneSpellings.Replace(text)
	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if t, err := time.Parse("2006-01-02T"+clock+zone, text); err == nil {
				return t, true
			}
		}
	}
	return time.Time{}, false
}

// A pair of surrogates, one alone, or any other escape.
var escapes = regexp.MustCompile(`(?i)^(?:\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.)`)

func halfCharacter(data []byte) []byte {
	const longestEscape = len(`\ud83d\ude00`)
	for {
		start := bytes.IndexByte(data, '\\')
		if start < 0 {
			return nil
		}
		data = data[start:]
		length := 2
		if bytes.HasPrefix(data, []byte(`\ud`)) || bytes.HasPrefix(data, []byte(`\uD`)) {
			escape := escapes.FindSubmatch(data[:min(len(data), longestEscape)])
			if escape[1] != nil {
				return escape[1]
			}
			length = len(escape[0])
		}
		data = data[min(len(data), length):]
	}
}

func decode(data []byte) (l line, err error) {
	const shape = `write one JSON object on each line, like {"stream": "orders", "payload": {"id": 7}}`
	if !utf8.Valid(data) {
		return l, errors.New("not UTF-8: save the file as UTF-8")
	}
	if data[0] != '{' {
		return l, fmt.Errorf("starts with %.20q: %s", data, shape)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&l); err == nil && decoder.InputOffset() < int64(len(data)) {
		return l, fmt.Errorf("%.20q follows the object: %s", data[decoder.InputOffset():], shape)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return l, fmt.Errorf("%.60s cannot be a JSON %.60s: use a string, or for headers an object of strings", wrong.Field, wrong.Value)
	}
	switch {
	case err == nil:
		return l, nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		return l, errors.New("the object does not end on this line: " + shape)
	case strings.Contains(err.Error(), "unknown field"):
		return l, fmt.Errorf("%.80s: use stream, key, type, event_id, headers, deliver_at, and put your own fields inside payload",
			strings.TrimPrefix(err.Error(), "json: "))
	}
	return l, fmt.Errorf("%w: %s", err, shape)
}
