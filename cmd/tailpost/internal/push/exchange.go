package push

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

func newTransport(options Options) *http.Transport {
	// A host that never answers is an outage, and must use no attempt. So dialling, the handshake and a ping each give
	// up well before the attempt's own timeout.
	stepTimeout := options.Timeout / 3
	dialer := &net.Dialer{
		Timeout:         stepTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3},
	}
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            dialer.DialContext,
		TLSHandshakeTimeout:    stepTimeout,
		MaxIdleConnsPerHost:    options.Concurrency,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: 1 << 20,
		ForceAttemptHTTP2:      true,
		// Without pings, an HTTP/2 connection that has gone silent would get every later request too.
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: min(stepTimeout, 2*time.Second),
			PingTimeout:     min(stepTimeout, 4*time.Second),
		},
	}
}

// newClient returns a client that follows no redirect, which could turn the POST into a GET and lose the event.
func newClient(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// A request is an HTTP request that can be sent more than once.
type request struct {
	method string
	url    string
	header http.Header
	body   []byte
}

// An exchange is what came of one request: a reply, or an error.
type exchange struct {
	reply reply
	err   error
	// connected means that the request got a connection, so the receiver may have seen it.
	connected bool
	// reused means that the connection had served an earlier request.
	reused bool
}

// The status decides the outcome, so the body gets little time. A failure's body goes into the error. A success's
// body is read only so that the connection can be reused.
const (
	maxBody         = 16 << 10
	successBodyTime = 50 * time.Millisecond
	failureBodyTime = 500 * time.Millisecond
)

// send makes the request once, and notes how far it got.
func (r request) send(ctx context.Context, client *http.Client) exchange {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var connected, reused atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		// net/http tries another connection if it knows that the server has not taken the request.
		// Only the last connection counts.
		GetConn: func(string) {
			connected.Store(false)
			reused.Store(false)
		},
		GotConn: func(info httptrace.GotConnInfo) {
			connected.Store(true)
			reused.Store(info.Reused)
		},
	})
	outgoing, err := http.NewRequestWithContext(ctx, r.method, r.url, bytes.NewReader(r.body))
	if err != nil {
		return exchange{err: withoutURL(err)}
	}
	outgoing.Header = r.header.Clone()
	response, err := client.Do(outgoing)
	if err != nil {
		return exchange{err: withoutURL(err), connected: connected.Load(), reused: reused.Load()}
	}
	defer response.Body.Close()

	answer := reply{status: response.StatusCode, header: response.Header}
	bodyTime := failureBodyTime
	if answer.succeeded() {
		bodyTime = successBodyTime
	}
	timer := time.AfterFunc(bodyTime, cancel)
	defer timer.Stop()
	answer.body, _ = io.ReadAll(io.LimitReader(response.Body, maxBody)) // After an error, a part of the body will do.
	return exchange{reply: answer, connected: true, reused: reused.Load()}
}

// withoutURL takes the URL out of net/http's error, because it may have a token in it.
func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

// mayRefuseHeaders reports whether this is one of the ways in which servers refuse headers that are too large.
func (x exchange) mayRefuseHeaders() bool {
	if x.err != nil {
		// An HTTP/2 server states its limit, and closes a connection that breaks it. net/http exports neither error.
		text := x.err.Error()
		return strings.Contains(text, "header list larger than peer's advertised limit") ||
			strings.Contains(text, "COMPRESSION_ERROR") || strings.Contains(text, "ENHANCE_YOUR_CALM")
	}
	const nginxHeaderTooLarge = 494
	switch x.reply.status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusRequestHeaderFieldsTooLarge,
		nginxHeaderTooLarge:
		return true
	default:
		return false
	}
}
