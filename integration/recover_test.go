package integration

import (
	"context"
	"maps"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/ops/status/cure"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
	"github.com/tailpost/tailpost/outbox"
)

// untilVersionsAreTrimmed waits until the floor has reached the last version that was written.
func (e *env) untilVersionsAreTrimmed() {
	e.Helper()
	e.untilRows(`tailpost.lanes, tailpost.outbox o WHERE floor_id = o.id AND o.event_id = $1`, 1, e.lastSent())
}

// wantStopShown requires status, the dashboard and the metrics to say that billing is stopped.
func (e *env) wantStopShown() {
	e.Helper()
	shown := e.try("status")
	e.Equal(1, shown.code)
	e.Contains(shown.out, "database has gone back")
	e.Contains(shown.out, "tailpost group recover --")

	standby := e.spawnRelay("standby")
	e.untilServed(standby.url+"/metrics", `tailpost_group_stopped{group="billing",stream="orders"} 1`)
	e.untilServed(standby.url+"/", "tailpost group recover --")
}

func TestGroupStoppedByAGapGoesOnOnceItIsAccepted(t *testing.T) {
	e := newEnv(t)
	e.startTrimmingRelay()
	own := e.withNewDatabase()
	stop := own.consume(consumerkit.Config{}, apply)
	e.writeVersions(1, 1)
	e.untilVersionsAreTrimmed()
	goBack := own.keepCopy()
	e.writeVersions(2, 2)
	e.untilVersionsAreTrimmed()
	e.cleanOutbox()
	e.writeVersions(3, 3)
	e.untilVersionsAreTrimmed()
	stop()
	e.Contains(e.tailpost("group", "recover", "orders", "billing"), "is not stopped")
	e.Contains(e.try("group", "recover", "orders", "biling").errors, `has no group "biling"`)

	goBack()
	own.consume(consumerkit.Config{}, apply)
	e.writeVersions(4, 4)
	advice := e.untilCure(cure.AcceptGap(billingOfOrders))
	e.wantStopShown()
	wrongFlag := e.try("group", "recover", "orders", "billing", "--repeat", "--yes")
	e.Equal(1, wrongFlag.code)
	e.Contains(wrongFlag.out, "With --accept-gap")
	e.Contains(e.tailpost("group", "recover", "orders", "billing", "--accept-gap", "--dry-run"), "Nothing was done")
	e.NotZero(e.try("group", "recover", "orders", "billing", "--accept-gap").code, "it did not ask")
	e.Equal([]string{"v1"}, own.effects())

	advice.run("group recover")
	advice.untilGone()
	own.untilEffects(3)
	e.Equal([]string{"v1", "v3", "v4"}, own.effects())
	e.Contains(e.finding("recoveries", status.Warning).Text, "went back")
}

func TestGroupThatCannotRepeatSafelyGoesOnWhenToldTo(t *testing.T) {
	e := newEnv(t)
	e.startTrimmingRelay()
	own := e.withNewDatabase()
	var runs atomic.Int64
	own.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		runs.Add(1)
		drawnID := time.Now().Format(time.RFC3339Nano)
		if err := outbox.Write(ctx, tx, outbox.Event{ID: drawnID, Stream: "invoices"}); err != nil {
			return err
		}
		return apply(ctx, tx, m)
	})
	e.writeVersions(1, 1)
	e.untilVersionsAreTrimmed()
	goBack := own.keepCopy()
	e.writeVersions(2, 2)
	e.untilVersionsAreTrimmed()

	goBack()
	e.writeVersions(3, 3)
	advice := e.untilCure(cure.Repeat(billingOfOrders, wire.StopUnderived))
	e.Equal(1, e.try("group", "recover", "orders", "billing").code)
	e.EqualValues(2, runs.Load())

	advice.run("group recover")
	advice.untilGone()
	own.untilEffects(3)
	e.Equal([]string{"v1", "v2", "v3"}, own.effects())
}

func TestOtherProgramsEntriesAreAppliedAgainOrAreAGap(t *testing.T) {
	e := newEnv(t)
	e.startTrimmingRelay()
	own := e.withNewDatabase()
	config := consumerkit.Config{Decode: func(fields map[string]string) (consumerkit.Message, error) {
		return consumerkit.Message{ID: fields["id"], Key: "theirs"}, nil
	}}
	stop := own.consume(config, apply)
	e.writeVersions(1, 1)
	e.untilVersionsAreTrimmed()
	goBack := own.keepCopy()
	e.writeVersions(2, 2)
	e.untilVersionsAreTrimmed()
	stop()

	e.do("xadd", "orders", "*", "id", "unread")
	goBack()
	stop = own.consume(config, apply)
	own.untilEffects(3)
	e.ElementsMatch([]string{"v1", "v2", "unread"}, own.effects())

	e.writeVersions(3, 3)
	e.untilVersionsAreTrimmed()
	goBack = own.keepCopy()
	e.do("xadd", "orders", "*", "id", "trimmed")
	e.writeVersions(4, 4)
	e.untilVersionsAreTrimmed()
	stop()

	goBack()
	own.consume(config, apply)
	advice := e.untilCure(cure.AcceptGap(billingOfOrders))
	e.Contains(e.finding("recoveries", status.Problem).Text, "other programs")
	advice.run("group recover")
	own.untilEffects(5)
	e.ElementsMatch([]string{"v1", "v2", "unread", "v3", "v4"}, own.effects())
}

func TestSourceThatIsGoneBecomesAGapOnceItIsRetired(t *testing.T) {
	e := newEnv(t)
	e.startTrimmingRelay()
	positions := e.finishVersions(1, 1)
	for _, marker := range maps.Clone(positions) {
		positions["gone"] = marker
	}
	e.askToResend(positions)

	search := e.untilCure(cure.FindSource("gone"))
	e.Equal(1, e.try("status").code)
	search.run("source retire")
	search.untilGone()
	gap := e.untilCure(cure.AcceptGap(billingOfOrders))
	gap.run("group recover")
	gap.untilGone()
	e.NotContains(e.try("status").out, "source gone")
}

func TestLiftingAStopTakesNoHSET(t *testing.T) {
	e := newEnv(t)
	runner := redisrun.New(e.redis)
	stop := group.Stop{ID: "stop", Reason: wire.StopCalls}
	e.NoError(group.RecordStop(e.ctx, runner, billingOfOrders, []string{"orders"}, stop))

	e.do("acl", "setuser", "default", "-hset")
	e.tailpost("group", "recover", "orders", "billing", "--repeat", "--yes")
	recovery := group.ReadRecoveries(e.ctx, runner, []group.Name{billingOfOrders})[0]
	e.Equal(group.Recovery{Lifted: "stop"}, recovery)
}
