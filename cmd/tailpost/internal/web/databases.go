package web

import (
	"net/http"
	"slices"
	"sync"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/fleet"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// A fleetDashboard lists a fleet's databases, and has a whole dashboard for each under /databases/NAME/.
type fleetDashboard struct {
	// front renders the list. It has no Admin.
	front *dashboard

	mu sync.Mutex
	// opened has the dashboards of the databases that have been visited, by name.
	opened map[string]openedDashboard
}

type openedDashboard struct {
	servers status.Servers
	handler http.Handler
}

func fleetRoutes(s Site) http.Handler {
	f := &fleetDashboard{
		front:  &dashboard{Site: s, templates: parseTemplates(s)},
		opened: map[string]openedDashboard{},
	}
	mux := http.NewServeMux()
	mux.Handle("GET /static/", http.FileServerFS(files))
	mux.Handle("GET /{$}", http.HandlerFunc(f.serveList))
	mux.HandleFunc("GET /dashboard/status", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, f.report()) })
	mux.HandleFunc("GET /dashboard/pulse", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, pulse{}) })
	mux.HandleFunc("/databases/{name}/", f.serveDatabase)
	return mux
}

func (f *fleetDashboard) report() fleet.Report {
	return f.front.Fleet.Report(f.front.forViewers).WithFlags(f.front.Fleet.Path)
}

// serveList does not use page, which would take a database's Error for a handler's, and hide it.
func (f *fleetDashboard) serveList(w http.ResponseWriter, r *http.Request) {
	writePage(f.front, w, http.StatusOK, newView(f.front, "databases", newVisit(r), f.report()))
}

func (f *fleetDashboard) serveDatabase(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	servers, isListed := f.front.Fleet.Servers(name)
	if !isListed {
		http.Error(w, "this relay's file lists no such database", http.StatusNotFound)
		return
	}
	// StripPrefix needs the path in one spelling, and a name may have letters that the browser has escaped.
	r = r.Clone(r.Context())
	r.URL.RawPath = ""
	http.StripPrefix("/databases/"+name, f.dashboardOf(name, servers)).ServeHTTP(w, r)
}

// dashboardOf returns the database's dashboard. It makes a new one if the database has another URL or other siblings.
func (f *fleetDashboard) dashboardOf(name string, servers status.Servers) http.Handler {
	f.mu.Lock()
	defer f.mu.Unlock()
	opened := f.opened[name].servers
	if opened.DB != servers.DB || !slices.Equal(opened.Sources, servers.Sources) {
		site := f.front.Site
		site.Admin = &action.Admin{Servers: servers}
		site.database = name
		f.opened[name] = openedDashboard{servers: servers, handler: newDashboard(site).routes()}
	}
	return f.opened[name].handler
}

// backlogOfDatabase adds up the backlogs of a database's streams.
func backlogOfDatabase(d fleet.Database) figure {
	events, isKnown := d.Backlog()
	return figure{Value: events, Unknown: !isKnown}
}
