package render

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// A table collects rows, to print them aligned. Its zero value has no heading.
type table struct {
	rows [][]string
}

func newTable(headings ...string) *table {
	return &table{rows: [][]string{headings}}
}

func (t *table) add(cells ...string) {
	t.rows = append(t.rows, cells)
}

// addIfSet adds a row with a name and a value, unless the value is empty.
func (t *table) addIfSet(name, value string) {
	if value != "" {
		t.add(name, value)
	}
}

// print escapes each cell, and shows an empty one as a dash.
func (t *table) print(w io.Writer) {
	const minWidth, tabWidth, padding, flags = 0, 0, 2, 0
	aligned := tabwriter.NewWriter(w, minWidth, tabWidth, padding, ' ', flags)
	for _, row := range t.rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(Text(cell), "-")
		}
		fmt.Fprintln(aligned, strings.Join(cells, "\t"))
	}
	_ = aligned.Flush() // A closed pipe ends the program by itself.
}
