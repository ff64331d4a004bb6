package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // The container image has no zone files.

	"github.com/tailpost/tailpost/cmd/tailpost/internal/jsonl"
)

var errNotAMoment = errors.New("write a time like 2h, 2026-03-01, '2026-03-01 14:30' or 2026-03-01T14:30:00Z")

// parsePastTime reads a date and time, or a duration such as 2h, which means that long ago.
func parsePastTime(text string) (time.Time, error) {
	if ago, err := parseDuration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	return parseDateTime(text)
}

// parseFutureTime reads a date and time, or a duration such as 15m, which means that long from now.
func parseFutureTime(text string) (time.Time, error) {
	if delay, err := parseDuration(text); err == nil {
		return time.Now().Add(delay), nil
	}
	return parseDateTime(text)
}

// parseDateTime takes a time to be local, unless it has a zone.
func parseDateTime(text string) (time.Time, error) {
	if zoned, ok := jsonl.ZonedTime(text); ok {
		return zoned, nil
	}
	local, err := parseLocal(text, time.Local)
	if errors.Is(err, errNotAMoment) {
		return time.Time{}, err
	}
	// This comes before any other error, which would be about the wrong zone.
	if zoneErr := checkLocalZone(); zoneErr != nil {
		return time.Time{}, zoneErr
	}
	return local, err
}

// checkLocalZone refuses a TZ that cannot be loaded, for which Go silently uses UTC.
func checkLocalZone() error {
	name := strings.TrimPrefix(os.Getenv("TZ"), ":")
	if name != "" && name != "UTC" && time.Local.String() == "UTC" {
		return fmt.Errorf("TZ is %.80q, which is not a known zone: set it to one like America/New_York, "+
			"or write the time with its offset, like 2026-03-01T14:30-05:00", name)
	}
	return nil
}

var zoneAbbreviation = regexp.MustCompile(` +([A-Z]{3,5})$`)

// parseLocal reads what a clock in the zone shows, and perhaps the zone's abbreviation, as the commands print it.
// It refuses a time that the clocks skip or show twice.
func parseLocal(text string, zone *time.Location) (time.Time, error) {
	text = strings.ToUpper(text)
	abbreviation := ""
	if match := zoneAbbreviation.FindStringSubmatch(text); match != nil {
		text = strings.TrimSuffix(text, match[0])
		abbreviation = match[1]
	}
	clock, hasHour, err := parseClock(text)
	if err != nil {
		return time.Time{}, err
	}

	moments := momentsOf(clock, zone)
	if len(moments) == 0 && !hasHour {
		// Some zones skip midnight when their clocks go forward. That day begins at one o'clock.
		moments = momentsOf(clock.Add(time.Hour), zone)
	}
	if len(moments) == 0 {
		return time.Time{}, fmt.Errorf("that time does not exist in the zone %s, whose clocks skip it: "+
			"write another, or add an offset, like -05:00", zone)
	}
	if abbreviation != "" {
		hasOtherAbbreviation := func(t time.Time) bool { return !strings.EqualFold(t.Format("MST"), abbreviation) }
		moments = slices.DeleteFunc(moments, hasOtherAbbreviation)
	}
	switch {
	case len(moments) == 0:
		return time.Time{}, fmt.Errorf("%s is not the local zone at that time: "+
			"write its offset instead, like -05:00", abbreviation)
	case len(moments) > 1 && hasHour:
		return time.Time{}, fmt.Errorf("that time occurs twice, because the clocks go back: write %s or %s",
			moments[0].Format(time.RFC3339Nano), moments[1].Format(time.RFC3339Nano))
	default:
		return moments[0], nil
	}
}

// parseClock reads what a clock shows, and returns it as if it were in UTC. hasHour is false for a date alone.
func parseClock(text string) (clock time.Time, hasHour bool, err error) {
	text = strings.Replace(text, " ", "T", 1)
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		clock, err = time.Parse(layout, text)
		if err == nil {
			return clock, layout != time.DateOnly, nil
		}
	}
	return time.Time{}, false, errNotAMoment
}

// momentsOf returns the moments at which the zone's clocks show the given time, earliest first. There is usually
// one. There is none if the clocks skip that time, and there are two if they go back over it.
func momentsOf(clock time.Time, zone *time.Location) []time.Time {
	var moments []time.Time
	// The zone's offsets a day earlier and a day later are the only ones that it can have at that time.
	for _, days := range []int{-1, 1} {
		_, offset := clock.AddDate(0, 0, days).In(zone).Zone()
		moment := clock.Add(-time.Duration(offset) * time.Second).In(zone)
		_, offsetAtMoment := moment.Zone()
		if offsetAtMoment == offset && !slices.ContainsFunc(moments, moment.Equal) {
			moments = append(moments, moment)
		}
	}
	return moments
}
