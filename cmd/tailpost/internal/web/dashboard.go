package web

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"time"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/source/catalog"
)

//go:embed static templates
var files embed.FS

// A dashboard renders each page whole. The browser's script only fetches it again, and says when it is stale.
type dashboard struct {
	Site
	watcher   watcher
	templates *template.Template
	// turns keeps viewers from taking more than two of the relay's connections.
	turns chan struct{}
}

// patience bounds a page or an action.
const patience = 30 * time.Second

func newDashboard(s Site) *dashboard {
	return &dashboard{
		Site:      s,
		watcher:   watcher{shared: &status.Watcher{Servers: s.Admin.Servers, Patience: 15 * time.Second}, hidesErrors: s.hidesErrors()},
		turns:     make(chan struct{}, 2),
		templates: template.Must(template.New("").Funcs(helpers(s)).ParseFS(files, "templates/*.html")),
	}
}

// A watcher gives the status as this dashboard's viewers may see it.
type watcher struct {
	shared      *status.Watcher
	hidesErrors bool
}

func (w watcher) Status(ctx context.Context) (status.Status, error) {
	status, err := w.shared.Status(ctx)
	if err == nil && w.hidesErrors {
		return status.WithoutErrors(), nil
	}
	return status, err
}

func (w watcher) Expire() { w.shared.Expire() }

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
		mux.Handle("POST /act", page(d, "", d.act))
	}
	mux.HandleFunc("GET /dashboard/pulse", func(w http.ResponseWriter, r *http.Request) { reply(w, d.pulse(r.Context()), nil) })
	mux.HandleFunc("GET /dashboard/status", func(w http.ResponseWriter, r *http.Request) {
		status, err := d.watcher.Status(r.Context())
		reply(w, status.Capped(), err)
	})
	mux.HandleFunc("GET /dashboard/trace", func(w http.ResponseWriter, r *http.Request) {
		trace, err := inTurn(d, r, func(ctx context.Context, v visit) (status.Trace, error) { return v.Trace(ctx, v.Get("id")) })
		reply(w, trace, err)
	})
	return mux
}

// A pulse is asked for each second, since a page may take longer.
type pulse struct {
	Relay string `json:"relay"`
	// Trouble, unless empty, is why the figures cannot be trusted to be current.
	Trouble string `json:"trouble"`
}

func (d *dashboard) pulse(ctx context.Context) (p pulse) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	redis := make(chan error, 1)
	go func() { redis <- d.Admin.Redis.Ping(ctx) }()
	var err error
	if p.Relay, err = catalog.Worker(ctx, d.Admin.DB); err != nil {
		p.Trouble = "Postgres does not answer."
	} else if <-redis != nil {
		p.Trouble = "Redis does not answer."
	} else if p.Relay == "" {
		p.Trouble = "No relay is working."
	}
	return p
}

// A visit is one request, with an Admin that is ready for it.
type visit struct {
	action.Admin
	url.Values
	request *http.Request
}

// inTurn loads what a route shows. It is where errors are hidden, so that no page has to think of that.
func inTurn[T any](d *dashboard, r *http.Request, work func(context.Context, visit) (T, error)) (result T, err error) {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	select {
	case d.turns <- struct{}{}:
		defer func() { <-d.turns }()
	case <-ctx.Done():
		return result, errors.New("the relay is busy with other pages: try again")
	}
	reaching, stop := context.WithTimeout(ctx, 3*time.Second)
	defer stop()
	a, err := d.Admin.InNamespace(reaching)
	if err != nil {
		return result, fmt.Errorf("cannot read Postgres: %w", err)
	}
	result, err = work(ctx, visit{Admin: a, Values: r.URL.Query(), request: r})
	if d.hidesErrors() {
		result = status.HideErrors(result)
	}
	return result, err
}

// A redirect, or a mistake, takes the place of a page.
type (
	redirect string
	mistake  string
)

func (r redirect) Error() string { return string(r) }
func (m mistake) Error() string  { return string(m) }

// A view is what every template gets.
type view[T any] struct {
	Name  string
	Query url.Values
	// Here is the page's own address, to come back to.
	Here string
	// Done says what an action has just done.
	Done string
	Data T
}

func page[T any](d *dashboard, name string, load func(context.Context, visit) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, err := inTurn(d, r, load)
		switch to, redirected := errors.AsType[redirect](err); {
		case redirected:
			http.Redirect(w, r, string(to), http.StatusSeeOther) //nolint:gosec // always one of these pages
		case errors.As(err, new(mistake)):
			render(d, w, r, http.StatusNotFound, "error", err.Error())
		case err != nil:
			render(d, w, r, http.StatusServiceUnavailable, "error", err.Error())
		default:
			render(d, w, r, http.StatusOK, name, data)
		}
	})
}

func render[T any](d *dashboard, w http.ResponseWriter, r *http.Request, status int, name string, data T) {
	query := r.URL.Query()
	v := view[T]{Name: name, Query: query, Done: outcome(query), Data: data}
	query.Del("done")
	query.Del("count")
	v.Here = "." + r.URL.Path + "?" + query.Encode()
	var html bytes.Buffer
	if err := d.templates.ExecuteTemplate(&html, name+".html", v); err != nil {
		verdict(w, err)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the viewer has gone
}
