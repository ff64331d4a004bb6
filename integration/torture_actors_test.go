package integration

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/support/localstack"
)

// An actor is a process behind networks of its own.
type actor struct {
	*localstack.Process
	name, url string
	// spawn starts the process, or starts it again.
	spawn               func()
	toPostgres, toRedis *proxy.Proxy
	// database is the test's own pool for the actor's database.
	database *pgxpool.Pool
	// inUse is held by the one fault that befalls the actor.
	inUse sync.Mutex
}

// borrow returns one of the actors that no other fault has. The caller unlocks its inUse.
func (w *torture) borrow(random *rand.Rand, actors []*actor) (borrowed *actor) {
	next := random.IntN(len(actors))
	w.until("an actor is free", func() bool {
		next++
		borrowed = actors[next%len(actors)]
		return borrowed.inUse.TryLock()
	})
	return borrowed
}

// cast starts an actor. start gets an env that reaches this one's servers through the actor's networks.
func (e *env) cast(name string, start func(*env, *actor)) *actor {
	viaPostgres, toPostgres := e.viaPostgresProxy()
	viaBoth, toRedis := viaPostgres.viaRedisProxy()
	viaBoth.dbURL += "&application_name=" + name
	a := &actor{name: name, toPostgres: toPostgres, toRedis: toRedis, database: e.db}
	a.spawn = func() { start(viaBoth, a) }
	a.spawn()
	return a
}

// castProducers starts n for the first source, and one for the second.
func (w *torture) castProducers(n int) {
	model := traffic{Seed: w.setup.seed << 20, Rest: w.setup.producerRest, HasTimers: w.setup.hasTimers}
	for i := range n {
		model.Seed += 1 << 16
		w.producers = append(w.producers, w.castProducer("producer-"+strconv.Itoa(i), model))
	}
	for _, source := range w.sources[1:] {
		model.IsSecondSource = true
		model.Rest *= 3
		w.producers = append(w.producers, source.castProducer("second-producer", model))
	}
}

func (e *env) castProducer(name string, writes traffic) *actor {
	return e.cast(name, func(own *env, a *actor) {
		writes.Seed++
		a.Process = own.spawn(child{Name: a.name, Produces: &writes})
	})
}

// castRelays starts two for the first source, and one for the second.
func (w *torture) castRelays(flags ...string) {
	w.relays = []*actor{w.castRelay("relay-0", flags...), w.castRelay("relay-1", flags...)}
	for _, source := range w.sources[1:] {
		w.relays = append(w.relays, source.castRelay("second-relay", flags...))
	}
}

func (e *env) castRelay(name string, flags ...string) *actor {
	return e.cast(name, func(own *env, a *actor) {
		r := own.spawnRelay(a.name, flags...)
		a.Process = r.Process
		a.url = r.url
	})
}

// castConsumers starts n whose handlers go wrong in every way. The third never shares a transaction, as in a
// rolling deploy. Their leases are short, so that more faults change a shard's owner.
func (w *torture) castConsumers(n int) {
	home := *w.billing
	if w.setup.isSynchronous {
		home.dbURL += synchronously
	}
	if w.setup.handler == pushHandler {
		w.castPushers(&home, n)
		return
	}
	for i := range n {
		spec := child{Kind: w.setup.handler, Remember: w.setup.remember, Lease: 2 * time.Second, Flaky: true, Wild: true}
		if i < 2 {
			spec.EventsPerTx = w.setup.eventsPerTx
		}
		w.consumers = append(w.consumers, home.cast("consumer-"+strconv.Itoa(i), func(own *env, a *actor) {
			spec.Name = a.name
			spec.Listen = own.freeAddress()
			a.Process = own.spawn(spec)
			a.url = "http://" + spec.Listen
		}))
	}
}
