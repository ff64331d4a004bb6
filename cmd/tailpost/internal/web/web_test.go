package web

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/ops/action"
)

// A publicListener is on loopback, but says that it is on every address, as the image's is.
type publicListener struct{ net.Listener }

func (publicListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 7678} }

// servePublicly serves a relay's site as if it were off loopback. It returns the site's host and port, and a function
// that stops it and returns its log. The site has no servers behind it, so a request that reached one would fail.
func servePublicly(t *testing.T, site Site) (address string, stop func() string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var log strings.Builder
	site.Admin = &action.Admin{}
	site.Metrics = prometheus.NewRegistry()
	site.Log = slog.New(slog.NewTextHandler(&log, nil))

	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- site.Serve(ctx, publicListener{Listener: listener}) }()
	stop = sync.OnceValue(func() string {
		cancel()
		require.NoError(t, <-served)
		return log.String()
	})
	t.Cleanup(func() { stop() })
	return listener.Addr().String(), stop
}

func get(t *testing.T, address string) (code int, body string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(content)
}

// dashboardPaths are read from the code, so that the tests cover a new page too.
func dashboardPaths(t *testing.T) []string {
	code, err := os.ReadFile("dashboard.go")
	require.NoError(t, err)
	var paths []string
	for _, route := range regexp.MustCompile(`"GET (/[\w/]*)`).FindAllStringSubmatch(string(code), -1) {
		paths = append(paths, route[1])
	}
	require.Contains(t, paths, "/letters")
	return paths
}

func TestOffLoopbackTheDashboardNeedsAPassword(t *testing.T) {
	ready := func() error { return nil }
	closed, stop := servePublicly(t, Site{Ready: ready, ShowPayloads: true})
	guarded, _ := servePublicly(t, Site{Ready: ready, Password: "s3cr3t"})

	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		code, _ := get(t, "http://"+closed+path)
		require.Equal(t, http.StatusOK, code, path)
	}
	for _, path := range dashboardPaths(t) {
		code, body := get(t, "http://"+closed+path)
		require.Equal(t, http.StatusForbidden, code, path)
		require.Contains(t, body, "TAILPOST_DASHBOARD_PASSWORD", path)

		code, _ = get(t, "http://"+guarded+path)
		require.Equal(t, http.StatusUnauthorized, code, path)
	}
	require.Contains(t, stop(), "TAILPOST_DASHBOARD_PASSWORD")

	code, _ := get(t, "http://ada:s3cr3t@"+guarded+"/static/style.css")
	require.Equal(t, http.StatusOK, code)
}

func TestReadinessProbeQuotesNoError(t *testing.T) {
	address, _ := servePublicly(t, Site{Ready: func() error { return errors.New("no such card: cardnumber") }})
	code, body := get(t, "http://"+address+"/readyz")
	require.Equal(t, http.StatusServiceUnavailable, code)
	require.NotContains(t, body, "cardnumber")
}
