package integration

import (
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/integration/internal/proxy"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func TestSearchFindsAKeysEventsPastTheRetention(t *testing.T) {
	inEitherDatabase(t, func(e, consumer *env) {
		there := "--consumer-database-url=" + consumer.dbURL
		v := e.openDashboard(there, "--show-payloads")
		consumer.consume(consumerkit.Config{}, failUntil(new(atomic.Bool)))
		e.write(
			outbox.Event{ID: "old-dead", Stream: "orders", Key: "ada", Type: "dead", Payload: []byte("of the letter")},
			outbox.Event{ID: "old-parked", Stream: "orders", Key: "ada", Type: "order.paid", Payload: []byte("of the parked")},
			outbox.Event{ID: "of-another", Stream: "orders", Key: "bob"})
		consumer.untilParked(2)
		e.exec(`DELETE FROM tailpost.outbox`)
		e.write(outbox.Event{ID: "recent", Stream: "orders", Key: "ada"})
		consumer.untilParked(3)

		found := v.untilShown("search?q=ada", "recent", "old-parked", "old-dead", "billing: dead", "billing: parked")
		e.NotContains(found.text(), "of-another")
		e.Contains(found.text(), "This page does not update itself.")
		v.untilShown("search?q=old-parked", "order.paid", "Key ada", "of the parked")
		v.untilShown("event?id=old-dead", "Key ada", "of the letter")

		page := ask[status.Events](e, "events", "--key", "ada", there)
		e.Equal([]string{"recent", "old-parked", "old-dead"}, idsOf(page))
		e.True(ask[status.Events](e, "events", "--key", "ada", "--limit", "1", there).More)
	})
}

func TestSearchFindsTheEventsOfAnotherSourceOrSaysThatItCannot(t *testing.T) {
	e := newEnv(t)
	other := e.withNewDatabase()
	other.startRelay()
	e.write(outbox.Event{ID: "ours", Stream: "orders", Key: "ada"})
	other.write(outbox.Event{ID: "theirs", Stream: "orders", Key: "ada", Type: "order.paid"})

	blind := e.openDashboard()
	blind.untilShown("search?q=ada", "ours", "Not reached.", "--source-database-url")
	seeing := e.openDashboard("--source-database-url", other.dbURL)
	seeing.untilShown("search?q=ada", "ours", "theirs")
	seeing.untilShown("event?id=theirs", "order.paid", "is in the stream")
}

func TestSearchShowsEveryKindOfMatchAndEveryDelayedEvent(t *testing.T) {
	e := newEnv(t)
	v := e.openDashboard()
	e.write(
		outbox.Event{ID: "invoices", Stream: "orders", Key: "k", Type: "has.the.id"},
		outbox.Event{Stream: "orders", Key: "invoices", Type: "has.the.key"},
		outbox.Event{Stream: "invoices-eu", Key: "k", Type: "in.the.stream"})
	v.untilShown("search?q=invoices", "has.the.id", "has.the.key", "invoices-eu")

	const delayed = 25
	for range delayed {
		e.write(outbox.Event{Stream: "invoices-eu", Type: "reminder", DeliverAt: time.Now().Add(time.Hour)})
	}
	events := v.follow(v.untilShown("stream?name=invoices-eu", "Events written a second"), "Its events")
	e.Contains(events.text(), "in.the.stream")
	e.NotContains(events.text(), "has.the.key")
	e.Equal(delayed, strings.Count(v.follow(events, "Show more").text(), "reminder"))
}

func TestPagesShowTheRestWithoutOneDatabaseAndNothingTwice(t *testing.T) {
	e := newEnv(t)
	billing, mail := e.withNewDatabase(), e.withNewDatabase()
	mailViaProxy, network := mail.viaPostgresProxy()
	respelt := func(address string) string {
		return e.editURL(address, func(u *url.URL) { u.RawQuery += "&application_name=again" })
	}
	var flags []string
	for _, address := range []string{mailViaProxy.dbURL, billing.dbURL, respelt(billing.dbURL), respelt(e.dbURL)} {
		flags = append(flags, "--consumer-database-url="+address)
	}
	v := e.openDashboard(flags...)
	billing.consume(consumerkit.Config{}, failUntil(new(atomic.Bool)))
	mail.consume(consumerkit.Config{Group: "mail"}, failUntil(new(atomic.Bool)))
	e.killEvent(billing)
	mail.untilLetters(1)

	v.untilShown("", `"billing" of stream "orders" has 1 dead letter(s)`)
	e.Equal(2, strings.Count(v.untilShown("letters", "mail").text(), "no such customer"))

	network.Set(proxy.Cut)
	v.untilShown("", "is out of reach", `"billing" of stream "orders" has 1 dead letter(s)`)
	for _, path := range []string{"letters", "causes", "parked", "event?id=a", "search?q=ada", "events?stream=orders"} {
		v.untilShown(path, "Not reached.", "billing")
	}
	v.untilShown("event?id=a", "no such customer")
	result := v.agree(v.untilShown("act?action=discard", "Discard 1 dead letter?", "Not reached."))
	e.Contains(result.text(), "1 dead letter discarded.")
	e.Empty(billing.letters())
	e.Len(mail.letters(), 1)
}

func TestTheOverviewOutlivesPostgresAndSaysThatItIsOld(t *testing.T) {
	e := newEnv(t)
	viaProxy, network := e.viaPostgresProxy()
	v := viaProxy.openDashboard()
	e.emit("orders", 1)
	v.untilShown("", "orders flowing")

	const old = "Postgres cannot be read"
	network.Set(proxy.Cut)
	v.untilShown("", old, "orders")
	v.untilShown("stream?name=orders", old)
	network.Set(proxy.Working)
	e.untilCommand("the overview is current", func() bool { return !strings.Contains(v.open("").text(), old) })
}

func TestTheOverviewPutsAProblemBeforeAnyNumberOfWarnings(t *testing.T) {
	e := newEnv(t)
	for i := range 20 {
		e.emit(fmt.Sprint("news-", i), 1)
	}
	e.set("orders", relay.StreamSettings{MaxLen: 1})
	e.tailpost("group", "create", "orders", "billing")
	e.emit("orders", 2)
	v := e.openDashboard()
	text := v.untilShown("", "Something needs attention", "has no consumer", "No group reads the stream").text()
	e.Less(strings.Index(text, "has no consumer"), strings.Index(text, "No group reads the stream"))
}

func TestAMistypedStreamIsNamedWhenNothingMatches(t *testing.T) {
	e := newEnv(t)
	e.tailpost("group", "create", "orders", "billing")
	for _, command := range [][]string{{"dlq", "show", "a"}, {"parked", "bury", "a"}, {"parked", "bury", "--all"}} {
		e.Contains(e.try(append(command, "--stream", "ordres")...).errors, `There is no stream "ordres"`, command)
	}
}
