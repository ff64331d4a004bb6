package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tailpost/tailpost/outbox"
)

const pushSecret = "whsec_c2l4dGVlbiBieXRlcyBvciBtb3JlIGhlcmU="

func TestPushKeepsOrderThroughAnOutageAndHoldsAKey(t *testing.T) {
	e := newEnv(t)
	e.startRelay()
	var mu sync.Mutex
	got := map[string][]string{}
	var down, mended atomic.Bool
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		switch key, id := r.Header.Get("Ce-Subject"), r.Header.Get("Ce-Id"); {
		case down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.Header.Get("Ce-Type") == "bad" && !mended.Load() || key == "account" && string(body) != id+"\x00\xff":
			http.Error(w, "no such customer", http.StatusUnprocessableEntity)
		default:
			got[key] = append(got[key], id)
		}
	}))
	defer receiver.Close()

	down.Store(true)
	address := e.freeAddress()
	pusher := e.start(e.command(shared.binary, "push", "orders", "billing", "--url", receiver.URL+"?token=hunter2", "--secret", pushSecret,
		"--max-attempts", "1", "--rate-limit", "500", "--listen", address))
	e.untilStatus("http://"+address+"/readyz", http.StatusOK)
	e.account("account", "a", "b")
	e.emit("orders", 100)
	e.untilOutageHasLasted(0)
	e.untilLogged(atWarn("error", "503"))
	down.Store(false)
	e.Equal("422 Unprocessable Entity: no such customer", e.untilLetters(1)[0].Error)
	e.untilParked(1)
	mended.Store(true)
	e.tailpost("dlq", "retry", "a")
	e.untilServed("http://"+address+"/metrics", `tailpost_consumer_events_total{group="billing",outcome="applied",stream="orders"} 102`)
	pusher.End(syscall.SIGTERM)
	e.Zero(pusher.State().ExitCode())

	want := map[string][]string{}
	for _, event := range e.sent.events("orders") {
		want[event.Key] = append(want[event.Key], event.ID)
	}
	e.Equal(want, got)
	e.wantNeverLogged("hunter2")
	e.wantNeverLogged(strings.TrimPrefix(pushSecret, "whsec_"))
}

func TestNodeReceiverAppliesEachPushedEventOnce(t *testing.T) {
	e := newEnv(t)
	dir, address := t.TempDir(), e.freeAddress()
	e.NoError(os.CopyFS(dir, os.DirFS("../examples/receiver")))
	e.succeed(e.command("npm", "install", "--prefix", dir, "--prefer-offline", "--no-audit", "--no-fund", "--ignore-scripts"))
	node := e.command("node", dir+"/receiver.mjs")
	node.Env = append(node.Env, "DATABASE_URL="+e.dbURL, "WEBHOOK_SECRET="+pushSecret, "PORT="+strings.TrimPrefix(address, "127.0.0.1:"))
	e.start(node)
	e.untilStatus("http://"+address, http.StatusUnauthorized)

	// Its first reply is lost, so that event is delivered twice.
	var replies atomic.Int64
	lossy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	lossy.ModifyResponse = func(r *http.Response) error {
		if r.StatusCode == http.StatusNoContent && replies.Add(1) == 1 {
			r.StatusCode = http.StatusBadGateway
		}
		return nil
	}
	front := httptest.NewServer(lossy)
	defer front.Close()
	e.startRelay()
	e.write(outbox.Event{ID: "é.1", Stream: "orders", Key: "ada l", Payload: []byte("\x00\xff")}, outbox.Event{Stream: "orders", Key: "ada l", Payload: []byte("2")})

	forger := e.start(e.command(shared.binary, "push", "orders", "billing", "--url", front.URL, "--listen", "off", "--secret", strings.Replace(pushSecret, "c2l4", "AAAA", 1)))
	e.untilLogged(atWarn("error", "401 Unauthorized: bad signature"))
	forger.End(syscall.SIGTERM)
	e.start(e.command(shared.binary, "push", "orders", "billing", "--url", front.URL, "--listen", "off", "--secret", pushSecret))
	e.untilRows("receipts", 2)
	e.Equal([]string{`ada l \x00ff`, `ada l \x32`}, column[string](e, `SELECT customer || ' ' || body::text FROM receipts ORDER BY n`))
	e.until("it has had three deliveries", func() bool { return replies.Load() == 3 })
}

// The commands are read from the manual.
func TestRecipeForPlainClientsStrandsNothing(t *testing.T) {
	e := newEnv(t)
	var recipe []string
	for _, command := range regexp.MustCompile(`(?m)^redis-cli (.*)`).FindAllStringSubmatch(e.readFile("../docs/other-languages.md"), -1) {
		recipe = append(recipe, strings.ReplaceAll(command[1], "'", ""))
	}
	e.Len(recipe, 4)
	inherit, read, acknowledge, claim := recipe[0], recipe[1], recipe[2], recipe[3]
	run := func(command string) (entryIDs []string) {
		var args []any
		for word := range strings.FieldsSeq(command) {
			args = append(args, word)
		}
		return regexp.MustCompile(`\d{13}-\d+`).FindAllString(fmt.Sprint(reply(e, e.redis.Do(e.ctx, args...))), -1)
	}
	finish := func(command string) (handled int) {
		for _, id := range run(command) {
			run(strings.Replace(acknowledge, "ENTRY_ID", id, 1))
			handled++
		}
		return handled
	}
	e.tailpost("group", "create", "orders", "mail")
	e.startRelay()
	e.emit("orders", 25)
	e.untilLength("orders", 25)

	run(read) // and crash
	for _, id := range run(strings.Replace(read, "worker-1", "worker-2", 1)) {
		e.do("xclaim", "orders", "mail", "worker-2", 0, id, "idle", 61_000) // and never come back
	}
	e.Equal([]int{10, 0, 5, 10}, []int{finish(inherit), finish(inherit), finish(read), finish(claim)})
	e.untilAcknowledged("mail", "orders")
}
