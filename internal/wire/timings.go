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
	// Probe is the wait of a key that fails alone and uses no attempt. Its First is also the time between the probes
	// of an outage.
	Probe Backoff

	// RelayLease is how long a relay may be silent before a standby takes over.
	RelayLease time.Duration
	// StandbyPoll is the wait between a standby's tries to take the lease.
	StandbyPoll time.Duration
	// PostgresSilence is how long Postgres may leave a relay without an answer.
	PostgresSilence time.Duration

	// UpkeepTick paces all of a relay's work on streams that is not driven by events.
	UpkeepTick time.Duration
	// SettingsRefresh is how often a relay reads the streams' settings.
	SettingsRefresh time.Duration
	// ShortestSweep is how often a relay visits every stream if they are few, and LongestSweep if they are many.
	ShortestSweep, LongestSweep time.Duration
	// RemovalRest is the wait before the next refill of a stream from which someone keeps removing entries.
	RemovalRest Backoff

	// RedisPing is how often a working relay checks that it reaches Redis.
	RedisPing time.Duration
	// MemoryPoll is how often it asks Redis about its memory.
	MemoryPoll time.Duration
	// DelayedPoll is how often it looks for delayed events that have fallen due.
	DelayedPoll time.Duration
	// SettlePeriod is how often it notes which ids of the outbox are settled.
	SettlePeriod time.Duration
	// PlacesPeriod is how often it records the sources and consumer databases of a page of streams.
	PlacesPeriod time.Duration
	// ShortestCleanup and LongestCleanup bound the period of the outbox's cleanup, which is a tenth of the retention.
	ShortestCleanup, LongestCleanup time.Duration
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

		RelayLease:      3 * time.Second,
		StandbyPoll:     200 * time.Millisecond,
		PostgresSilence: 4 * time.Second,

		UpkeepTick:      250 * time.Millisecond,
		SettingsRefresh: time.Second,
		ShortestSweep:   time.Second,
		LongestSweep:    5 * time.Second,
		RemovalRest:     Backoff{First: 10 * time.Second, Longest: 10 * time.Minute},

		RedisPing:       time.Second,
		MemoryPoll:      2 * time.Second,
		DelayedPoll:     100 * time.Millisecond,
		SettlePeriod:    2 * time.Second,
		PlacesPeriod:    time.Second,
		ShortestCleanup: time.Second,
		LongestCleanup:  10 * time.Second,
	}
}
