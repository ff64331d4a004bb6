package web

import (
	"bytes"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// A view is what every template gets.
type view[T any] struct {
	// Name is that of the template, without ".html".
	Name  string
	Query url.Values
	// Here is the page's own address, to come back to. It leaves out the result of an earlier action.
	Here string
	// IsLive means that the script keeps the page current.
	IsLive bool
	// Result is nil unless the viewer has come from an action.
	Result *banner
	Data   T
	caveats
}

// stillPages are not fetched again. A search is costly, and a question must go on asking about what it first showed.
var stillPages = []string{"/act", "/search", "/events"}

func newView[T any](d *dashboard, name string, v visit, data T) view[T] {
	query := v.request.URL.Query()
	result := d.describeResult(query)
	for _, parameter := range resultParameters {
		query.Del(parameter)
	}
	path := v.request.URL.Path
	return view[T]{
		Name:    name,
		Query:   query,
		Here:    "." + path + "?" + query.Encode(),
		IsLive:  !slices.Contains(stillPages, path),
		Result:  result,
		Data:    data,
		caveats: *v.caveats,
	}
}

// AgeMilliseconds lets the script date the page by the viewer's own clock.
func (c caveats) AgeMilliseconds() int64 { return time.Since(c.ReadAt).Milliseconds() }

// Unreached describes the gaps.
func (c caveats) Unreached() []string { return status.Describe(c.Gaps) }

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
