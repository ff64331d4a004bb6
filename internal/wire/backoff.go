package wire

import "time"

// A Backoff is a wait that doubles with each failure in a row.
type Backoff struct{ First, Longest time.Duration }

// ServerBackoff paces the tries of a Postgres or Redis that is out of reach.
var ServerBackoff = Backoff{First: 10 * time.Millisecond, Longest: time.Second}

// After returns the wait after so many failures, counting from 1.
func (b Backoff) After(failures int) time.Duration {
	wait := b.First
	for n := 1; n < failures && wait > 0 && wait < b.Longest; n++ {
		wait *= 2
	}
	return min(wait, b.Longest)
}
