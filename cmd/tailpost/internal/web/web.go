// Package web serves a process's health checks and metrics, and a relay's dashboard.
package web

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/fleet"
	"github.com/tailpost/tailpost/internal/ops/action"
)

// A Site is what one process serves.
type Site struct {
	// A relay of one database has an Admin, and a relay of many has a Fleet. A process with neither has no dashboard.
	Admin *action.Admin
	Fleet *fleet.Supervisor
	// Ready returns nil if the process is ready, for /readyz.
	Ready   func() error
	Metrics prometheus.Gatherer
	Log     *slog.Logger
	// Password, unless empty, guards every page, and lets the dashboard change things.
	// Without one, there is a dashboard only on loopback.
	Password string
	// ShowPayloads lets viewers read payloads, and the errors that may quote them.
	ShowPayloads bool

	// database is the name of the Admin's database, if that is one of a Fleet.
	database string
}

// hidesErrors reports whether viewers may not read the text of errors, which can quote a payload.
// Where there is a password, every viewer has signed in.
func (s Site) hidesErrors() bool { return s.Password == "" && !s.ShowPayloads }

const dashboardIsOff = "the dashboard is off, because the relay listens beyond loopback and has no password: " +
	"set TAILPOST_DASHBOARD_PASSWORD or --dashboard-password to turn it on"

// Serve serves until ctx ends.
func (s Site) Serve(ctx context.Context, listener net.Listener) error {
	mux := s.probesAndMetrics()
	url := "http://" + listener.Addr().String()
	switch {
	case s.Admin == nil && s.Fleet == nil:
		s.Log.Info("serving probes and metrics", "url", url)
	case s.Password == "" && !isLoopback(listener.Addr()):
		s.Log.Info("serving probes and metrics; "+dashboardIsOff, "url", url)
		mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, dashboardIsOff, http.StatusForbidden)
		})
	default:
		s.Log.Info("serving the dashboard", "url", url)
		mux.Handle("/", s.guard(s.dashboardRoutes()))
	}

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	stop := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stop()
	err := server.Serve(listener)
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (s Site) dashboardRoutes() http.Handler {
	if s.Fleet != nil {
		return fleetRoutes(s)
	}
	return newDashboard(s).routes()
}

func isLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// errNotReady stands in for the cause, because anyone may ask for /readyz.
var errNotReady = errors.New("not ready: the log says why")

// probesAndMetrics are open to anyone who can connect.
func (s Site) probesAndMetrics() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.Metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeOK(w) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if s.Ready() != nil {
			writeUnavailable(w, errNotReady)
			return
		}
		writeOK(w)
	})
	return mux
}

// guard asks for the password if there is one, and keeps other web sites from using a viewer's browser.
func (s Site) guard(next http.Handler) http.Handler {
	next = refusingOtherSites(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; form-action 'self'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		switch {
		case s.Password != "" && !s.signedIn(r):
			w.Header().Set("WWW-Authenticate", `Basic realm="Tailpost", charset="UTF-8"`)
			http.Error(w, "give the relay's --dashboard-password, with any user name", http.StatusUnauthorized)
		// A web page can point a name of its own at 127.0.0.1, and would then be allowed to read this.
		case s.Password == "" && !isLocalhostOrIP(r.Host):
			http.Error(w, "open this relay as localhost, or give it a --dashboard-password", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// refusingOtherSites refuses a form that another site has posted. Where a browser does not say whether one has, the
// form's origin must be the host that the browser asked for. Behind a proxy that is X-Forwarded-Host, which no site can
// make a browser send.
func refusingOtherSites(next http.Handler) http.Handler {
	protected := http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		firstHost, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Host"), ",")
		if firstHost != "" {
			r = r.Clone(r.Context())
			r.Host = firstHost
		}
		protected.ServeHTTP(w, r)
	})
}

// signedIn compares hashes, so that the time it takes says nothing of the password's length either.
func (s Site) signedIn(r *http.Request) bool {
	_, password, _ := r.BasicAuth()
	given := sha256.Sum256([]byte(password))
	wanted := sha256.Sum256([]byte(s.Password))
	return subtle.ConstantTimeCompare(given[:], wanted[:]) == 1
}

// isLocalhostOrIP reports whether a Host header has no name that a stranger's DNS server could answer for.
func isLocalhostOrIP(hostPort string) bool {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = hostPort
	}
	return host == "localhost" || net.ParseIP(strings.Trim(host, "[]")) != nil
}

func writeOK(w http.ResponseWriter) {
	_, _ = w.Write([]byte("ok\n")) // It fails only if the caller has gone.
}

func writeUnavailable(w http.ResponseWriter, err error) {
	http.Error(w, err.Error(), http.StatusServiceUnavailable)
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) //nolint:errchkjson // It fails only if the viewer has gone.
}
