package integration

import (
	"net/http"
	"testing"

	"github.com/tailpost/tailpost/outbox"
)

// The tests that need a browser are in thirdparty.

func TestDashboardIsReadOnlyAndKeepsPayloadsToItself(t *testing.T) {
	e := newEnv(t)
	r := e.spawnRelay("a")
	e.write(outbox.Event{ID: "a", Stream: "orders", Payload: []byte("secret")})
	e.NotContains(e.untilServed(r.url+"/dashboard/trace?id=a", `"in_stream"`), "secret")

	for want, change := range map[int]func(*http.Request){
		http.StatusMethodNotAllowed: func(r *http.Request) { r.Method = http.MethodPost },
		http.StatusForbidden:        func(r *http.Request) { r.Host = "rebound.example" },
	} {
		request, err := http.NewRequestWithContext(e.ctx, http.MethodGet, r.url+"/dashboard/status", nil)
		e.NoError(err)
		change(request)
		response, err := http.DefaultClient.Do(request)
		e.NoError(err)
		e.NoError(response.Body.Close())
		e.Equal(want, response.StatusCode)
	}
}

func TestDashboardWithAPasswordGuardsEveryPageAndAction(t *testing.T) {
	e := newEnv(t)
	e.tailpost("group", "create", "orders", "billing")
	open, guarded := e.spawnRelay("open"), e.spawnRelay("guarded", "--dashboard-password", "s3cr3t é")
	status := func(method, url, password string, header ...string) int {
		request, err := http.NewRequestWithContext(e.ctx, method, url, nil)
		e.NoError(err)
		if request.SetBasicAuth("ada", password); len(header) > 0 {
			request.Header.Set(header[0], header[1])
		}
		response, err := http.DefaultTransport.RoundTrip(request)
		e.NoError(err)
		e.NoError(response.Body.Close())
		e.NotContains(response.Header.Get("Location"), "elsewhere")
		return response.StatusCode
	}
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		e.untilStatus(open.url+path, http.StatusOK)
		e.untilStatus(guarded.url+path, http.StatusOK)
	}
	for _, path := range []string{"/", "/streams", "/stream?name=orders", "/search?q=a", "/event?id=a", "/parked", "/causes", "/letters", "/dashboard/status", "/static/style.css"} {
		e.Equal([]int{401, 200}, []int{status("GET", guarded.url+path, "wrong"), status("GET", guarded.url+path, "s3cr3t é")}, path)
	}

	const pause = "/act?action=pause&stream=orders&group=billing&back=//elsewhere.example/?"
	e.Equal(http.StatusNotFound, status("POST", open.url+pause, ""))
	e.Equal(http.StatusUnauthorized, status("POST", guarded.url+pause, ""))
	e.Equal(http.StatusForbidden, status("POST", guarded.url+pause, "s3cr3t é", "Sec-Fetch-Site", "cross-site"))
	e.Equal(http.StatusForbidden, status("POST", guarded.url+pause, "s3cr3t é", "Origin", "http://elsewhere.example"))
	e.Equal(http.StatusOK, status("GET", guarded.url+pause, "s3cr3t é"))
	e.Zero(e.count(controlRows))
	e.Equal(http.StatusSeeOther, status("POST", guarded.url+pause, "s3cr3t é"))
	e.Equal(1, e.count(pausedGroups))
	e.untilLogged(atInfo("action", "pause", "user", "ada"))
	e.wantNeverLogged("s3cr3t")
}
