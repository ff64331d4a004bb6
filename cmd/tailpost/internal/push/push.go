// Package push POSTs events to an HTTP endpoint, as CloudEvents that are signed as Standard Webhooks.
package push

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/consumer/handler"
)

// Options are the command's.
type Options struct {
	URL, ContentType string
	// Secrets each sign every request, so that one can be replaced with no gap.
	Secrets     []string
	Concurrency int
	Timeout     time.Duration
	Log         *slog.Logger
}

// An Endpoint is safe for concurrent use. None of its errors has its URL or a secret.
type Endpoint struct {
	url, contentType string
	keys             [][]byte
	log              *slog.Logger
	// pooled reuses its connections, and fresh makes a new one for each request.
	pooled, fresh *http.Client
}

// New checks the options.
func New(o Options) (*Endpoint, error) {
	u, err := url.Parse(o.URL)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("--url must be like https://example.com/events or http://localhost:3000")
	}
	keys, err := parseSecrets(o.Secrets)
	if err != nil {
		return nil, err
	}
	singleUse := newTransport(o)
	singleUse.DisableKeepAlives = true
	return &Endpoint{
		url:         o.URL,
		contentType: o.ContentType,
		keys:        keys,
		log:         cmp.Or(o.Log, slog.Default()),
		pooled:      newClient(newTransport(o)),
		fresh:       newClient(singleUse),
	}, nil
}

// Post delivers an event, and returns an error as a handler would.
func (e *Endpoint) Post(ctx context.Context, m execute.Delivery) error {
	result := e.post(ctx, m, 0)
	if result.mayRefuseHeaders() {
		fewer := headersThatFit(m.Headers)
		omitted := len(m.Headers) - len(fewer)
		if omitted > 0 {
			e.log.Warn("the receiver refused an event with large headers, so it is sent without the largest: "+
				"raise the receiver's limit on headers", "event_id", m.ID, "omitted", omitted)
			m.Headers = fewer
			result = e.post(ctx, m, omitted)
		}
	}

	switch {
	case result.err == nil:
		return result.reply.judge()
	case !result.connected:
		return handler.Unavailable(result.err)
	case e.hangsUpOnAnything(ctx):
		return handler.Unavailable(fmt.Errorf("the receiver takes connections, but answers no request: %w", result.err))
	default:
		return fmt.Errorf("no reply: %w", result.err)
	}
}

// post sends the event, and sends it once more if the connection may have been dead beforehand.
//
// The request has no Idempotency-Key, because net/http would then repeat it on every idle connection in turn.
func (e *Endpoint) post(ctx context.Context, m execute.Delivery, omittedHeaders int) exchange {
	header := e.describe(ctx, m, omittedHeaders)
	e.sign(header, m, time.Now())
	post := request{method: http.MethodPost, url: e.url, header: header, body: m.Payload}

	first := post.send(ctx, e.pooled)
	if first.err == nil || !first.reused || first.mayRefuseHeaders() {
		return first
	}
	// Whatever ended this connection may have ended the idle ones too.
	e.pooled.CloseIdleConnections()
	second := post.send(ctx, e.fresh)
	if !second.connected {
		return first // the event may be what brought the receiver down
	}
	return second
}

// hangsUpOnAnything tells a proxy that has nothing behind it from a receiver that drops one event's
// connection. Only the proxy also hangs up on a request that carries no event.
func (e *Endpoint) hangsUpOnAnything(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	probe := request{method: http.MethodOptions, url: e.url, header: http.Header{}}
	result := probe.send(ctx, e.fresh)
	return result.connected && result.err != nil && ctx.Err() == nil
}
