package integration

import (
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// In these tests a group's database is also a source. It goes back, and keeps all that the group has acknowledged.
// So only the stream's other entries can show the loss.

// emitDoomed commits events that the test does not expect to be applied, and waits until Redis has them.
func (e *env) emitDoomed(shards int) {
	e.Helper()
	const count = 16
	want := e.entriesOnShards(shards) + count
	e.exec(`SELECT tailpost.emit('orders', '{}', key => 'k' || n) FROM generate_series(1, $1) n`, count)
	e.untilEntriesOnShards(shards, want)
}

func (e *env) entriesOnShards(shards int) (total int) {
	for _, key := range wire.ShardKeys("orders", shards) {
		total += e.length(key)
	}
	return total
}

func (e *env) untilEntriesOnShards(shards, least int) {
	e.Helper()
	e.until("the stream has the entries", func() bool { return e.entriesOnShards(shards) >= least })
}

func TestLocalGroupSkipsUnreadEventsThatItsDatabaseHasLost(t *testing.T) {
	e := bareEnv(t).withNewRedis().withRewindableDatabase()
	e.exec(`CHECKPOINT`)
	for name, prepare := range waysBack {
		t.Log(name)
		r := e.startRelay()
		e.emit("orders", 16)
		e.consumeAllAndStop(1)
		e.emit("orders", 16)
		e.untilLastEntryIs(e.lastSent())
		goBack := prepare(e)
		e.emitDoomed(1)
		r.stop()

		goBack()
		e.expireLease()
		stop := e.consume(consumerkit.Config{}, apply)
		e.untilComparedOrStopped()
		r = e.startRelay()
		e.untilCheckpointed(1)
		e.Len(e.effects(), len(e.sent.ids("orders")))
		stop()
		r.stop()
	}
}

func (e *env) untilLastEntryIs(id string) {
	e.Helper()
	e.until("the stream ends with "+id, func() bool {
		ids := eventIDs(e.entries("orders"))
		return len(ids) > 0 && ids[len(ids)-1] == id
	})
}

func TestLostEventsAreSkippedThoughTheRelayHasResumedFirst(t *testing.T) {
	const shards = 2
	e := newEnv(t)
	second := e.withNewDatabase()
	for _, source := range []*env{e, second} {
		source.set("orders", relay.StreamSettings{Shards: shards})
		source.startRelay()
	}
	e.emit("orders", 16)
	e.consumeAllAndStop(shards)
	goBack := e.keepCopy()
	e.emitDoomed(shards)
	second.write(outbox.Event{Stream: "orders", Key: "of the second source"})
	e.do("xadd", "orders:0", "*", "key", "theirs", "event_id", "of another program", "type", "",
		"created_at", "2026-01-01T00:00:00Z", "payload", "")

	goBack()
	e.emit("orders", 16)
	e.untilSwept()
	calls := e.callOutside(consumerkit.Config{})
	e.untilRows(`effects WHERE event_id = ANY ($1)`, 34, append(e.sent.ids("orders"), "of another program"))
	e.untilAcknowledged("billing", wire.ShardKeys("orders", shards)...)
	e.Equal(34, e.count("effects"))
	e.EqualValues(18, calls.Load(), "no outside call is repeated")
}

func TestLostEventsAreSkippedByAGroupThatHasAppliedNothing(t *testing.T) {
	e := newEnv(t)
	stop := e.consume(consumerkit.Config{}, apply)
	e.untilRows(`tailpost.progress WHERE checkpoint > 0`, 1)
	stop()
	e.startRelay()
	e.emit("orders", 16)
	e.untilLength("orders", 16)
	goBack := e.keepCopy()
	e.emitDoomed(1)

	goBack()
	e.consumeAllAndStop(1)
	e.Equal(16, e.count("effects"))
}

func TestSkippingLostEventsMakesNoGap(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.emit("orders", 16)
	e.consumeAllAndStop(1)
	earlier := value[string](e, `SELECT positions::text FROM tailpost.progress`)
	e.emit("orders", 16)
	e.consumeAllAndStop(1)
	e.cleanOutbox()
	// A consumer that is killed may leave positions that lag.
	e.exec(`UPDATE tailpost.progress SET positions = $1::text::jsonb`, earlier)
	goBack := e.keepCopy()
	e.emitDoomed(1)

	goBack()
	e.emit("orders", 16)
	e.consumeAllAndStop(1)
	e.Equal(48, e.count("effects"))
}

func TestReplacedDatabaseThatHasLostNoEventHasNothingSentAgain(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	e.emit("orders", 16)
	e.consumeAllAndStop(1)
	e.emit("orders", 16)
	e.untilLength("orders", 32)

	e.replaceWith(e.withClone())
	e.consumeAllAndStop(1)
	e.Zero(e.recoveries())
	e.Equal(32, e.length("orders"))
}

func TestEntriesOfARetiredSourceAreNotSkippedWithDoubtfulOnes(t *testing.T) {
	e := newEnv(t)
	second := e.withNewDatabase()
	e.startRelay()
	secondRelay := second.startRelay()
	e.emit("orders", 16)
	e.consumeAllAndStop(1)
	second.write(outbox.Event{Stream: "orders", ID: "of the retired source"})
	e.untilLastEntryIs("of the retired source")
	secondRelay.stop()
	e.tailpost("source", "retire", second.sourceID(), "--yes")
	goBack := e.keepCopy()
	e.emitDoomed(1)

	goBack()
	e.consume(consumerkit.Config{}, apply)
	e.untilRows(`effects WHERE event_id = 'of the retired source'`, 1)
	e.Nil(e.recovery().Stop)
}
