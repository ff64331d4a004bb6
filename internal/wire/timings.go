package wire

import "time"

// Timings are the timers and limits of a relay and a consumer that are not the user's to set.
// Tests shorten them.
type Timings struct {
	// ShardLease is how long a shard's owner may be silent before another consumer takes the shard.
	ShardLease time.Duration
	// Statement bounds a consumer's own statements in Postgres.
	Statement time.Duration
	// HandlerGrace is how long a handler has to return once its context has ended.
	HandlerGrace time.Duration
	// StandAsideAfter is how long a replica may be unable to work before it gives up its shards.
	StandAsideAfter time.Duration
	// MaxAbandoned is how many handlers that never returned make it give them up.
	MaxAbandoned int

	// ParkAfter is how long an event may wait in Redis, from its first failure to its next try.
	ParkAfter time.Duration
	// ParkedEvents and ParkedBytes are the most that a group parks.
	ParkedEvents, ParkedBytes int64
	// Probe is the wait between the tries of a service that is unavailable.
	Probe Backoff
}

// DefaultTimings returns the values that the manual states.
func DefaultTimings() Timings {
	return Timings{
		ShardLease:      5 * time.Second,
		Statement:       5 * time.Second,
		HandlerGrace:    time.Second,
		StandAsideAfter: 10 * time.Second,
		MaxAbandoned:    100,

		ParkAfter:    3 * time.Second,
		ParkedEvents: 1_000_000,
		ParkedBytes:  4 << 30,
		Probe:        Backoff{First: time.Second, Longest: 30 * time.Second},
	}
}
