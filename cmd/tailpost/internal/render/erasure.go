package render

import (
	"fmt"
	"io"
	"strings"

	"github.com/tailpost/tailpost/internal/ops/action"
)

// Erasure prints what was found in each place.
func Erasure(w io.Writer, e action.Erasure) {
	erased := "ERASED"
	if e.DryRun {
		erased = "WOULD ERASE"
	}
	t := newTable("PLACE", erased, "NOTE")
	for _, place := range e.Places {
		if place.Reached {
			t.add(place.Name, count(place.Events), "")
		} else {
			t.add(place.Name, "?", "not reached: "+place.Error)
		}
	}
	t.print(w)
	fmt.Fprintf(w, "\nTailpost cannot reach:\n  %s\n", strings.Join(e.OutOfReach, "\n  "))
}
