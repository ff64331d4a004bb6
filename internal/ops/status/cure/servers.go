package cure

import (
	"fmt"
	"strings"

	"github.com/tailpost/tailpost/internal/support/shell"
)

// StartRelay is for a database at which no relay works.
func StartRelay() string {
	return "Start one with `tailpost relay`; if one is running, its log says what it cannot reach"
}

// StartOtherRelay is for another source of a stream, at which no relay works.
func StartOtherRelay() string {
	return "Start that database's relay; if one is running, its log says what it cannot reach"
}

// FixRedisFirst is for a finding that follows from a Redis that is out of reach.
func FixRedisFirst() string {
	return "Fix the connection to Redis first, because a relay cannot work without it"
}

// CheckRedis is for a Redis that fails to answer.
func CheckRedis() string {
	return "Check the server, --redis-url and its ACL. Nothing is lost meanwhile"
}

// UseRelaysRedis is for a Redis that has none of the working relay's streams.
func UseRelaysRedis() string {
	return "Check --redis-url or TAILPOST_REDIS_URL, and its database number. " +
		"If Redis has just lost them, the relay refills them within seconds"
}

// CheckPostgres is for a query that has failed in the outbox's database.
func CheckPostgres() string { return "Check the server, --database-url and the role's grants" }

// CheckConsumerDatabase is for a query that has failed in another database.
func CheckConsumerDatabase() string {
	return "Check the server, --consumer-database-url and its grants"
}

// Migrate is for a schema that is missing or old.
func Migrate() string { return "Run `tailpost migrate up`" }

// UsePrimary is for a standby.
func UsePrimary() string { return "Point --database-url at the primary" }

// TurnOnFsync is for a Postgres that does not flush its commits.
func TurnOnFsync() string {
	return "Set fsync = on. On Neon it is off by design, and commits are safe all the same"
}

// Grant returns the SQL that gives a role some privileges. Both are spelt as GRANT needs them.
func Grant(role string, privileges []string) string {
	var statements []string
	for _, privilege := range privileges {
		statements = append(statements, "GRANT "+privilege+" TO "+role)
	}
	return strings.Join(statements, "; ")
}

// AllowInfo is for a Redis that does not describe itself.
func AllowInfo() string {
	return "Allow this user to run INFO, or check those settings with your provider's tools"
}

// UpgradeRedis is for a Redis that is too old.
func UpgradeRedis() string { return "Upgrade to Redis 6.2 or later, or Valkey" }

// UseClusterURL is for a plain URL that names one node of a Cluster.
func UseClusterURL() string { return "Start the URL with redis+cluster://" }

// StopEviction is for a Redis that may evict streams.
func StopEviction() string { return "Set maxmemory-policy noeviction" }

// TurnOnAppendOnly is for a Redis that forgets its streams at a restart.
func TurnOnAppendOnly() string {
	return "To avoid that, set appendonly yes. If there is no such setting, as on ElastiCache, add a replica"
}

// LimitMemory is for a Redis with no maxmemory.
func LimitMemory() string {
	return "Set maxmemory, so that a backlog waits in Postgres before the system kills Redis"
}

// FreeMemory is for a Redis that is nearly full.
func FreeMemory() string { return "Let lagging groups catch up, raise maxmemory, or lower a --max-len" }

// SeparatePubSub is for environments that differ only in their database numbers. It offers no namespace, because a
// database that has published can no longer be given one.
func SeparatePubSub() string { return "To keep environments apart, give each a Redis of its own" }

// AwaitRelay is for a restored database.
func AwaitRelay() string {
	return "None is needed: the next relay to work finds every event that has not been sent"
}

// Rescan is for outbox rows that the relay has passed by.
func Rescan() string { return "Run `tailpost source rescan`" }

// SeparateSources is for a stream that another database feeds too.
func SeparateSources(otherID string) string {
	return fmt.Sprintf("If that is a mistake, give the other one a Redis of its own, and then run `%s`",
		shell.Line("tailpost source retire", otherID))
}

// GiveURL is for a database that a command needs and was not given. The flag is the one that would name it.
func GiveURL(flag, databaseID string) string {
	return fmt.Sprintf("give its URL with %s. If it is gone for good, run `%s`",
		flag, shell.Line("tailpost source retire", databaseID))
}
