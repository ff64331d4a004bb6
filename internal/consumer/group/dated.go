package group

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// Consumers tell the operator things through hashes in Redis, which may be all that the two share. Each value is
// "MILLISECONDS DOCUMENT". The date is by Redis's clock, so that the clocks of writer and reader do not matter.

// A datedField is one field of such a hash.
type datedField struct {
	name string
	// date and document are the two parts of its value.
	date, document string
	age            time.Duration
}

// valueWith returns the field's value with another document, and the same date.
func (f datedField) valueWith(document string) string { return f.date + " " + document }

// A sweepMode says whether a write also deletes the fields of its hash that nobody renews.
type sweepMode bool

const (
	withSweep    sweepMode = true
	withoutSweep sweepMode = false
)

// writeDated returns the call that sets a field, with the present date.
func writeDated(key, field string, document []byte, sweep sweepMode) redisrun.Call {
	return publishScript.Call([]string{key}, field, document, bool(sweep))
}

// readDated returns the call that reads a whole hash. Its reply is for parseDated.
func readDated(key string) redisrun.Call { return readReportsScript.Call([]string{key}) }

func parseDated(reply redisrun.Reply) ([]datedField, error) {
	words, err := reply.StringSlice()
	if err != nil {
		return nil, err
	}
	now := words[0]
	var fields []datedField
	for pair := range slices.Chunk(words[1:], 2) {
		date, document, _ := strings.Cut(pair[1], " ")
		fields = append(fields, datedField{name: pair[0], date: date, document: document, age: ageAt(now, date)})
	}
	return fields, nil
}

// ageAt returns the age of a date. One that is well in the future was written before the clock went back. Its true
// age is not known, so it gets one that does not count as recent.
func ageAt(now, date string) time.Duration {
	age := parseMilliseconds(now) - parseMilliseconds(date)
	if age < -time.Second {
		return max(-age, reportLifetime)
	}
	return max(age, 0)
}

// parseMilliseconds returns zero for what is no number, which makes such a date very old.
func parseMilliseconds(text string) time.Duration {
	milliseconds, _ := strconv.ParseInt(text, 10, 64)
	return time.Duration(milliseconds) * time.Millisecond
}
