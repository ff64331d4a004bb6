package web

import (
	"context"
	"embed"
	"html/template"
	"net/http"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
)

//go:embed static templates
var files embed.FS

// A dashboard renders each page whole. The browser's script only fetches it again, and says when it is stale.
type dashboard struct {
	Site
	watcher   *status.Watcher
	templates *template.Template
	// turns keeps viewers from taking more than two of the relay's connections.
	turns chan struct{}
}

// pageTimeout bounds the loading of a page, with its wait for a turn.
const pageTimeout = 30 * time.Second

func newDashboard(s Site) *dashboard {
	templates := template.New("").Funcs(templateFuncs(s))
	return &dashboard{
		Site:      s,
		watcher:   &status.Watcher{Servers: s.Admin.Servers, Patience: 15 * time.Second},
		templates: template.Must(templates.ParseFS(files, "templates/*.html")),
		turns:     make(chan struct{}, 2),
	}
}

func (d *dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /static/", http.FileServerFS(files))
	mux.Handle("GET /{$}", page(d, "overview", d.overview))
	mux.Handle("GET /streams", page(d, "streams", d.streams))
	mux.Handle("GET /stream", page(d, "stream", d.stream))
	mux.Handle("GET /search", page(d, "search", d.search))
	mux.Handle("GET /event", page(d, "event", d.event))
	mux.Handle("GET /parked", page(d, "parked", d.parked))
	mux.Handle("GET /causes", page(d, "causes", d.causes))
	mux.Handle("GET /letters", page(d, "letters", d.letters))
	if d.Password != "" {
		mux.Handle("GET /act", page(d, "confirm", d.confirm))
		mux.Handle("POST /act", page(d, "", d.act)) // It has no template, because it redirects or fails.
	}
	mux.HandleFunc("GET /dashboard/pulse", d.servePulse)
	mux.HandleFunc("GET /dashboard/status", d.serveStatus)
	mux.HandleFunc("GET /dashboard/trace", d.serveTrace)
	return mux
}

// currentStatus returns a recent status, as this dashboard's viewers may see it.
func (d *dashboard) currentStatus(ctx context.Context) (status.Status, error) {
	current, err := d.watcher.Status(ctx)
	if err != nil {
		return status.Status{}, err
	}
	if d.hidesErrors() {
		return current.WithoutErrors(), nil
	}
	return current, nil
}

func (d *dashboard) serveStatus(w http.ResponseWriter, r *http.Request) {
	current, err := d.currentStatus(r.Context())
	if err != nil {
		writeUnavailable(w, err)
		return
	}
	writeJSON(w, current.Capped())
}

func (d *dashboard) serveTrace(w http.ResponseWriter, r *http.Request) {
	trace, err := loadInTurn(d, r, func(ctx context.Context, v visit) (status.Trace, error) {
		return v.admin.Trace(ctx, v.query.Get("id"))
	})
	if err != nil {
		writeUnavailable(w, err)
		return
	}
	writeJSON(w, trace)
}

// A pulse is a quick look at the servers. The browser asks for one each second, since a page may take longer.
type pulse struct {
	Relay string `json:"relay"`
	// Trouble, unless empty, is why the figures cannot be trusted to be current.
	Trouble string `json:"trouble"`
}

func (d *dashboard) servePulse(w http.ResponseWriter, r *http.Request) {
	writeJSON(w, d.takePulse(r.Context()))
}

func (d *dashboard) takePulse(ctx context.Context) pulse {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	// Both are asked at once, so that a slow server does not use up the other's time.
	pinged := make(chan error, 1)
	go func() { pinged <- d.Admin.Redis.Ping(ctx) }()
	relay, err := catalog.Worker(ctx, d.Admin.DB)
	if err != nil {
		return pulse{Trouble: "Postgres does not answer."}
	}
	redisErr := <-pinged

	switch {
	case redisErr != nil:
		return pulse{Relay: relay, Trouble: "Redis does not answer."}
	case relay == "":
		return pulse{Trouble: "No relay is working."}
	}
	return pulse{Relay: relay}
}
