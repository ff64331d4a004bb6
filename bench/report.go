package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

type measure struct {
	name, unit string
	samples    []float64
}

// A report has the measures in the order in which they were first taken.
type report struct{ measures []*measure }

func (r *report) find(name string) *measure {
	if i := slices.IndexFunc(r.measures, func(m *measure) bool { return m.name == name }); i >= 0 {
		return r.measures[i]
	}
	return nil
}

// add records one round's value, and returns it for use in that round's ratios.
func (r *report) add(name, unit string, value float64) float64 {
	if r.find(name) == nil {
		r.measures = append(r.measures, &measure{name: name, unit: unit})
	}
	m := r.find(name)
	m.samples = append(m.samples, value)
	fmt.Fprintf(os.Stderr, "%s: %s %s\n", name, figure(value), unit)
	return value
}

func quantile(samples []float64, q float64) float64 {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)-1))]
}

var english = message.NewPrinter(language.English)

func figure(value float64) string {
	format := "%.0f"
	if value < 5 {
		format = "%.2f"
	} else if value < 100 {
		format = "%.1f"
	}
	return english.Sprintf(format, value)
}

func (r *report) print(to io.Writer) {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMEASURE\tMEDIAN\tLEAST\tMOST\tUNIT")
	for _, m := range r.measures {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n",
			m.name, figure(quantile(m.samples, 0.5)), figure(slices.Min(m.samples)), figure(slices.Max(m.samples)), m.unit)
	}
	check(table.Flush())
}
