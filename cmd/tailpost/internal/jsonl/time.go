package jsonl

import (
	"strings"
	"time"
)

var zoneSpellings = strings.NewReplacer(" ", "", "UTC", "Z", "GMT", "Z")

// ZonedTime reads a date and time with its zone, as programs and people write one. It reports whether it could.
func ZonedTime(text string) (time.Time, bool) {
	// This turns "2026-03-01 14:30 utc" into "2026-03-01T14:30Z".
	text = strings.ToUpper(text)
	text = strings.Replace(text, " ", "T", 1)
	text = zoneSpellings.Replace(text)

	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			parsed, err := time.Parse("2006-01-02T"+clock+zone, text)
			if err == nil {
				return parsed, true
			}
		}
	}
	return time.Time{}, false
}
