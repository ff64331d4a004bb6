package main

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	// shortUnits accepts what the dashboard writes, such as "5 min" and "3 days".
	shortUnits  = strings.NewReplacer(" ", "", "days", "d", "day", "d", "min", "m")
	leadingDays = regexp.MustCompile(`^\d{1,4}(?:\.\d+)?d`)
	// groupedDigits matches numbers like 1,000,000 and 250_000, but not 1,5.
	groupedDigits = regexp.MustCompile(`^\d{1,3}([,_]\d{3})+$`)
)

// parseDuration reads what time.ParseDuration does, and days too. It refuses a negative time.
func parseDuration(text string) (time.Duration, error) {
	text = shortUnits.Replace(strings.ToLower(text))
	text = leadingDays.ReplaceAllStringFunc(text, daysAsHours)
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, errors.New("write a time like 90s, 15m, 1h30m or 7d")
	}
	return duration, nil
}

// daysAsHours turns a match of leadingDays, such as "1.5d", into "36h".
func daysAsHours(text string) string {
	days, _ := strconv.ParseFloat(strings.TrimSuffix(text, "d"), 64) // The pattern allows only a number.
	return strconv.FormatFloat(days*24, 'f', -1, 64) + "h"
}

func parseCount(text string) (int64, error) {
	if groupedDigits.MatchString(text) {
		text = strings.NewReplacer(",", "", "_", "").Replace(text)
	}
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil || count < 0 {
		return 0, errors.New("write a whole number like 250000")
	}
	return count, nil
}

// parseRate reads a number for each second, with or without "/s".
func parseRate(text string) (float64, error) {
	rate, err := strconv.ParseFloat(strings.TrimSuffix(text, "/s"), 64)
	isPositive := rate > 0 // NaN is not.
	if err != nil || !isPositive {
		return 0, errors.New("write how many a second, like 50 or 0.5")
	}
	return rate, nil
}

// parseWord only lowers the case. Whoever uses the word checks it.
func parseWord(text string) (string, error) { return strings.ToLower(text), nil }
