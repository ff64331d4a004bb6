package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// flagValue parses a flag, and returns nil if it has no value.
func flagValue[T any](c *call, name string, parse func(string) (T, error)) (*T, error) {
	text := strings.TrimSpace(c.String(name))
	if text == "" {
		return nil, nil //nolint:nilnil // the absent flag
	}
	value, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("--%s is %q: %w", name, text, err)
	}
	return &value, nil
}

// flagOr is flagValue with a value for a flag that has none.
func flagOr[T any](c *call, name string, parse func(string) (T, error), otherwise T) (T, error) {
	value, err := flagValue(c, name, parse)
	if value == nil {
		return otherwise, err
	}
	return *value, nil
}

var (
	days      = regexp.MustCompile(`^(\d{1,4}(?:\.\d+)?)d`)
	thousands = regexp.MustCompile(`^\d{1,3}([,_]\d{3})+$`)
	// The dashboard writes "5 min" and "3 days".
	longUnits = strings.NewReplacer(" ", "", "days", "d", "day", "d", "min", "m")
)

func parseDuration(text string) (time.Duration, error) {
	text = longUnits.Replace(strings.ToLower(text))
	text = days.ReplaceAllStringFunc(text, func(part string) string {
		n, _ := strconv.ParseFloat(strings.TrimSuffix(part, "d"), 64)
		return strconv.FormatFloat(n*24, 'f', -1, 64) + "h"
	})
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("write a time like 90s, 15m, 1h30m or 7d")
	}
	return d, nil
}

func parseCount(text string) (int64, error) {
	if thousands.MatchString(text) {
		text = strings.NewReplacer(",", "", "_", "").Replace(text)
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, errors.New("write a whole number like 250000")
	}
	return n, nil
}

func parseWord(text string) (string, error) { return strings.ToLower(text), nil }
