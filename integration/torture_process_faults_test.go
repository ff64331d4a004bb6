package integration

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/tailpost/tailpost/integration/internal/proxy"
)

// processFaults befall the actors and their networks.
var processFaults = []fault{
	{"a producer is killed", surely((*torture).killProducer)},
	{"a relay ends", surely((*torture).endRelay)},
	{"a consumer is killed", surely((*torture).killConsumer)},
	{"a consumer is stopped", surely((*torture).stopConsumer)},
	{"a relay freezes", surely((*torture).freezeRelay)},
	{"a consumer freezes", surely((*torture).freezeConsumer)},
	{"a network is cut", (*torture).cutNetwork},
	{"a network goes silent", (*torture).silenceNetwork},
	{"replies to appends are lost", surely((*torture).loseAppendReplies)},
	{"replies to reads and commits are lost", (*torture).loseReadAndCommitReplies},
}

func (w *torture) killProducer(random *rand.Rand) {
	w.restart(pick(random, w.producers...), syscall.SIGKILL, random)
}

func (w *torture) endRelay(random *rand.Rand) {
	w.restart(w.relays[1], pick(random, syscall.SIGKILL, syscall.SIGTERM), random)
}

func (w *torture) killConsumer(random *rand.Rand) {
	w.restart(pick(random, w.consumers[1:]...), syscall.SIGKILL, random)
}

func (w *torture) stopConsumer(random *rand.Rand) {
	w.restart(pick(random, w.consumers[1:]...), syscall.SIGTERM, random)
}

func (w *torture) restart(a *actor, signal syscall.Signal, random *rand.Rand) {
	w.note("%s: %s", a.name, signal)
	a.End(signal)
	// A process that is stopped before it has set up its signals dies of SIGTERM itself.
	status, _ := a.State().Sys().(syscall.WaitStatus)
	w.True(status.Signal() == signal || a.State().Success(), "%s had ended with %s", a.name, a.State())
	linger(random, 2*time.Second)
	a.spawn()
}

func (w *torture) freezeRelay(random *rand.Rand) { w.freeze(pick(random, w.relays...), random) }

func (w *torture) freezeConsumer(random *rand.Rand) { w.freeze(pick(random, w.consumers...), random) }

func (w *torture) freeze(a *actor, random *rand.Rand) {
	w.note("%s: frozen", a.name)
	a.Signal(syscall.SIGSTOP)
	linger(random, 8*time.Second)
	a.Signal(syscall.SIGCONT)
}

func (w *torture) cutNetwork(random *rand.Rand) bool { return w.sever(proxy.Cut, random) }

func (w *torture) silenceNetwork(random *rand.Rand) bool { return w.sever(proxy.Silent, random) }

// sever breaks one actor's way to one server for a while, and reports whether the actor has had to connect again.
func (w *torture) sever(state proxy.State, random *rand.Rand) bool {
	a := pick(random, slices.Concat(w.relays, w.consumers)...)
	server := pick(random, "Postgres", "Redis")
	network := a.toPostgres
	if server == "Redis" {
		network = a.toRedis
	}
	w.note("%s: its way to %s", a.name, server)

	connectionsBefore := network.Accepted()
	network.Set(state)
	linger(random, 6*time.Second)
	network.Set(proxy.Working)
	return network.Accepted() > connectionsBefore
}

func (w *torture) loseAppendReplies(random *rand.Rand) {
	lost := func() int { return w.relays[0].toRedis.Lost() + w.relays[1].toRedis.Lost() }
	lostBefore := lost()
	count := 3 + random.IntN(6)
	for _, a := range w.relays {
		a.toRedis.LoseReplies(`"audit"`, count)
	}
	w.until("they have been lost", func() bool { return lost() >= lostBefore+count })
}

func (w *torture) loseReadAndCommitReplies(random *rand.Rand) bool {
	lost := func() int {
		count := 0
		for _, a := range w.consumers {
			count += a.toPostgres.Lost() + a.toRedis.Lost()
		}
		return count
	}
	lostBefore := lost()
	for _, a := range slices.Concat(w.relays, w.consumers) {
		a.toPostgres.LoseReplies("COMMIT", random.IntN(3))
	}
	for _, a := range w.consumers {
		a.toRedis.LoseReplies(":lease:", random.IntN(6))
	}
	linger(random, time.Second)
	return lost() > lostBefore
}
