// Package render prints results for people. Names, errors and payloads come from users, so
// nothing reaches the terminal that it could take for a command.
package render

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"
)

// Text escapes whatever is not printable, line ends too.
func Text(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return b.String()
}

// Lines is Text that keeps the line ends, and indents the lines that follow the first.
func Lines(s string) string {
	lines := strings.Split(strings.TrimRight(s, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Text(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n  ")
}

var credentials = regexp.MustCompile(`://.*`)

// Redact hides the rest of a URL that was typed where it does not belong.
func Redact(s string) string { return credentials.ReplaceAllString(s, "://…") }

func shorten(s string, runes int) string {
	if cut := fmt.Sprintf("%.*s", runes, s); cut != s {
		return cut + "…"
	}
	return s
}

// table prints aligned rows. An empty cell shows as a dash.
func table(w io.Writer, rows [][]string) {
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if row[i] = Text(cell); cell == "" {
				row[i] = "-"
			}
		}
		fmt.Fprintln(aligned, strings.Join(row, "\t"))
	}
	_ = aligned.Flush() // a closed pipe ends the program by itself
}

func count[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func estimate(n int64, exact bool) string {
	if exact {
		return count(n)
	}
	return "~" + count(n)
}

func age(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d == 0:
		return ""
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d%(24*time.Hour) == 0:
		return count(int64(d.Hours()/24)) + "d"
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(time.Second).String())
}

func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02 15:04:05.000 MST")
}
