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

	"github.com/tailpost/tailpost/internal/ops/status"
)

// A figure is exact, an estimate or unknown, and is never shown as more than it is.
type figure struct {
	Value             int64
	Estimate, Unknown bool
}

func (f figure) plus(g figure) figure {
	return figure{f.Value + g.Value, f.Estimate || g.Estimate, f.Unknown || g.Unknown}
}

func (f figure) String() string {
	switch {
	case f.Unknown:
		return "unknown"
	case f.Estimate:
		return "~" + number(f.Value)
	}
	return number(f.Value)
}

var english = message.NewPrinter(language.English)

func number(n int64) string { return english.Sprint(n) }

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func backlogOf(s *status.Stream) figure {
	return figure{s.Backlog, !s.BacklogExact, s.Unknown.Has(status.Backlog)}
}

func lagOf(g *status.Group) figure { return figure{g.Lag, !g.LagExact, g.Unknown.Has(status.Lag)} }

func unacknowledged(g *status.Group) figure {
	return lagOf(g).plus(figure{Value: g.Pending, Unknown: g.Unknown.Has(status.PendingSize)})
}

func dead(g *status.Group) figure {
	return figure{Value: g.DeadLetters, Unknown: g.Unknown.Has(status.DeadLetters)}
}

func parked(g *status.Group) figure {
	return figure{Value: g.Parked, Unknown: g.Unknown.Has(status.ParkedSize)}
}

func sum(s *status.Stream, of func(*status.Group) figure) (total figure) {
	for _, g := range s.Groups {
		total = total.plus(of(g))
	}
	return total
}

func age(seconds float64) string {
	switch d := time.Duration(seconds * float64(time.Second)); {
	case d < time.Second:
		return fmt.Sprint(d.Milliseconds(), " ms")
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0f s", seconds)
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	default:
		return fmt.Sprintf("%.0f days", seconds/86400)
	}
}

// link is relative, so that the dashboard works under a proxy's prefix. Empty values are left out.
func link(page string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return "./" + page + "?" + query.Encode()
}

// A span is a part of a finding: its words, or a command to paste.
type span struct {
	Text string
	Code bool
}

func spans(text string) (all []span) {
	for i, part := range strings.Split(strings.ToUpper(text[:min(len(text), 1)])+text[min(len(text), 1):]+".", "`") {
		all = append(all, span{part, i%2 == 1})
	}
	return all
}

func helpers(s Site) template.FuncMap {
	return template.FuncMap{
		"acting": func() bool { return s.Password != "" }, "payloads": func() bool { return s.ShowPayloads },
		"link": link, "spans": spans, "age": age, "number": number, "counted": counted, "itoa": strconv.Itoa,
		"int64": func(n int) int64 { return int64(n) }, "words": strings.NewReplacer("_", " ").Replace,
		"firstLine": func(text string) string { return fmt.Sprintf("%.200s", strings.SplitN(text, "\n", 2)[0]) },
		"text":      func(payload []byte) string { return strings.ToValidUTF8(string(payload), "\uFFFD") },
		"stamp":     func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000 UTC") },
		"iso":       func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) },
		"figure": func(value int64, unknown status.Figures, name status.Figure) figure {
			return figure{Value: value, Unknown: unknown.Has(name)}
		},
		"backlog": backlogOf, "lag": lagOf, "dead": dead, "parked": parked,
		"allUnacknowledged": func(s *status.Stream) figure { return sum(s, unacknowledged) },
		"allDead":           func(s *status.Stream) figure { return sum(s, dead) },
		"allParked":         func(s *status.Stream) figure { return sum(s, parked) },
		"pageFor": func(check string) string {
			return map[string]string{"dead_letters": "./causes", "parked": "./parked"}[check]
		},
		"onPage": func(here string, page int) string {
			u, _ := url.Parse(here)
			query := u.Query()
			query.Set("page", strconv.Itoa(page))
			return u.Path + "?" + query.Encode()
		},
	}
}
