// Package jsonl reads events from JSON Lines, and writes them to the outbox.
package jsonl

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/tailpost/tailpost/outbox"
)

// shapeAdvice ends the error for a line that is not one JSON object.
const shapeAdvice = `write one JSON object on each line, like {"stream": "orders", "payload": {"id": 7}}`

// A line has the fields that the input may give for one event.
type line struct {
	Stream        text            `json:"stream"`
	Key           text            `json:"key"`
	Type          text            `json:"type"`
	EventID       text            `json:"event_id"`
	Headers       map[string]text `json:"headers"`
	DeliverAt     text            `json:"deliver_at"`
	Timer         text            `json:"timer"`
	Payload       json.RawMessage `json:"payload"`
	PayloadBase64 []byte          `json:"payload_base64"`
}

// text is a string, or a number exactly as it was written: people leave the quotes off a key.
type text string

func (t *text) UnmarshalJSON(value []byte) error {
	isNumber := value[0] == '-' || (value[0] >= '0' && value[0] <= '9')
	if isNumber {
		*t = text(value)
		return nil
	}
	return json.Unmarshal(value, (*string)(t))
}

// Parse reads one line, which must not be empty. What the line leaves out comes from defaults.
func Parse(data []byte, defaults outbox.Event) (outbox.Event, error) {
	given, err := decode(data)
	if err != nil {
		return outbox.Event{}, err
	}
	event := outbox.Event{
		Stream:    cmp.Or(string(given.Stream), defaults.Stream),
		Key:       cmp.Or(string(given.Key), defaults.Key),
		Type:      cmp.Or(string(given.Type), defaults.Type),
		ID:        cmp.Or(string(given.EventID), defaults.ID),
		Headers:   map[string]string{},
		DeliverAt: defaults.DeliverAt,
		Timer:     cmp.Or(string(given.Timer), defaults.Timer),
	}
	maps.Copy(event.Headers, defaults.Headers)
	for name, value := range given.Headers {
		event.Headers[name] = string(value)
	}
	if given.DeliverAt != "" {
		deliverAt, ok := ZonedTime(string(given.DeliverAt))
		if !ok {
			const format = "deliver_at is %.40q: write it with its zone, like 2026-03-01T14:30:00Z"
			return outbox.Event{}, fmt.Errorf(format, given.DeliverAt)
		}
		event.DeliverAt = deliverAt
	}

	if err := given.checkEscapes(data); err != nil {
		return outbox.Event{}, err
	}
	event.Payload, err = given.payload()
	if err != nil {
		return outbox.Event{}, err
	}
	return event, event.Validate()
}

// hasJSONPayload reports whether the payload is JSON other than a string. It is then sent exactly as it was written.
func (l line) hasJSONPayload() bool {
	return len(l.Payload) > 0 && l.Payload[0] != '"'
}

// checkEscapes refuses a line whose text was changed by decoding. data is the line as it was written.
func (l line) checkEscapes(data []byte) error {
	if l.hasJSONPayload() {
		// This payload is never decoded, so its escapes do no harm.
		data = bytes.Replace(data, l.Payload, nil, 1)
	}
	if half := loneSurrogate(data); half != nil {
		return fmt.Errorf("%s is half of a character: write the other half after it, or use payload_base64", half)
	}
	return nil
}

// payload returns the bytes to send.
func (l line) payload() ([]byte, error) {
	hasPlain := l.Payload != nil
	hasBase64 := l.PayloadBase64 != nil
	if hasPlain == hasBase64 {
		return nil, errors.New(`give either "payload" or "payload_base64"`)
	}
	if hasBase64 {
		return l.PayloadBase64, nil
	}
	if l.hasJSONPayload() {
		return l.Payload, nil
	}
	var unquoted string
	err := json.Unmarshal(l.Payload, &unquoted)
	return []byte(unquoted), err
}

func decode(data []byte) (line, error) {
	if !utf8.Valid(data) {
		return line{}, errors.New("not UTF-8: save the file as UTF-8")
	}
	if data[0] != '{' {
		return line{}, fmt.Errorf("starts with %.20q: %s", data, shapeAdvice)
	}

	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var decoded line
	if err := decoder.Decode(&decoded); err != nil {
		return line{}, explainDecodeError(err)
	}
	if rest := data[decoder.InputOffset():]; len(rest) > 0 {
		return line{}, fmt.Errorf("%.20q follows the object: %s", rest, shapeAdvice)
	}
	return decoded, nil
}

// explainDecodeError rewords an error of encoding/json, so that it says what to write instead.
func explainDecodeError(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%.60s cannot be a JSON %.60s: use a string, or for headers an object of strings",
			wrong.Field, wrong.Value)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the object does not end on this line: " + shapeAdvice)
	}
	// This error has no type of its own.
	if strings.Contains(err.Error(), "unknown field") {
		return fmt.Errorf("%.80s: use stream, key, type, event_id, headers, deliver_at, timer, "+
			"and put your own fields inside payload", strings.TrimPrefix(err.Error(), "json: "))
	}
	return fmt.Errorf("%w: %s", err, shapeAdvice)
}
