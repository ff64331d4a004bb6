package status

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// diagnose turns a checkup into the doctor's findings. It does no I/O.
func diagnose(c checkup) []Finding {
	if errors.Is(c.setupErr, schema.ErrOutdated) {
		return []Finding{{
			Check: "schema",
			Level: Problem,
			// The sentinel's own text would repeat the cure.
			Text: strings.TrimSuffix(c.setupErr.Error(), ": "+schema.ErrOutdated.Error()),
			Cure: cure.Migrate(),
		}}
	}
	if c.setupErr != nil {
		return []Finding{queryFailed("postgres", c.setupErr)}
	}

	found := []Finding{passed("schema", "up to date"), checkPostgres(c.postgres), checkGrants(c.grants)}
	if c.statusErr != nil {
		return append(found, queryFailed("status", c.statusErr))
	}
	found = append(found, checkRedis(c)...)
	found = append(found, c.status.Problems...)
	found = append(found, c.status.Notes...)
	found = append(found, checkPubSub(c)...)
	found = append(found, checkMissedRows(c))
	return append(found, checksWithoutFindings(c.status, found)...)
}

func passed(check, text string) Finding {
	return Finding{Check: check, Level: OK, Text: text}
}

func queryFailed(check string, err error) Finding {
	return Finding{
		Check: check,
		Level: Problem,
		Text:  err.Error(),
		Cure:  cure.CheckPostgres(),
	}
}

// checksWithoutFindings gives a line to each main check on which a Status is silent. Silence is a pass only if the
// figures behind the check could be read.
func checksWithoutFindings(s Status, found []Finding) []Finding {
	lines := []Finding{passed("relay", s.Relay+" is working"), passed("held_streams", "none")}
	for _, check := range []string{"abandoned_groups", "dead_letters", "parked"} {
		if err := s.failures.ofGroups(); err != nil {
			lines = append(lines, Finding{Check: check, Level: Warning, Text: "unknown: " + err.Error()})
		} else {
			lines = append(lines, passed(check, "none"))
		}
	}
	return slices.DeleteFunc(lines, func(line Finding) bool {
		return slices.ContainsFunc(found, func(f Finding) bool { return f.Check == line.Check })
	})
}

func checkPostgres(p postgresFacts) Finding {
	switch {
	case p.err != nil:
		return queryFailed("postgres", p.err)
	case p.isStandby:
		return Finding{
			Check: "postgres",
			Level: Problem,
			Text:  "this server is a standby",
			Cure:  cure.UsePrimary(),
		}
	case p.fsync == "off":
		return Finding{
			Check: "postgres",
			Level: Warning,
			Text:  p.version + ", with fsync off: a power cut can lose committed events",
			Cure:  cure.TurnOnFsync(),
		}
	}
	return passed("postgres", p.version)
}

func checkGrants(g grantFacts) Finding {
	if g.err != nil {
		return queryFailed("grants", g.err)
	}
	if len(g.missing) == 0 {
		return passed("grants", "this role can run the relay")
	}
	level := Problem
	if g.relayIsWorking {
		level = Warning // Some other role runs it.
	}
	role := pgx.Identifier{g.role}.Sanitize()
	return Finding{
		Check: "grants",
		Level: level,
		Text:  "role " + role + " could not run the relay",
		Cure:  cure.Grant(role, g.missing),
	}
}

func checkRedis(c checkup) []Finding {
	// A write that Redis refused is gone from its memory by now, so its figures alone may not show that it is full.
	// With several masters, there is no telling which one refused.
	refusesWrites := len(c.status.Redis) == 1 && slices.ContainsFunc(c.status.Streams, func(s *Stream) bool {
		return s.Reason == wire.HoldNoMemory
	})

	var found []Finding
	for _, node := range c.status.Redis {
		found = append(found,
			checkServerKind(node, c.viaCluster),
			checkEviction(node),
			checkPersistence(node),
			checkMemory(node, refusesWrites))
	}
	if err := c.status.failures.nodes; err != nil {
		found = append(found, Finding{
			Check: "redis",
			Level: Warning,
			Text:  "its version, memory, eviction policy and persistence are unknown: " + err.Error(),
			Cure:  cure.AllowInfo(),
		})
	}
	return found
}

func checkServerKind(node redisrun.Node, viaCluster bool) Finding {
	switch {
	case isTooOld(node.Version):
		return Finding{
			Check: "redis",
			Level: Problem,
			Text:  node.Version + " is too old",
			Cure:  cure.UpgradeRedis(),
		}
	case node.Clustered && !viaCluster:
		return Finding{
			Check: "redis",
			Level: Problem,
			Text:  "this is one node of a Cluster",
			Cure:  cure.UseClusterURL(),
		}
	}
	return passed("redis", node.Version)
}

// isTooOld reports whether a version of Redis is before 6.2. The release before that one was 6.0.
func isTooOld(version string) bool {
	majorText, _, _ := strings.Cut(version, ".")
	major, _ := strconv.Atoi(majorText)
	return major < 6 || strings.HasPrefix(version, "6.0.")
}

func checkEviction(node redisrun.Node) Finding {
	if !strings.HasPrefix(node.Policy, "allkeys") {
		return passed("eviction", node.Policy)
	}
	return Finding{
		Check: "eviction",
		Level: Warning,
		Text:  node.Policy + " can evict whole streams, which are then refilled, perhaps again and again",
		Cure:  cure.StopEviction(),
	}
}

func checkPersistence(node redisrun.Node) Finding {
	if node.AppendOnly {
		return passed("persistence", "append-only file")
	}
	return Finding{
		Check: "persistence",
		Level: Warning,
		Text:  "there is no append-only file, so after a restart the relay has to send the streams again; no event is lost",
		Cure:  cure.TurnOnAppendOnly(),
	}
}

func checkMemory(node redisrun.Node, refusesWrites bool) Finding {
	const mebibyte = 1 << 20
	if node.MaxMemory == 0 {
		return Finding{
			Check: "memory",
			Level: Warning,
			Text:  fmt.Sprintf("%d MiB used, with no limit but each stream's max-len", node.UsedMemory/mebibyte),
			Cure:  cure.LimitMemory(),
		}
	}
	usage := fmt.Sprintf("%d of %d MiB used", node.UsedMemory/mebibyte, node.MaxMemory/mebibyte)
	if node.Short() || refusesWrites {
		return Finding{
			Check: "memory",
			Level: Problem,
			Text:  "Redis is nearly full: " + usage,
			Cure:  cure.FreeMemory(),
		}
	}
	return passed("memory", usage)
}

// checkPubSub warns whoever counts on a database number to keep two environments apart.
func checkPubSub(c checkup) []Finding {
	publishes := slices.ContainsFunc(c.status.Streams, func(s *Stream) bool {
		return wire.Mode(s.Settings.Mode).Publishes()
	})
	if !publishes || c.redisDB == 0 || c.status.Namespace != "" {
		return nil
	}
	return []Finding{{
		Check: "pubsub",
		Level: Warning,
		Text: fmt.Sprintf("Pub/Sub ignores Redis's database numbers, so subscribers on every number hear "+
			"what is published on %d", c.redisDB),
		Cure: cure.SeparatePubSub(),
	}}
}

func checkMissedRows(c checkup) Finding {
	if c.missedErr != nil {
		return queryFailed("unsequenced", c.missedErr)
	}
	if c.missedRows == 0 {
		return passed("unsequenced", "the relay has missed no outbox row")
	}
	return Finding{
		Check: "unsequenced",
		Level: Problem,
		Text:  fmt.Sprintf("%d outbox row(s) were copied in from another database, and never published", c.missedRows),
		Cure:  cure.Rescan(),
	}
}
