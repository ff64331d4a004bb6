package integration

import (
	"net/http/httptest"
	"testing"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// productionAndStaging are two databases that share a Redis. Only staging has a namespace.
func productionAndStaging(t *testing.T) (production, staging *env) {
	production = newEnv(t)
	staging = production.withNewDatabase()
	staging.tailpost("source", "namespace", "staging")
	production.startRelay()
	staging.startRelay()
	production.write(outbox.Event{ID: "of production", Stream: "orders", Key: "0"})
	staging.write(outbox.Event{ID: "of staging", Stream: "orders", Key: "0"})
	production.untilLength("orders", 1)
	production.untilLength("staging:orders", 1)
	return production, staging
}

func TestConsumerUsesItsDatabasesNamespaceUnlessGivenAnother(t *testing.T) {
	t.Parallel()
	for given, want := range map[string]string{"": "of staging", "staging": "of staging", consumerkit.NoNamespace: "of production"} {
		t.Run("given "+given, func(t *testing.T) {
			_, staging := productionAndStaging(t)
			as := staging.grant("../deploy")
			as.consumer.withRedis(staging.redisURL).consume(consumerkit.Config{Namespace: given}, apply)
			staging.untilEffects(1)
			staging.Equal([]string{want}, staging.effects())
		})
	}
}

func TestPushUsesItsDatabasesNamespace(t *testing.T) {
	production, staging := productionAndStaging(t)
	own := staging.withNewDatabase()
	for group, home := range map[string]*env{"beside the outbox": staging, "in its own database": own} {
		hooks := &recorder{byKey: map[string][]string{}}
		receiver := httptest.NewServer(hooks)
		t.Cleanup(receiver.Close)
		staging.start(staging.command(shared.binary, "push", "orders", group,
			"--url", receiver.URL, "--listen", "off", "--consumer-database-url", home.dbURL))
		home.untilRows(inboxRows, 1)

		pushed, _ := hooks.received()
		staging.Equal([]string{"of%20staging"}, pushed, group)
		_, joinedProduction := production.group("orders", group)
		staging.False(joinedProduction, group)
	}
}

func TestRunningConsumerFollowsItsDatabaseIntoANamespace(t *testing.T) {
	e := newEnv(t)
	consumer, err := consumerkit.New(e.config(consumerkit.Config{}), apply)
	e.run(consumer, err)
	e.until("it is ready", func() bool { return consumer.Ready() == nil })
	e.tailpost("source", "namespace", "staging")
	e.startRelay()
	e.emit("orders", 3)
	e.wantApplied("orders")
}

func TestSubscriberHearsOnlyItsNamespace(t *testing.T) {
	production, staging := productionAndStaging(t)
	for _, e := range []*env{production, staging} {
		e.set("prices", relay.StreamSettings{Mode: relay.ModePubSub})
		e.set("cache.users", relay.StreamSettings{Mode: relay.ModePubSub})
	}
	inProduction := production.subscribe(consumerkit.Subscription{Channels: []string{"prices"}})
	inStaging := staging.subscribe(consumerkit.Subscription{Namespace: "staging", Channels: []string{"prices"}, Patterns: []string{"cache.*"}})
	inProduction("gap")
	inStaging("gap")

	production.announce("cache.users", "real")
	production.announce("prices", "real")
	inProduction("prices real")
	staging.announce("prices", "made up")
	inStaging("prices made up")
	staging.announce("cache.users", "made up")
	inStaging("cache.users made up")
}

func TestDoctorSaysThatPubSubIgnoresDatabaseNumbers(t *testing.T) {
	e := newEnv(t)
	e = e.withRedis(e.redisURL + "/3")
	warns := func() bool {
		for _, f := range ask[[]status.Finding](e, "doctor") {
			if f.Check == "pubsub" && f.Level == status.Warning {
				return true
			}
		}
		return false
	}
	e.False(warns(), "no stream publishes")
	e.set("prices", relay.StreamSettings{Mode: relay.ModeBoth})
	e.True(warns())
	e.tailpost("source", "namespace", "staging")
	e.False(warns(), "a namespace keeps the channels apart")
}
