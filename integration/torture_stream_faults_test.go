package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/tailpost/tailpost/relay"
)

// streamFaults befall one stream or its group, and most are an operator's doing.
var streamFaults = []fault{
	{"orders is replayed", (*torture).replayOrders},
	{"a stream only publishes for a while", surely((*torture).onlyPublish)},
	{"a stream's key holds a string, and must hold back no other (P7)", surely((*torture).spoilKey)},
	{"orders changes its shard count", surely((*torture).reshardOrders)},
	{"a service that the handlers need is down (P10)", surely((*torture).takeServiceDown)},
	{"that service is down, and the handlers only return its error (P10)", surely((*torture).takeServiceDownUnnamed)},
	{"the group is paused, and Redis flushed meanwhile", surely((*torture).pauseAndFlush)},
}

func (w *torture) replayOrders(*rand.Rand) bool {
	replayed := w.try("replay", "orders", "--yes", "--json")
	return strings.Contains(replayed.out, `"from"`)
}

func (w *torture) lastOutboxID() int64 {
	return value[int64](w.env, `SELECT last_value FROM tailpost.outbox_id_seq`)
}

func (w *torture) onlyPublish(random *rand.Rand) {
	after := w.lastOutboxID()
	w.set(sharedStream, relay.StreamSettings{Mode: relay.ModePubSub})
	linger(random, 3*time.Second)
	w.set(sharedStream, relay.StreamSettings{Mode: pick(random, relay.ModeStream, relay.ModeBoth)})
	w.published = append(w.published, fmt.Sprintf("(%d,%d]", after, w.lastOutboxID()))
}

func (w *torture) spoilKey(*rand.Rand) {
	w.do("set", "fragile", "a string")
	w.untilFlowing()
	w.do("del", "fragile")
}

// reshardOrders picks a count from 1 to 5 that is not the present one.
func (w *torture) reshardOrders(random *rand.Rand) {
	shards := 1 + (w.shardsSetFor("orders")+random.IntN(4))%5
	w.note("%d shards", shards)
	w.set("orders", relay.StreamSettings{Shards: shards})
}

func (w *torture) takeServiceDown(random *rand.Rand) {
	w.keepServiceDown(random, `INSERT INTO outage (is_named) VALUES (true)`)
}

func (w *torture) takeServiceDownUnnamed(random *rand.Rand) {
	w.keepServiceDown(random, `INSERT INTO outage (is_named) VALUES (false)`)
}

// keepServiceDown begins an outage with the statement, and ends it some time after a consumer has recognised it.
func (w *torture) keepServiceDown(random *rand.Rand, beginSQL string) {
	seenBefore := w.log.count(serviceUnavailable)
	w.exec(beginSQL)
	w.until("a handler finds that out", func() bool { return w.Failed() || w.log.count(serviceUnavailable) > seenBefore })
	linger(random, 5*time.Second)
	w.exec(`DELETE FROM outage`)
}

func (w *torture) pauseAndFlush(random *rand.Rand) {
	w.tailpost("group", "pause", "orders", "billing")
	lastBeforePause := w.lastOutboxID()
	linger(random, 3*time.Second)
	w.do("flushall")
	w.untilFlowing()
	linger(random, 3*time.Second)

	const laterEffects = `effects JOIN tailpost.outbox USING (event_id) WHERE outbox.id > $1`
	w.Zero(w.count(laterEffects, lastBeforePause), "events slipped through the pause")
	w.tailpost("group", "resume", "orders", "billing")
}
