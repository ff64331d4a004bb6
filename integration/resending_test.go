package integration

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// These tests play the consumer's part by hand, to try the relay's.

var billingOnOrders = window.Reader{Key: "orders", Group: "billing"}

// writeVersions commits the events v<first> to v<last> of one key of orders, each on its own.
func (e *env) writeVersions(first, last int) {
	e.Helper()
	for n := first; n <= last; n++ {
		e.write(outbox.Event{ID: "v" + strconv.Itoa(n), Stream: "orders", Key: "order"})
	}
}

// startTrimmingRelay starts a relay that trims orders as soon as billing has acknowledged it.
func (e *env) startTrimmingRelay() embedded {
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond})
	r := e.startRelay()
	e.createGroup("orders", "billing")
	return r
}

// finishVersions writes versions, and has billing finish them. It returns its positions, once the floor is there too.
func (e *env) finishVersions(first, last int) window.Positions {
	e.Helper()
	e.writeVersions(first, last)
	e.drain("orders", "billing", last-first+1)
	e.untilLength("orders", 0)
	e.untilRows(`tailpost.lanes, tailpost.outbox o WHERE floor_id = o.id AND o.event_id = $1`, 1, e.lastSent())
	need := window.Need{Reader: billingOnOrders, Needed: wire.WholeStream.Through}
	located := window.Locate(e.ctx, redisrun.New(e.redis), []window.Need{need})[0]
	e.NoError(located.Err)
	return located.Positions
}

func (e *env) lastSent() string {
	ids := e.sent.ids("orders")
	return ids[len(ids)-1]
}

func (e *env) askToResend(from window.Positions) {
	e.NoError(window.Resend(e.ctx, redisrun.New(e.redis), billingOnOrders, window.Place{Positions: from}))
}

// cleanOutbox deletes every event below the floor, as if the retention had passed.
func (e *env) cleanOutbox() {
	e.until("the outbox is empty", func() bool {
		e.exec(`SELECT tailpost.clean('0')`)
		return e.count("tailpost.outbox") == 0
	})
}

func TestRelayResendsTrimmedEventsBeforeNewOnes(t *testing.T) {
	e := newEnv(t)
	e.startTrimmingRelay()
	afterV1 := e.finishVersions(1, 1)
	e.finishVersions(2, 3)
	e.writeVersions(4, 4)
	e.wantEntries("orders", "v4")

	e.askToResend(afterV1)
	e.Equal([]string{"v2", "v3", "v4"}, e.drain("orders", "billing", 3))
	e.askToResend(nil)
	e.Equal([]string{"v1", "v2", "v3", "v4"}, e.drain("orders", "billing", 4))
}

func TestRequestWaitsForASourceWhoseRelayIsDown(t *testing.T) {
	e := newEnv(t)
	e.startTrimmingRelay()
	second := e.withNewDatabase()
	secondRelay := second.startTrimmingRelay()
	second.finishVersions(1, 1)
	start := e.finishVersions(2, 2)
	second.finishVersions(3, 3)
	e.finishVersions(4, 4)
	secondRelay.stop()

	e.askToResend(start)
	e.Equal([]string{"v4"}, e.drain("orders", "billing", 1))
	second.startRelay()
	e.Equal([]string{"v3"}, e.drain("orders", "billing", 1))
}

func TestRequestThatRedisLosesIsMadeAgain(t *testing.T) {
	e := newEnv(t)
	r := e.startTrimmingRelay()
	afterV1 := e.finishVersions(1, 1)
	e.finishVersions(2, 2)
	r.stop()
	e.askToResend(afterV1)
	e.do("flushall")

	_, err := window.Expect(e.ctx, redisrun.New(e.redis), billingOnOrders, afterV1)
	e.NoError(err)
	e.writeVersions(3, 3)
	e.startRelay()
	e.Equal([]string{"v2", "v3"}, e.drain("orders", "billing", 2))
}

func TestPositionOfALostHistoryIsResentFromBeforeIt(t *testing.T) {
	e := newEnv(t)
	e.startTrimmingRelay()
	e.finishVersions(1, 1)
	positions := e.finishVersions(2, 2)
	for source, marker := range positions {
		lost, _ := marker.AnyPosition()
		lost.Token = uuid.Must(uuid.NewV7())
		positions[source] = lost.Marker(wire.Era{Shards: 1})
	}
	e.askToResend(positions)
	e.Equal([]string{"v1", "v2"}, e.drain("orders", "billing", 2))
}

func TestOnlyCleanedEventsOfItsOwnMakeAGap(t *testing.T) {
	e := newEnv(t)
	e.startTrimmingRelay()
	afterV1 := e.finishVersions(1, 1)
	afterV2 := e.finishVersions(2, 2)
	e.set("other", relay.StreamSettings{Mode: relay.ModePubSub})
	e.write(outbox.Event{Stream: "other"})
	e.cleanOutbox()
	e.finishVersions(3, 3)

	e.askToResend(afterV2)
	e.Equal([]string{"v3"}, e.drain("orders", "billing", 1))
	gapKey := window.GapKey("orders", "billing")
	e.Empty(e.keys(gapKey))

	e.askToResend(afterV1)
	e.until("the relay reports a gap", func() bool {
		return strings.Contains(e.redis.Get(e.ctx, gapKey).Val(), "cleaned up")
	})
	_, err := window.AcceptGap(e.ctx, redisrun.New(e.redis), billingOnOrders)
	e.NoError(err)
	e.Equal([]string{"v3"}, e.drain("orders", "billing", 1))
	e.Empty(e.keys(gapKey))
}
