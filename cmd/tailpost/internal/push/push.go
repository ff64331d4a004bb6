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

	"github.com/tailpost/tailpost/consumerkit"
)

// Options describe an endpoint. They come from the flags of `tailpost push`.
type Options struct {
	URL         string
	ContentType string
	// Secrets each sign every request, so that one can be replaced with no gap.
	Secrets []string
	// Concurrency is the most requests that are under way at once.
	Concurrency int
	// Timeout is how long the caller gives each Post.
	Timeout time.Duration
	Log     *slog.Logger
}

// An Endpoint is a URL that receives events. It is safe for concurrent use. No error quotes its URL or a secret.
type Endpoint struct {
	url         string
	contentType string
	keys        [][]byte
	log         *slog.Logger
	// pooled reuses its connections.
	pooled *http.Client
	// fresh makes a new connection for each request.
	fresh *http.Client
}

// New checks the options. It makes no request.
func New(options Options) (*Endpoint, error) {
	if !isHTTPURL(options.URL) {
		return nil, errors.New("--url must be like https://example.com/events or http://localhost:3000")
	}
	keys, err := parseSecrets(options.Secrets)
	if err != nil {
		return nil, err
	}
	singleUse := newTransport(options)
	singleUse.DisableKeepAlives = true
	return &Endpoint{
		url:         options.URL,
		contentType: options.ContentType,
		keys:        keys,
		log:         cmp.Or(options.Log, slog.Default()),
		pooled:      newClient(newTransport(options)),
		fresh:       newClient(singleUse),
	}, nil
}

func isHTTPURL(text string) bool {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" {
		return false
	}
	return parsed.Scheme == "http" || parsed.Scheme == "https"
}

// Post delivers an event. Its error is one for a handler to return: it tells the event's own failure, which uses an
// attempt, from an outage, which does not.
func (e *Endpoint) Post(ctx context.Context, m consumerkit.Message) error {
	result := e.send(ctx, m, 0)
	if result.mayRefuseHeaders() {
		fewer := headersThatFit(m.Headers)
		omitted := len(m.Headers) - len(fewer)
		if omitted > 0 {
			e.log.Warn("the receiver refused an event with large headers, so it is sent without the largest: "+
				"raise the receiver's limit on headers", "event_id", m.ID, "omitted", omitted)
			m.Headers = fewer
			result = e.send(ctx, m, omitted)
		}
	}

	switch {
	case result.err == nil:
		return result.reply.handlerError()
	case !result.connected:
		return consumerkit.Unavailable(result.err)
	case e.hangsUpOnAnything(ctx):
		return consumerkit.Unavailable(fmt.Errorf("the receiver takes connections, but answers no request: %w", result.err))
	default:
		return fmt.Errorf("no reply: %w", result.err)
	}
}

// send posts the event. If that fails on a reused connection, which may have died while it was idle, send posts the
// event once more on a new one.
//
// The request has no Idempotency-Key, because net/http would then repeat it on every idle connection in turn.
func (e *Endpoint) send(ctx context.Context, m consumerkit.Message, omittedHeaders int) exchange {
	header := e.cloudEventHeader(ctx, m, omittedHeaders)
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
		// The event may be what brought the receiver down, so this is not taken for an outage.
		return first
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
