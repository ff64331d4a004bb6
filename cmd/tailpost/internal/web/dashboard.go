package web

import (
	"context"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
)

//go:embed static templates
var files embed.FS

// A dashboard renders each page whole. The browser's script only fetches it again, and says when it is stale.
type dashboard struct {
	Site
	watcher   *status.Watcher
	templates *template.Template
	// turns keeps viewers from taking more than two of the relay's connections.
	turns       chan struct{}
	submissions submissions
}

func newDashboard(s Site) *dashboard {
	return &dashboard{
		Site:      s,
		watcher:   &status.Watcher{Servers: s.Admin.Servers, Patience: 15 * time.Second},
		templates: parseTemplates(s),
		turns:     make(chan struct{}, 2),
	}
}

func parseTemplates(s Site) *template.Template {
	templates := template.New("").Funcs(templateFuncs(s))
	return template.Must(templates.ParseFS(files, "templates/*.html"))
}

func (d *dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /static/", http.FileServerFS(files))
	mux.Handle("GET /{$}", page(d, "overview", d.overview))
	mux.Handle("GET /streams", page(d, "streams", d.streams))
	mux.Handle("GET /stream", page(d, "stream", d.stream))
	mux.Handle("GET /search", page(d, "search", inTurn(d, d.search)))
	mux.Handle("GET /events", page(d, "events", inTurn(d, d.streamEvents)))
	mux.Handle("GET /event", page(d, "event", inTurn(d, d.event)))
	mux.Handle("GET /timers", page(d, "timers", inTurn(d, d.timers)))
	mux.Handle("GET /parked", page(d, "parked", storedLoader(d, listParked, groupOfWaiter)))
	mux.Handle("GET /causes", page(d, "causes", storedLoader(d, listCauses, groupOfCause)))
	mux.Handle("GET /letters", page(d, "letters", storedLoader(d, listLetters, groupOfLetter)))
	if d.Password != "" {
		mux.Handle("GET /act", page(d, "confirm", inTurn(d, d.confirm)))
		mux.Handle("POST /act", page(d, "", d.act)) // It has no template, because it redirects or fails.
	}
	mux.HandleFunc("GET /dashboard/pulse", d.servePulse)
	mux.HandleFunc("GET /dashboard/status", d.serveStatus)
	mux.HandleFunc("GET /dashboard/trace", d.serveTrace)
	return mux
}

// statusFor returns the latest status, as this dashboard's viewers may see it, and dates the visit by it. If Postgres
// is slow or down, that is the last one that could be read.
func (d *dashboard) statusFor(ctx context.Context, v visit) (status.Status, error) {
	const patience = 3 * time.Second
	reading, err := d.watcher.Latest(ctx, patience)
	if reading.At.IsZero() {
		return status.Status{}, fmt.Errorf("cannot read Postgres: %w", err)
	}
	if err != nil {
		v.caveats.WhyOld = fmt.Sprintf("Postgres cannot be read: %v.", err)
	}
	if reading.At.Before(v.caveats.ReadAt) {
		v.caveats.ReadAt = reading.At
	}
	return d.forViewers(reading.Status), nil
}

func (d *dashboard) forViewers(s status.Status) status.Status {
	if d.hidesErrors() {
		return s.WithoutErrors()
	}
	return s
}

func (d *dashboard) serveStatus(w http.ResponseWriter, r *http.Request) {
	current, err := d.watcher.Status(r.Context())
	if err != nil {
		writeUnavailable(w, err)
		return
	}
	writeJSON(w, d.forViewers(current).Capped())
}

func (d *dashboard) serveTrace(w http.ResponseWriter, r *http.Request) {
	load := func(ctx context.Context, v visit) (status.Trace, error) {
		return v.admin.TraceInAnySource(ctx, v.query.Get("id"))
	}
	trace, err := loadForViewer(d, newVisit(r), inTurn(d, load))
	if err != nil {
		writeUnavailable(w, err)
		return
	}
	writeJSON(w, trace)
}
