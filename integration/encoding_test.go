package integration

import (
	"net/url"
	"testing"
	"time"

	"github.com/tailpost/tailpost/outbox"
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

func TestDelayedEventIsCancelledFromAClientOfAnotherEncoding(t *testing.T) {
	e := bareEnv(t).withDatabaseEncodedAs("WIN1252")
	e.withClientEncoding("UTF8").write(outbox.Event{ID: "Müller", Stream: "orders", DeliverAt: time.Now().Add(time.Hour)})
	inTime, err := outbox.Cancel(e.ctx, e.begin(), "Müller")
	e.NoError(err)
	e.True(inTime)
}
