package pg

import "time"

// A Cursor lets a repeated scan of an index go on from where the last one stopped.
//
// While an old snapshot is open, an index keeps an entry for every row that was deleted, so a scan
// from the start gets slower and slower. But a row that commits late may lie before the place that was
// reached. So the cursor also goes back to the start, as often as that is cheap.
//
// P is a place in the index, and its zero value is the start. A Cursor is not safe for concurrent use.
type Cursor[P any] struct {
	// LeastWait and MostWait bound the time between two scans from the start.
	LeastWait, MostWait time.Duration

	reached   P
	restartAt time.Time
}

// After a scan from the start, the cursor waits restartCost times as long as that took before the next.
// So such scans take about a hundredth of the time.
const restartCost = 100

// Advance calls scan with the place to go on from, and keeps the place that scan has reached.
func (c *Cursor[P]) Advance(scan func(from P) (reached P, err error)) error {
	began := time.Now()
	fromStart := !began.Before(c.restartAt)
	from := c.reached
	if fromStart {
		var start P
		from = start
	}
	reached, err := scan(from)
	// A scan from the start that has failed counts too. It may have timed out, and then only the scans
	// that go on from the place reached can make progress.
	if fromStart {
		wait := min(max(restartCost*time.Since(began), c.LeastWait), c.MostWait)
		c.restartAt = began.Add(wait)
	}
	if err != nil {
		return err
	}
	c.reached = reached
	return nil
}

// Restart has the next scan begin at the start.
func (c *Cursor[P]) Restart() { c.restartAt = time.Time{} }
