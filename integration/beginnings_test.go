package integration

import (
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// beginBillingAtV3 starts group billing when v1 and v2 have been trimmed. They are in one batch with v3, so the floor
// is still below them.
func (e *env) beginBillingAtV3() {
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	e.startRelay()
	e.createGroup("orders", "early")
	version := func(id string) outbox.Event { return outbox.Event{ID: id, Stream: "orders", Key: "order"} }
	e.write(version("v1"), version("v2"), version("v3"))
	e.drain("orders", "early", 2)
	e.until("only v3 is left", func() bool { return e.length("orders") == 1 })
	e.consume(consumerkit.Config{}, apply)
	e.untilEffects(1)
	e.untilRows(`tailpost.beginnings WHERE group_name = 'billing'`, 1)
}

func TestGroupSkipsAReplayOfEventsFromBeforeItBegan(t *testing.T) {
	e := newEnv(t)
	e.beginBillingAtV3()
	e.tailpost("replay", "orders", "--group", "search", "--yes")
	own := e.withNewDatabase()
	own.consume(consumerkit.Config{Group: "search"}, apply)
	e.writeVersions(4, 4)

	own.untilEffects(4)
	e.Equal([]string{"v1", "v2", "v3", "v4"}, own.effects())
	e.untilRows(`effects WHERE event_id = 'v4'`, 1)
	e.Equal([]string{"v3", "v4"}, e.effects())
}

func TestGroupSkipsARefillOfEventsFromBeforeItBegan(t *testing.T) {
	e := newEnv(t)
	e.beginBillingAtV3()
	e.do("flushall")
	e.writeVersions(4, 4)

	e.untilRows(`effects WHERE event_id = 'v4'`, 1)
	e.Equal([]string{"v3", "v4"}, e.effects())
	e.Equal([]string{"v1", "v2", "v3", "v4"}, e.drain("orders", "early", 4))
}
