package render

import (
	"fmt"
	"io"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// Timers lists pending timers.
func Timers(w io.Writer, timers []status.Timer) {
	if len(timers) == 0 {
		fmt.Fprintln(w, "No such timer is pending in this database.")
		return
	}
	t := newTable("STREAM", "NAME", "FIRES AT", "KEY", "TYPE", "EVENT ID")
	for _, timer := range timers {
		t.add(timer.Stream, timer.Name, moment(timer.DeliverAt), shortKey(timer.Key), timer.Type, timer.EventID)
	}
	t.print(w)
}
