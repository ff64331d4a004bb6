package integration

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
)

// dashboardPaths are read from the code, so that the test covers a new page too.
func (e *env) dashboardPaths() []string {
	var paths []string
	routes := regexp.MustCompile(`"GET (/[\w/]*)`)
	for _, route := range routes.FindAllStringSubmatch(e.readFile("../cmd/tailpost/internal/web/dashboard.go"), -1) {
		paths = append(paths, route[1])
	}
	e.Contains(paths, "/letters")
	return paths
}

func TestErrorsThatQuoteAPayloadNeedSignInOrShowPayloads(t *testing.T) {
	const private = "cardnumber"
	e := newEnv(t).tuned(quickly)
	e.tailpost("group", "create", "orders", "billing")
	open := e.spawnRelay("open").url
	showing := e.spawnRelay("showing", "--show-payloads").url
	signedIn := strings.Replace(e.spawnRelay("guarded", "--dashboard-password", "s3cr3t").url, "//", "//ada:s3cr3t@", 1)

	e.consume(consumerkit.Config{}, func(_ context.Context, _ pgx.Tx, m consumerkit.Message) error {
		err := fmt.Errorf("422 Unprocessable Entity: %s", m.Payload)
		switch m.ID {
		case "dead":
			return consumerkit.Permanent(err)
		case "parked":
			return consumerkit.RetryAfter(time.Hour, err)
		default:
			return consumerkit.Unavailable(err)
		}
	})
	write := func(ids ...string) {
		for _, id := range ids {
			e.write(outbox.Event{ID: id, Stream: "orders", Key: "key-" + id, Payload: []byte(private)})
		}
	}
	write("dead", "parked")
	e.untilLetters(1)
	e.untilParked(1)
	write("a", "b", "c")

	// Each of these shows an error once the relay has seen the outage.
	withErrors := []string{
		"/", "/stream?name=orders", "/parked", "/causes", "/letters", "/event?id=dead", "/event?id=parked",
		"/dashboard/status", "/dashboard/trace?id=dead",
	}
	for _, relay := range []string{open, showing, signedIn} {
		e.untilServed(relay+"/dashboard/status", `"check":"outages"`, `"check":"parked"`)
	}
	for _, path := range withErrors {
		e.untilServed(showing+path, private)
		e.untilServed(signedIn+path, private)
		_, body := e.get(open + path)
		e.NotContains(body, private, path)
		e.Contains(body, status.HiddenError, path)
	}

	_, causes := e.get(open + "/causes")
	cause := regexp.MustCompile(`cause=\w+`).FindString(causes)
	e.NotEmpty(cause)
	for _, path := range append(e.dashboardPaths(), "/healthz", "/readyz", "/metrics") {
		for _, query := range []string{"name=orders&id=dead&q=key-dead", "id=parked&q=key-parked", "id=a&q=key-a", cause} {
			_, body := e.get(open + path + "?" + query)
			e.NotContains(body, private, "%s?%s", path, query)
		}
	}
}
