package integration

import (
	"context"
	"errors"
	"net/url"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

func (e *env) withDatabaseEncodedAs(encoding string) *env {
	return e.withDatabase(e.createDatabase("TEMPLATE template0 LOCALE 'C' ENCODING " + encoding)).migrated()
}

func (e *env) withClientEncoding(encoding string) *env {
	return e.withDatabase(e.editURL(e.dbURL, func(u *url.URL) {
		query := u.Query()
		query.Set("client_encoding", encoding)
		u.RawQuery = query.Encode()
	}))
}

// writeFromEveryClient writes four events with the key: by Write and by SQL, from a client that has Postgres convert
// its text and from one that does not.
func (e *env) writeFromEveryClient(key string) {
	for _, client := range []*env{e, e.withClientEncoding("UTF8")} {
		client.write(outbox.Event{Stream: "orders", Key: key, Type: key, Headers: map[string]string{"name": key}})
		client.exec(`SELECT tailpost.emit('orders', '', key => $1, type => $1, headers => jsonb_build_object('name', $1::text))`, key)
	}
}

func TestKeyFromTwoClientsOfAWIN1252DatabaseIsOneKey(t *testing.T) {
	t.Parallel()
	for _, encoding := range []string{"WIN1252", "UTF8"} {
		t.Run("a relay whose pool has "+encoding, func(t *testing.T) {
			e := bareEnv(t).withNewRedis().withDatabaseEncodedAs("WIN1252")
			e.withClientEncoding(encoding).startRelay()
			e.writeFromEveryClient("Müller")
			// The second byte of Á means nothing in WIN1252, and the rest is not in it.
			e.write(outbox.Event{ID: "other", Stream: "other", Key: "Á日本"})

			e.wantEntries("other", "other")
			e.Equal("Á日本", e.entries("other")[0].Values["key"])
			e.untilLength("orders", 4)
			for _, entry := range e.entries("orders") {
				e.Equal("Müller", entry.Values["key"])
				e.Equal("Müller", entry.Values["type"])
				e.Contains(entry.Values["headers"], "Müller")
			}
		})
	}
}

func TestCommandsFindEverySpellingOfAKey(t *testing.T) {
	e := bareEnv(t).withNewRedis().withDatabaseEncodedAs("WIN1252")
	converting := e.withClientEncoding("UTF8")
	e.set("orders", relay.StreamSettings{Shards: 4})
	e.startRelay()
	e.writeFromEveryClient("Müller")
	converting.write(outbox.Event{Stream: "orders", Key: "Müller", DeliverAt: time.Now().Add(time.Hour)})
	converting.consume(consumerkit.Config{}, func(context.Context, pgx.Tx, consumerkit.Message) error {
		return consumerkit.Permanent(errors.New("no"))
	})
	e.untilLetters(1)

	found := ask[status.Events](e, "events", "--key", "Müller").Events
	e.Len(found, 5)
	for _, event := range found {
		e.Equal("Müller", event.Key)
	}
	e.Contains(e.tailpost("dlq", "list", "--key", "Müller"), "Müller")

	e.tailpost("erase", "--key", "Müller", "--yes")
	for _, table := range []string{"tailpost.outbox", delayedRows, letterRows, parkedRows} {
		e.Zero(e.count(table), table)
	}
}

func TestDelayedEventIsCancelledFromAClientOfAnotherEncoding(t *testing.T) {
	e := bareEnv(t).withDatabaseEncodedAs("WIN1252")
	e.withClientEncoding("UTF8").write(outbox.Event{ID: "Müller", Stream: "orders", DeliverAt: time.Now().Add(time.Hour)})
	inTime, err := outbox.Cancel(e.ctx, e.begin(), "Müller")
	e.NoError(err)
	e.True(inTime)
}

func TestConnectionThatClaimsAnotherEncodingGarblesNothing(t *testing.T) {
	e := newEnv(t)
	latin := e.withClientEncoding("LATIN1")
	latin.write(outbox.Event{Stream: "café", Key: "Müller"})
	latin.startRelay()
	e.untilLogged(atWarn("error", "client_encoding=UTF8"))
	e.Zero(e.length("café"))

	// The command sets the encoding itself.
	latin.spawnRelay("a")
	e.untilLength("café", 1)
	e.Equal("Müller", e.entries("café")[0].Values["key"])
}
