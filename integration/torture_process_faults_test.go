package integration

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/tailpost/tailpost/integration/internal/proxy"
)

// actorFaults befall one actor or its network. Each borrows its actor, so several schedules can deal them.
var actorFaults = []fault{
	{"a producer is killed", surely((*torture).killProducer)},
	{"a relay ends", surely((*torture).endRelay)},
	{"a consumer is killed", surely((*torture).killConsumer)},
	{"a consumer is stopped", surely((*torture).stopConsumer)},
	{"a relay freezes", surely((*torture).freezeRelay)},
	{"a consumer freezes", surely((*torture).freezeConsumer)},
	{"a network is cut", (*torture).cutNetwork},
	{"a network goes silent", (*torture).silenceNetwork},
}

func (w *torture) killProducer(random *rand.Rand) { w.restart(random, w.producers, syscall.SIGKILL) }

func (w *torture) endRelay(random *rand.Rand) {
	w.restart(random, w.relays[1:], pick(random, syscall.SIGKILL, syscall.SIGTERM))
}

func (w *torture) killConsumer(random *rand.Rand) {
	w.restart(random, w.consumers[1:], syscall.SIGKILL)
}

func (w *torture) stopConsumer(random *rand.Rand) {
	w.restart(random, w.consumers[1:], syscall.SIGTERM)
}

func (w *torture) restart(random *rand.Rand, among []*actor, signal syscall.Signal) {
	a := w.borrow(random, among)
	defer a.inUse.Unlock()
	w.note("%s: %s", a.name, signal)
	a.End(signal)
	// A process that is stopped before it has set up its signals dies of SIGTERM itself.
	status, _ := a.State().Sys().(syscall.WaitStatus)
	w.True(status.Signal() == signal || a.State().Success(), "%s had ended with %s", a.name, a.State())
	linger(random, time.Second)
	a.spawn()
}

func (w *torture) freezeRelay(random *rand.Rand) { w.freeze(random, w.relays) }

func (w *torture) freezeConsumer(random *rand.Rand) { w.freeze(random, w.consumers) }

func (w *torture) freeze(random *rand.Rand, among []*actor) {
	a := w.borrow(random, among)
	defer a.inUse.Unlock()
	w.note("%s: frozen", a.name)
	a.Signal(syscall.SIGSTOP)
	lingerAroundTimeouts(random)
	a.Signal(syscall.SIGCONT)
}

// lingerAroundTimeouts is mostly brief, and now and then outlasts every lease and timeout.
func lingerAroundTimeouts(random *rand.Rand) {
	linger(random, pick(random, time.Second, time.Second, 3*time.Second, 8*time.Second))
}

func (w *torture) cutNetwork(random *rand.Rand) bool {
	return w.sever(random, proxy.Cut, lingerAroundTimeouts)
}

func (w *torture) silenceNetwork(random *rand.Rand) bool {
	return w.sever(random, proxy.Silent, lingerAroundTimeouts)
}

// sever breaks one actor's way to one server during the wait. It reports whether that has cost the actor a connection.
func (w *torture) sever(random *rand.Rand, state proxy.State, wait func(*rand.Rand)) bool {
	a := w.borrow(random, slices.Concat(w.relays, w.consumers))
	defer a.inUse.Unlock()
	server := pick(random, "Postgres", "Redis")
	network := a.toPostgres
	if server == "Redis" {
		network = a.toRedis
	}
	w.note("%s: its way to %s", a.name, server)

	brokenBefore := network.Broken()
	network.Set(state)
	wait(random)
	network.Set(proxy.Working)
	return network.Broken() > brokenBefore
}
