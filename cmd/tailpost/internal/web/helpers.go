package web

import (
	"fmt"
	"html/template"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// templateFuncs returns the functions that templates may call.
func templateFuncs(s Site) template.FuncMap {
	return template.FuncMap{
		// What the viewer may do and see.
		"acting":   func() bool { return s.Password != "" },
		"database": func() string { return s.database },
		"payloads": func() bool { return s.ShowPayloads },

		// Addresses.
		"link":    link,
		"onPage":  onPage,
		"pageFor": pageFor,

		// What buttons act on.
		"groupTarget": groupTarget,
		"eventTarget": eventTarget,
		"causeTarget": causeTarget,
		"listTarget":  listTarget,

		// Numbers and times.
		"int64":   func(n int) int64 { return int64(n) },
		"number":  number,
		"counted": counted,
		"age":     age,
		"stamp":   func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000 UTC") },
		"iso":     func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) },

		// Text.
		"words":     strings.NewReplacer("_", " ").Replace,
		"spans":     spans,
		"firstLine": firstLine,
		"text":      func(payload []byte) string { return strings.ToValidUTF8(string(payload), "\uFFFD") },

		// Figures of a group, and their sums over a stream's groups.
		"figure":            exactFigure,
		"databaseBacklog":   backlogOfDatabase,
		"backlog":           backlogOf,
		"lag":               lagOf,
		"dead":              deadOf,
		"parked":            parkedOf,
		"allUnacknowledged": func(s *status.Stream) figure { return sumOverGroups(s, unacknowledgedOf) },
		"allDead":           func(s *status.Stream) figure { return sumOverGroups(s, deadOf) },
		"allParked":         func(s *status.Stream) figure { return sumOverGroups(s, parkedOf) },
	}
}

// link returns a page's address, with parameters that are given as name, value, name, value. Empty values are left
// out. It is relative, so that the dashboard works under a proxy's prefix.
func link(page string, parameters ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(parameters, 2) {
		name, value := pair[0], pair[1]
		if value != "" {
			query.Set(name, value)
		}
	}
	return "./" + page + "?" + query.Encode()
}

// onPage returns the address of a list with another page number.
func onPage(address string, pageNumber int) (string, error) {
	parsed, err := url.Parse(address)
	if err != nil {
		return "", err
	}
	query := parsed.Query()
	query.Set("page", strconv.Itoa(pageNumber))
	return parsed.Path + "?" + query.Encode(), nil
}

// pageFor returns the list that has the details of a finding, or "".
func pageFor(f status.Finding) string {
	switch f.Check {
	case "dead_letters":
		return link("causes", "stream", f.Stream, "group", f.Group)
	case "parked":
		return link("parked", "stream", f.Stream, "group", f.Group)
	}
	return ""
}

var english = message.NewPrinter(language.English)

// number has commas between the thousands.
func number(n int64) string { return english.Sprint(n) }

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func age(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	}
	return fmt.Sprintf("%.0f days", d.Hours()/24)
}

// firstLine returns the start of an error, which may be a whole stack trace.
func firstLine(text string) string {
	return fmt.Sprintf("%.200s", deadletter.Headline(text))
}

// A span is a part of a sentence: either words, or a command to paste.
type span struct {
	Text string
	Code bool
}

// spans gives a text a capital and a full stop, and splits it at the backticks that mark its commands.
func spans(text string) []span {
	if text != "" {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	var all []span
	for i, piece := range strings.Split(text+".", "`") {
		isBetweenBackticks := i%2 == 1
		all = append(all, span{Text: piece, Code: isBetweenBackticks})
	}
	return all
}
