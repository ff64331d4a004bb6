package integration

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/outbox"
)

func (e *env) browser() context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(patience),
		// The page may need nothing from any other host.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(e.ctx), 3*patience)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	e.Cleanup(func() { closeTab(); quit(); cancel() })
	return ctx
}

func TestLocalDashboardShowsUsersTextAsText(t *testing.T) {
	e := newEnv(t)
	const markup = `<img src=x onerror="document.title='run'">`
	stream, held, group := "orders"+markup, "held"+markup, "billing"+markup
	e.do("set", held, "a string")
	discreet, open := e.spawnRelay("relay"+markup), e.spawnRelay("relay"+markup, "--show-payloads")
	e.consume(consumerkit.Config{Stream: stream, Group: group}, func(context.Context, pgx.Tx, consumerkit.Message) error {
		return consumerkit.Permanent(errors.New("failed" + markup))
	})
	e.write(outbox.Event{ID: "id&" + markup, Stream: stream, Payload: []byte("secret" + markup)})
	e.emit(held, 3)
	e.untilLetters(1)

	tab := e.browser()
	untilShown := func(selector string, texts ...string) {
		for _, text := range texts {
			e.until(selector+" shows "+text, func() bool {
				shown, err := chromedp.Run(tab, chromedp.Evaluate[string](`document.querySelector("`+selector+`").textContent`))
				e.NoError(err)
				return strings.Contains(shown, text)
			})
		}
	}
	for url, payload := range map[string]string{discreet.url: "hidden: start the relay with --show-payloads", open.url: "secret" + markup} {
		e.untilStatus(url, http.StatusOK)
		e.NoError(chromedp.Do(tab, chromedp.Navigate(url)))
		untilShown("#relay", "relay"+markup)
		untilShown("#streams", stream, group, "1 dead letter", "3 waiting")
		untilShown("#problems", "holds something other than a stream")
		untilShown("#charts", "Backlog in Postgres3")
		e.NoError(chromedp.Do(tab, chromedp.SendKeys("#event-id", "id&"+markup), chromedp.Click("#lookup button")))
		untilShown("#trace", "in the stream", "failed"+markup, payload)

		planted, err := chromedp.Run(tab, chromedp.Evaluate[int](`document.querySelectorAll("img[onerror]").length`))
		e.NoError(err)
		e.Zero(planted)
	}
}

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
