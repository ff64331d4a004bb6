// Package render prints results for people. Names, errors and payloads come from users, so it escapes whatever a
// terminal could take for a command.
package render

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// Text escapes whatever is not printable, line ends too.
func Text(s string) string {
	var escaped strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		isInvalid := r == utf8.RuneError && size == 1
		if unicode.IsPrint(r) && !isInvalid {
			escaped.WriteRune(r)
		} else {
			quoted := strconv.Quote(s[:size])
			escaped.WriteString(strings.Trim(quoted, `"`))
		}
		s = s[size:]
	}
	return escaped.String()
}

// Lines is Text that keeps the line ends, and indents the lines that follow the first.
func Lines(s string) string {
	lines := strings.Split(strings.TrimRight(s, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Text(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n  ")
}

var restOfURL = regexp.MustCompile(`://.*`)

// Redact hides the rest of a URL that was typed where it does not belong, since it may have a password.
func Redact(s string) string { return restOfURL.ReplaceAllString(s, "://…") }

func shorten(s string, maxRunes int) string {
	start := fmt.Sprintf("%.*s", maxRunes, s)
	if start == s {
		return s
	}
	return start + "…"
}

// shortKey fits an event's key into a column.
func shortKey(key string) string { return shorten(key, 40) }

// words turns a name such as "catching_up" into "catching up".
func words[S ~string](name S) string { return strings.ReplaceAll(string(name), "_", " ") }

func count[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func estimate(n int64, isExact bool) string {
	if isExact {
		return count(n)
	}
	return "~" + count(n)
}

// ifKnown returns the figure's text, or a question mark if it is among the unknown ones.
func ifKnown(unknown status.Figures, figure status.Figure, text string) string {
	if unknown.Has(figure) {
		return "?"
	}
	return text
}

// withoutZeroUnits turns "1h0m0s" into "1h", and "10m0s" into "10m".
var withoutZeroUnits = strings.NewReplacer("h0m0s", "h", "m0s", "m")

// age is empty for no time at all.
func age(seconds float64) string {
	const day = 24 * time.Hour
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d == 0:
		return ""
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d%day == 0:
		return count(int64(d/day)) + "d"
	}
	return withoutZeroUnits.Replace(d.Round(time.Second).String())
}

// moment is empty for the zero time.
func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02 15:04:05.000 MST")
}
