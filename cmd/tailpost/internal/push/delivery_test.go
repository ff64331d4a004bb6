package push_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/push"
	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/handler"
)

const timeout = 20 * time.Second

func newEndpoint(t *testing.T, address string) *push.Endpoint {
	t.Helper()
	endpoint, err := push.New(push.Options{URL: address, Concurrency: 16, Timeout: timeout})
	require.NoError(t, err)
	return endpoint
}

// deliver fails the test if the delivery takes the whole timeout.
func deliver(t *testing.T, endpoint *push.Endpoint, event consumerkit.Message) handler.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	outcome := handler.Judge(endpoint.Post(ctx, event))
	require.NoError(t, ctx.Err(), "it waited for the timeout")
	return outcome
}

// listen serves each connection to a loopback port, and returns its address.
func listen(t *testing.T, serve func(net.Conn)) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestFrontThatAnswersNothingIsAnOutage(t *testing.T) {
	hangsUp := listen(t, func(net.Conn) {})
	readsFirst := listen(t, func(conn net.Conn) { _, _ = conn.Read(make([]byte, 4096)) })
	wantsCertificate := httptest.NewUnstartedServer(nil)
	wantsCertificate.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	wantsCertificate.StartTLS()
	defer wantsCertificate.Close()

	for _, address := range []string{"http://" + hangsUp, "https://" + hangsUp, "http://" + readsFirst, wantsCertificate.URL} {
		endpoint := newEndpoint(t, address)
		endpoint.Trust(wantsCertificate.Certificate())
		outcome := deliver(t, endpoint, consumerkit.Message{ID: "a", Payload: []byte("{}")})
		require.Equal(t, handler.ServiceUnavailable, outcome.Status, "%s: %s", address, outcome.Error)
	}
}

func TestEventThatDropsTheConnectionIsPostedAtMostTwice(t *testing.T) {
	const connections = 16
	var together sync.WaitGroup
	var drops atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("Ce-Id") {
		case "fine":
			together.Done()
			together.Wait()
		case "poison":
			drops.Add(1)
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	endpoint := newEndpoint(t, server.URL)

	for _, payload := range []string{"{}", ""} {
		together.Add(connections)
		var posts sync.WaitGroup
		for range connections {
			posts.Go(func() { deliver(t, endpoint, consumerkit.Message{ID: "fine"}) })
		}
		posts.Wait()

		drops.Store(0)
		outcome := deliver(t, endpoint, consumerkit.Message{ID: "poison", Payload: []byte(payload)})
		require.Equal(t, handler.Failed, outcome.Status, outcome.Error)
		require.LessOrEqual(t, drops.Load(), int64(2))
	}
}

// A muffler drops what is written to it while it is on, as a network does that has lost a connection.
type muffler struct {
	io.Writer
	on *atomic.Bool
}

func (m muffler) Write(data []byte) (int, error) {
	if m.on.Load() {
		return len(data), nil
	}
	return m.Writer.Write(data)
}

func TestSilentHTTP2ConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 {
			w.WriteHeader(http.StatusHTTPVersionNotSupported)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	silencers := make(chan *atomic.Bool, 10)
	front := listen(t, func(client net.Conn) {
		backend, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
		if err != nil {
			return
		}
		defer backend.Close()
		silent := new(atomic.Bool)
		silencers <- silent
		go func() { _, _ = io.Copy(muffler{Writer: client, on: silent}, backend) }()
		_, _ = io.Copy(muffler{Writer: backend, on: silent}, client)
	})
	endpoint := newEndpoint(t, "https://"+front)
	endpoint.Trust(server.Certificate())
	require.Equal(t, handler.Result{Status: handler.Succeeded}, deliver(t, endpoint, consumerkit.Message{ID: "a"}))

	first := <-silencers
	first.Store(true)
	require.Equal(t, handler.Result{Status: handler.Succeeded}, deliver(t, endpoint, consumerkit.Message{ID: "b"}))
	require.Equal(t, handler.Result{Status: handler.Succeeded}, deliver(t, endpoint, consumerkit.Message{ID: "c"}))
}

func TestLargeHeadersAreLeftOutOnlyForAReceiverThatRefusesThem(t *testing.T) {
	all := map[string]string{"tenant": "acme", "baggage": strings.Repeat("é", 17<<9)}
	for name, c := range map[string]struct {
		limit   int
		http2   bool
		want    map[string]string
		omitted string
	}{
		"generous":      {limit: 1 << 20, want: all},
		"strict":        {limit: 12 << 10, want: map[string]string{"tenant": "acme"}, omitted: "1"},
		"strict HTTP/2": {limit: 12 << 10, http2: true, want: map[string]string{"tenant": "acme"}, omitted: "1"},
	} {
		received := make(chan http.Header, 2)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			received <- r.Header
		}))
		server.Config.MaxHeaderBytes = c.limit
		server.EnableHTTP2 = c.http2
		server.StartTLS()
		t.Cleanup(server.Close)
		endpoint := newEndpoint(t, server.URL)
		endpoint.Trust(server.Certificate())
		deliver(t, endpoint, consumerkit.Message{ID: "small"}) // over HTTP/2, this makes the limit known
		<-received

		outcome := deliver(t, endpoint, consumerkit.Message{ID: "large", Headers: all})
		require.Equal(t, handler.Succeeded, outcome.Status, "%s: %s", name, outcome.Error)
		header := <-received
		document, err := url.PathUnescape(header.Get("Ce-Headers"))
		require.NoError(t, err)
		var got map[string]string
		require.NoError(t, json.Unmarshal([]byte(document), &got))
		require.Equal(t, c.want, got, name)
		require.Equal(t, c.omitted, header.Get("Ce-Omittedheaders"), name)
	}
}

func TestStatusIsEnoughWhenTheBodyNeverEnds(t *testing.T) {
	t.Parallel()
	for status, want := range map[int]handler.Status{200: handler.Succeeded, 503: handler.ServiceUnavailable} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(status)
			_, _ = w.Write([]byte("."))
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}))
		t.Cleanup(server.Close)
		require.Equal(t, want, deliver(t, newEndpoint(t, server.URL), consumerkit.Message{ID: "a"}).Status)
	}
}

func TestSecretHasAtLeast24Bytes(t *testing.T) {
	withSecret := func(size int) error {
		secret := "whsec_" + base64.StdEncoding.EncodeToString(make([]byte, size))
		_, err := push.New(push.Options{URL: "http://localhost", Secrets: []string{secret}})
		return err
	}
	require.NoError(t, withSecret(24))
	require.ErrorContains(t, withSecret(23), "TAILPOST_PUSH_SECRET")
}
