package integration

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

var tortureSeed = flag.Uint64("torture.seed", defaultSeed, "seed of the setup and the schedules; 0 picks one")

// defaultSeed stands for the fullest setup, so that a single round leaves no mechanism out.
const defaultSeed = 1

// A setup is the combination of features that one run of the torture uses.
type setup struct {
	seed      uint64
	namespace wire.Namespace
	// sources is how many databases write to the stream orders.
	sources int
	// hasOwnDatabase means that group billing does not use the first source's.
	hasOwnDatabase bool
	// shards is the count with which orders begins.
	shards      int
	handler     handlerKind
	eventsPerTx int
	// isSynchronous is the synchronous_commit of the consumers' pools.
	isSynchronous bool
	hasTimers     bool
	// cleansUp means that the retention is so short that the relays delete events all along.
	cleansUp bool
	// remember is the consumers' setting of that name.
	remember time.Duration
	// producerRest is the longest that a producer's connection rests between transactions.
	producerRest time.Duration
}

// drawSetup gives the run a handler of one of the kinds. The default seed takes the first.
func drawSetup(t *testing.T, kinds ...handlerKind) setup {
	t.Helper()
	s := setup{
		seed:           cmp.Or(*tortureSeed, 2+rand.Uint64N(1e9)),
		namespace:      "staging",
		sources:        2,
		hasOwnDatabase: true,
		shards:         3,
		handler:        kinds[0],
		eventsPerTx:    16,
		hasTimers:      true,
		cleansUp:       true,
		producerRest:   250 * time.Millisecond,
	}
	t.Log("seed", s.seed)
	if s.seed == defaultSeed {
		return s
	}

	random := rand.New(rand.NewPCG(s.seed, 0))
	s.namespace = pick(random, "", s.namespace)
	s.sources = pick(random, 1, 2)
	s.hasOwnDatabase = pick(random, false, true)
	s.shards = pick(random, 1, 2, 3, 5)
	s.handler = pick(random, kinds...)
	s.eventsPerTx = pick(random, 1, 4, 64)
	s.isSynchronous = pick(random, false, false, true)
	s.hasTimers = pick(random, false, true)
	s.cleansUp = pick(random, false, true)
	if !s.handler.isPlain() {
		s.eventsPerTx = 1
	}
	return s
}

// mayLoseEffects reports whether a crash of Postgres can take back what a handler has committed.
func (s setup) mayLoseEffects() bool {
	return !s.isSynchronous && s.handler != twoStepHandler && s.handler != pushHandler
}

func (s setup) String() string {
	const format = "seed=%d namespace=%t sources=%d own_database=%t shards=%d handler=%s events_per_tx=%d " +
		"synchronous_commit=%t timers=%t clean_up=%t"
	return fmt.Sprintf(format, s.seed, s.namespace != "", s.sources, s.hasOwnDatabase, s.shards, s.handler,
		s.eventsPerTx, s.isSynchronous, s.hasTimers, s.cleansUp)
}
