package integration

import (
	"strconv"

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
}

// cast starts n actors. start gets an env that reaches this one's servers through the actor's networks.
func (e *env) cast(role string, n int, start func(*env, *actor)) []*actor {
	actors := make([]*actor, n)
	for i := range actors {
		viaPostgres, toPostgres := e.viaPostgresProxy()
		viaBoth, toRedis := viaPostgres.viaRedisProxy()
		a := &actor{name: role + "-" + strconv.Itoa(i), toPostgres: toPostgres, toRedis: toRedis}
		a.spawn = func() { start(viaBoth, a) }
		a.spawn()
		actors[i] = a
	}
	return actors
}

func (e *env) castProducers(n int, seed uint64) []*actor {
	return e.cast("producer", n, func(own *env, a *actor) {
		seed++
		a.Process = own.spawn(child{Name: a.name, Produces: seed})
	})
}

func (e *env) castRelays(role string, n int, flags ...string) []*actor {
	return e.cast(role, n, func(own *env, a *actor) {
		r := own.spawnRelay(a.name, flags...)
		a.Process = r.Process
		a.url = r.url
	})
}

// castConsumers starts consumers like the model, whose handlers go wrong in every way. Two share transactions.
func (e *env) castConsumers(n int, model child) []*actor {
	eventsPerTx := map[string]int{"consumer-0": 16, "consumer-1": 4}
	return e.cast("consumer", n, func(own *env, a *actor) {
		spec := model
		spec.Name = a.name
		spec.Flaky = true
		spec.Wild = true
		spec.EventsPerTx = eventsPerTx[a.name]
		spec.Listen = own.freeAddress()
		a.Process = own.spawn(spec)
		a.url = "http://" + spec.Listen
	})
}
