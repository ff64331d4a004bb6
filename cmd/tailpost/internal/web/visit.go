package web

import (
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
	// admin is set only within inTurn. It is in the database's namespace, and has only the databases that answer.
	admin   action.Admin
	query   url.Values
	request *http.Request
	// caveats is for the loader to fill in.
	caveats *caveats
}

// caveats say how far a page can be trusted. Every page shows its own.
type caveats struct {
	// ReadAt is when the oldest of its facts was read.
	ReadAt time.Time
	// WhyOld, unless empty, is why no newer facts could be read.
	WhyOld string
	// Gaps are the places that it leaves out.
	Gaps []status.Gap
}

func newVisit(r *http.Request) visit {
	return visit{query: r.URL.Query(), request: r, caveats: &caveats{ReadAt: time.Now()}}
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
		v := newVisit(r)
		data, err := loadForViewer(d, v, load)
		target, isRedirect := errors.AsType[redirect](err)
		_, isMistake := errors.AsType[mistake](err)
		switch {
		case isRedirect:
			// http.Redirect would make the address absolute, and so lose a proxy's prefix.
			w.Header().Set("Location", string(target))
			w.WriteHeader(http.StatusSeeOther)
		case isMistake:
			writePage(d, w, http.StatusNotFound, newView(d, "error", v, err.Error()))
		case err != nil:
			writePage(d, w, http.StatusServiceUnavailable, newView(d, "error", v, err.Error()))
		default:
			writePage(d, w, http.StatusOK, newView(d, name, v, data))
		}
	})
}

// pageTimeout bounds the loading of a page, with its wait for a turn.
const pageTimeout = 30 * time.Second

// loadForViewer hides the text of handlers' errors in the result if this dashboard's viewers may not see it, so that
// no page has to think of that.
func loadForViewer[T any](d *dashboard, v visit, load loader[T]) (T, error) {
	ctx, cancel := context.WithTimeout(v.request.Context(), pageTimeout)
	defer cancel()
	data, err := load(ctx, v)
	if d.hidesErrors() {
		data = status.HideErrors(data)
	}
	return data, err
}

// inTurn wraps a loader that asks the servers itself. It waits for a turn, and gives the visit its admin.
func inTurn[T any](d *dashboard, load loader[T]) loader[T] {
	return func(ctx context.Context, v visit) (T, error) {
		var nothing T
		waitingCtx, cancelWaiting := context.WithTimeout(ctx, pageTimeout)
		defer cancelWaiting()
		select {
		case d.turns <- struct{}{}:
			defer func() { <-d.turns }()
		case <-waitingCtx.Done():
			return nothing, errors.New("the relay is busy with other pages: try again")
		}

		// The first statement has little time, so that a Postgres that is down does not keep the turn for long.
		firstCtx, cancelFirst := context.WithTimeout(ctx, 3*time.Second)
		defer cancelFirst()
		admin, err := d.Admin.InNamespace(firstCtx)
		if err != nil {
			return nothing, fmt.Errorf("cannot read Postgres: %w", err)
		}
		v.admin.Servers, v.caveats.Gaps = admin.Answering(ctx)
		return load(ctx, v)
	}
}
