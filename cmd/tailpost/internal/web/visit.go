package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// A visit is one request for a page.
type visit struct {
	// admin is in the database's namespace.
	admin   action.Admin
	query   url.Values
	request *http.Request
}

// A loader returns the data that a route shows.
type loader[T any] func(context.Context, visit) (T, error)

// A redirect is an error with which a loader sends the viewer to another page of this site.
type redirect string

func (r redirect) Error() string { return string(r) }

// A mistake is an error of the viewer's, such as a name that nothing has. Any other error is taken for a server's.
type mistake string

func (m mistake) Error() string { return string(m) }

// page returns a handler that loads some data, and shows it with the named template.
func page[T any](d *dashboard, name string, load loader[T]) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, err := loadInTurn(d, r, load)
		target, isRedirect := errors.AsType[redirect](err)
		_, isMistake := errors.AsType[mistake](err)
		switch {
		case isRedirect:
			http.Redirect(w, r, string(target), http.StatusSeeOther) //nolint:gosec // always one of these pages
		case isMistake:
			writePage(d, w, http.StatusNotFound, newView("error", r.URL, err.Error()))
		case err != nil:
			writePage(d, w, http.StatusServiceUnavailable, newView("error", r.URL, err.Error()))
		default:
			writePage(d, w, http.StatusOK, newView(name, r.URL, data))
		}
	})
}

// loadInTurn waits for a turn, and calls load. It hides the text of handlers' errors in the result if this dashboard's
// viewers may not see it, so that no page has to think of that.
func loadInTurn[T any](d *dashboard, r *http.Request, load loader[T]) (T, error) {
	var nothing T
	ctx, cancel := context.WithTimeout(r.Context(), pageTimeout)
	defer cancel()
	select {
	case d.turns <- struct{}{}:
		defer func() { <-d.turns }()
	case <-ctx.Done():
		return nothing, errors.New("the relay is busy with other pages: try again")
	}

	// The first statement has little time, so that a Postgres that is down does not keep the turn for long.
	firstCtx, cancelFirst := context.WithTimeout(ctx, 3*time.Second)
	defer cancelFirst()
	admin, err := d.Admin.InNamespace(firstCtx)
	if err != nil {
		return nothing, fmt.Errorf("cannot read Postgres: %w", err)
	}

	data, err := load(ctx, visit{admin: admin, query: r.URL.Query(), request: r})
	if d.hidesErrors() {
		data = status.HideErrors(data)
	}
	return data, err
}

// A view is what every template gets.
type view[T any] struct {
	// Name is that of the template, without ".html".
	Name  string
	Query url.Values
	// Here is the page's own address, to come back to.
	Here string
	// Done says what an action has just done.
	Done string
	Data T
}

func newView[T any](name string, address *url.URL, data T) view[T] {
	query := address.Query()
	done := describeOutcome(query)
	// The outcome is shown once, and is no part of the address to come back to.
	query.Del("done")
	query.Del("count")
	return view[T]{Name: name, Query: query, Here: "." + address.Path + "?" + query.Encode(), Done: done, Data: data}
}

// writePage renders the whole page first, so that a template that fails does not leave half of one.
func writePage[T any](d *dashboard, w http.ResponseWriter, code int, v view[T]) {
	var html bytes.Buffer
	if err := d.templates.ExecuteTemplate(&html, v.Name+".html", v); err != nil {
		writeUnavailable(w, err)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	_, _ = html.WriteTo(w) // It fails only if the viewer has gone.
}
