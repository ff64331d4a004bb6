package integration

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/wire"
)

func (e *env) untilOutageHasLasted(d time.Duration) {
	e.untilGroup("the outage has been reported for a while", func(g *status.Group) bool {
		return !g.Outage.Since.IsZero() && time.Since(g.Outage.Since) > d
	})
}

func TestPushSendsNothingUntilRetryAfterHasPassed(t *testing.T) {
	e := newEnv(t)
	e.tailpost("group", "create", "orders", "billing")
	var requests atomic.Int64
	inFlight, refused := make(chan struct{}), make(chan struct{})
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		switch r.Header.Get("Ce-Id") {
		case "slow":
			close(inFlight)
			select {
			case <-refused:
			case <-r.Context().Done():
			}
		case "refused":
			<-inFlight
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	t.Cleanup(receiver.Close)
	e.inject("slow", "slow")
	e.inject("refused", "refused")
	e.start(e.command(shared.binary, "push", "orders", "billing", "--url", receiver.URL, "--listen", "off"))

	e.untilOutageHasLasted(0)
	close(refused)
	for i := range 20 {
		e.inject(strconv.Itoa(i), strconv.Itoa(i))
	}
	e.untilOutageHasLasted(2 * time.Second)
	e.EqualValues(2, requests.Load())
}

func TestReplicaThatTakesOverKeepsTheWaitThatAnotherWasAskedFor(t *testing.T) {
	const wait = 4 * time.Second
	e := newEnv(t).tuned(quickly)
	e.inject("a", "a")
	e.inject("b", "b")
	asked := make(chan time.Time, 10)
	stop := e.consume(consumerkit.Config{Concurrency: 1}, func(context.Context, pgx.Tx, consumerkit.Message) error {
		asked <- time.Now()
		return consumerkit.Unavailable(consumerkit.RetryAfter(wait, errDown))
	})
	key := wire.GroupKey("orders", "wait", "billing")
	e.until("the wait is shared", func() bool { return reply(e, e.redis.Exists(e.ctx, key)) == 1 })
	stop()

	called := make(chan time.Time, 10)
	e.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		called <- time.Now()
		return apply(ctx, tx, m)
	})
	e.untilEffects(2)
	const rounding = 10 * time.Millisecond
	e.GreaterOrEqual((<-called).Sub(<-asked), wait-rounding)
}
