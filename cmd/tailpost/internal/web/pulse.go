package web

import (
	"context"
	"net/http"
	"time"

	"github.com/tailpost/tailpost/internal/source/catalog"
)

// A pulse is a quick look at the servers. The browser asks for one each second, since a page may take longer.
type pulse struct {
	Relay string `json:"relay"`
	// Trouble, unless empty, is why no page can be current.
	Trouble string `json:"trouble"`
	// Lacking, unless empty, says what a page has to do without, although it is current.
	Lacking string `json:"lacking"`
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
		return pulse{Relay: relay, Lacking: "Redis does not answer. Events wait in Postgres, and some figures are unknown."}
	case relay == "":
		return pulse{Lacking: "No relay is working, so events wait in Postgres."}
	}
	return pulse{Relay: relay}
}
