package integration

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/outbox"
)

const discardA = "act?action=discard&stream=orders&group=billing&id=a&back=./letters%3F"

// killEvent makes a dead letter of the event "a", whose key is "ada" and whose error is "no such customer".
func (e *env) killEvent(consumer *env) {
	e.write(outbox.Event{ID: "a", Stream: "orders", Key: "ada", Type: "dead"})
	consumer.untilLetters(1)
}

func TestAFormThatIsPostedTwiceIsCarriedOutOnce(t *testing.T) {
	inEitherDatabase(t, func(e, consumer *env) {
		v := e.openDashboard("--consumer-database-url", consumer.dbURL)
		consumer.consume(consumerkit.Config{}, failUntil(new(atomic.Bool)))
		e.killEvent(consumer)
		question := v.untilShown(discardA, "Key ada", "Error no such customer")

		answers := make(chan shownPage)
		for range 2 {
			go func() { answers <- v.agree(question) }()
		}
		first, second := <-answers, <-answers
		for _, p := range []shownPage{first, second, v.refresh(first)} {
			e.Contains(p.text(), "1 dead letter discarded.")
		}
		e.NotContains(v.follow(first, "Dismiss").text(), "discarded")

		// Behind a load balancer, another relay may get the refresh, or the second post.
		other := e.openDashboard("--consumer-database-url", consumer.dbURL)
		e.Contains(other.open(strings.TrimPrefix(first.address, v.base)).text(), "1 dead letter discarded.")
		e.Regexp(`Nothing was left to do\..* The event has been discarded\.`, other.agree(question).text())
	})
}

func TestADiscardThatLosesToARunningRetrySaysThatTheEventWasApplied(t *testing.T) {
	inEitherDatabase(t, func(e, consumer *env) {
		v := e.openDashboard("--consumer-database-url", consumer.dbURL)
		g := newGate()
		consumer.consume(consumerkit.Config{}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
			if m.Attempt == 1 {
				return failWithType(ctx, tx, m)
			}
			if err := apply(ctx, tx, m); err != nil {
				return err
			}
			return g.pass(ctx)
		})
		e.killEvent(consumer)
		v.agree(v.untilShown("act?action=retry&id=a", "Retry 1 dead letter?"))
		e.untilAt(g, 1)

		question := v.untilShown(discardA, "The retry of 1 dead letter may be running")
		answer := make(chan shownPage)
		go func() { answer <- v.agree(question) }()
		consumer.untilRows(`pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'`, 1)
		close(g.open)
		result := (<-answer).text()
		e.Contains(result, "The event has been applied.")
		e.NotContains(result, "discarded")
	})
}

func TestAFailedActionAndAPauseWithoutRedisSayWhatWasStored(t *testing.T) {
	e := newEnv(t)
	viaProxy, network := e.viaRedisProxy()
	v := viaProxy.openDashboard()
	e.consume(consumerkit.Config{}, failUntil(new(atomic.Bool)))
	e.killEvent(e)
	discard := v.untilShown(discardA, "Discard 1 dead letter?")
	network.Set(proxy.Cut)

	failure := v.agree(discard)
	for _, p := range []shownPage{failure, v.refresh(failure)} {
		e.Contains(p.text(), `"Discard" failed after 0 of 1 dead letter.`)
		e.Contains(p.text(), "Discard them again when Redis works")
	}
	e.Len(e.letters(), 1)

	const pause = "act?action=pause&stream=orders&group=billing&back=./stream%3Fname%3Dorders"
	stored := v.agree(v.untilShown(pause, "Pause 1 group?"))
	v.untilShown(strings.TrimPrefix(stored.address, v.base), `"Pause" is stored in Postgres`, "is paused", "Resume")

	network.Set(proxy.Working)
	for _, path := range []string{"letters", "causes", "parked", "act?action=retry"} {
		v.untilShown(path, `"billing" of stream "orders" is paused`, "tailpost group resume orders billing")
	}
}

func TestTheDashboardWorksUnderAPrefixBehindATLSProxy(t *testing.T) {
	e := newEnv(t)
	direct := e.openDashboard()
	e.consume(consumerkit.Config{}, failUntil(new(atomic.Bool)))
	e.killEvent(e)

	relayURL, err := url.Parse(direct.base)
	e.NoError(err)
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(relayURL)
		r.SetXForwarded()
	}}
	front := httptest.NewTLSServer(http.StripPrefix("/ops/tailpost", forward))
	e.Cleanup(front.Close)
	v := viewer{env: e, base: front.URL + "/ops/tailpost/", client: front.Client(), origin: front.URL}

	e.write(outbox.Event{ID: "order-7", Stream: "orders"})
	e.Equal(v.base+"event?id=order-7", v.untilShown("search?q=order-7", "Timeline").address)
	question := v.untilShown(discardA, "Discard 1 dead letter?")
	stranger := v
	stranger.origin = "https://elsewhere.example"
	e.Equal(http.StatusForbidden, stranger.agree(question).code)

	result := v.agree(question)
	e.Contains(result.address, v.base+"letters?")
	e.Contains(result.text(), "1 dead letter discarded.")
}
