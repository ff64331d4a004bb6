package status

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

func healthyCheckup() checkup {
	return checkup{
		postgres: postgresFacts{version: "17.2", fsync: "on"},
		grants:   grantFacts{role: "app"},
		status:   summarize(healthyFacts()),
	}
}

func TestAHealthySetupPassesEveryCheck(t *testing.T) {
	require.Equal(t, []string{
		"ok schema", "ok postgres", "ok grants", "ok redis", "ok eviction", "ok persistence", "ok memory",
		"ok unsequenced", "ok relay", "ok held_streams", "ok abandoned_groups", "ok dead_letters", "ok parked",
	}, outline(diagnose(healthyCheckup())))
}

func TestTheDoctorStopsWhereFurtherChecksMeanNothing(t *testing.T) {
	outdated := diagnose(checkup{setupErr: fmt.Errorf("it is at version 4: %w", schema.ErrOutdated)})
	require.Equal(t, []Finding{
		{Check: "schema", Level: Problem, Text: "it is at version 4", Cure: "Run `tailpost migrate up`"},
	}, outdated)
	require.Equal(t, []string{"problem postgres"}, outline(diagnose(checkup{setupErr: errDown})))
	require.Equal(t, []string{"ok schema", "ok postgres", "ok grants", "problem status"},
		outline(diagnose(checkup{statusErr: errDown})))
}

func TestDiagnoses(t *testing.T) {
	withFacts := func(change func(f *facts)) func(c *checkup) {
		return func(c *checkup) {
			f := healthyFacts()
			change(f)
			c.status = summarize(f)
		}
	}
	tests := []struct {
		name   string
		change func(c *checkup)
		// want has the findings that are not a pass.
		want []string
		// cure is a part of the first one's cure.
		cure string
	}{{
		name:   "a standby",
		change: func(c *checkup) { c.postgres.isStandby = true },
		want:   []string{"problem postgres"},
	}, {
		name:   "no fsync",
		change: func(c *checkup) { c.postgres.fsync = "off" },
		want:   []string{"warning postgres"},
	}, {
		name:   "missing grants",
		change: func(c *checkup) { c.grants.missing = []string{"SELECT ON a", "DELETE ON b"} },
		want:   []string{"problem grants"},
		cure:   `GRANT SELECT ON a TO "app"; GRANT DELETE ON b TO "app"`,
	}, {
		name:   "missing grants while another role runs the relay",
		change: func(c *checkup) { c.grants = grantFacts{missing: []string{"SELECT ON a"}, relayIsWorking: true} },
		want:   []string{"warning grants"},
	}, {
		name:   "Redis 6.0",
		change: func(c *checkup) { c.status.Redis[0].Version = "6.0.20" },
		want:   []string{"problem redis"},
	}, {
		name:   "Redis 6.2",
		change: func(c *checkup) { c.status.Redis[0].Version = "6.2.0" },
	}, {
		name:   "one node of a Cluster",
		change: func(c *checkup) { c.status.Redis[0].Clustered = true },
		want:   []string{"problem redis"},
		cure:   "redis+cluster://",
	}, {
		name: "a whole Cluster",
		change: func(c *checkup) {
			c.status.Redis[0].Clustered = true
			c.viaCluster = true
		},
	}, {
		name:   "a Redis that is set up as a cache",
		change: func(c *checkup) { c.status.Redis[0] = redisrun.Node{Version: "8.0.0", Policy: "allkeys-lru"} },
		want:   []string{"warning eviction", "warning persistence", "warning memory"},
	}, {
		name:   "a full Redis",
		change: func(c *checkup) { c.status.Redis[0].UsedMemory = c.status.Redis[0].MaxMemory },
		want:   []string{"problem memory"},
	}, {
		name:   "a Redis that looks empty, but refuses writes",
		change: withFacts(func(f *facts) { f.lanes["orders"][0].Hold.Kind = wire.HoldNoMemory }),
		want:   []string{"problem memory", "problem held_streams orders"},
	}, {
		name: "INFO is forbidden",
		change: withFacts(func(f *facts) {
			f.nodes = nil
			f.failures.nodes = errors.New("NOPERM")
		}),
		want: []string{"warning redis"},
	}, {
		name:   "without Redis, the groups' checks do not pass",
		change: withFacts((*facts).loseRedis),
		want:   []string{"problem redis", "warning abandoned_groups", "warning dead_letters", "warning parked"},
	}, {
		name: "Pub/Sub on a database number",
		change: func(c *checkup) {
			c.status.Streams[0].Settings.Mode = "pubsub"
			c.redisDB = 3
		},
		want: []string{"warning pubsub"},
	}, {
		name: "Pub/Sub on a database number, in a namespace",
		change: func(c *checkup) {
			c.status.Streams[0].Settings.Mode = "pubsub"
			c.status.Namespace = "staging"
			c.redisDB = 3
		},
	}, {
		name:   "rows that were copied in",
		change: func(c *checkup) { c.missedRows = 4 },
		want:   []string{"problem unsequenced"},
		cure:   "tailpost source rescan",
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			c := healthyCheckup()
			test.change(&c)
			found := slices.DeleteFunc(diagnose(c), func(f Finding) bool { return f.Level == OK })
			require.Equal(t, test.want, outline(found))
			if test.cure != "" {
				require.Contains(t, found[0].Cure, test.cure)
			}
		})
	}
}
