package group

import "time"

// "Is this consumer alive?" stands for two questions, and each has one answer. Both go by Redis's clock.
//
// The other consumers ask: may it still have work? It may until it has been silent for one lease, which is
// wire.Timings.ShardLease. That one length ends its membership (heartbeat.lua), ends its hold on a shard (session.lua)
// and has its name deleted from the Redis group (step.lua). Only this answer moves any work, and no promise rests on
// its being right: a consumer that was wrongly taken for dead finds its session over at its next call.
//
// The operator asks: is it running? A consumer of this kit says so in a report every second, and is running while its
// report is recent. See isRecent. Any other Redis client sends no reports, and can be judged only by when it last
// read. See IsReading.
//
// The count of consumers that status shows is no third answer. It is of the names that Redis has heard from in the
// last 30 seconds, running or not, and comes from window's survey.

const (
	// reportLifetime is how long a report counts. It outlasts a few calls that time out.
	reportLifetime = 10 * time.Second
	// readingWithin is how lately a consumer must have read to count as reading. It has to be well below
	// reportLifetime. A consumer of this kit that has crashed then stops counting as a reader before its last
	// report goes, and is never taken for a client that sends none.
	readingWithin = 3 * time.Second
)

// isRecent reports whether the writer of a report of this age counts as running.
func isRecent(age time.Duration) bool { return age < reportLifetime }

// IsReading reports whether a consumer counts as reading its stream, given its idle time from XINFO CONSUMERS.
func IsReading(idle time.Duration) bool { return idle < readingWithin }
