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

func newTransport(o Options) *http.Transport {
	// A host that never answers is an outage, so each step gives up well before the attempt does.
	step := o.Timeout / 3
	dialer := &net.Dialer{
		Timeout:         step,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 3},
	}
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            dialer.DialContext,
		TLSHandshakeTimeout:    step,
		MaxIdleConnsPerHost:    o.Concurrency,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: 1 << 20,
		ForceAttemptHTTP2:      true,
		// Without pings, an HTTP/2 connection that has gone silent would get every later request too.
		HTTP2: &http.HTTP2Config{SendPingTimeout: min(step, 2*time.Second), PingTimeout: min(step, 4*time.Second)},
	}
}

func newClient(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type request struct {
	method, url string
	header      http.Header
	body        []byte
}

// An exchange is what came of one request: a reply, or an error.
type exchange struct {
	reply reply
	err   error
	// connected means that the request may have been written, and reused that its connection was not new.
	connected, reused bool
}

// The status is the answer, so the body gets little time. That of a success is read only to keep the connection.
const (
	maxBody         = 16 << 10
	successBodyTime = 50 * time.Millisecond
	failureBodyTime = 500 * time.Millisecond
)

func (r request) send(ctx context.Context, client *http.Client) exchange {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var connected, reused atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		// net/http starts again by itself if it knows that the server has not taken the request.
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
	answer.body, _ = io.ReadAll(io.LimitReader(response.Body, maxBody)) // a part of it will do
	return exchange{reply: answer, connected: true, reused: reused.Load()}
}

// withoutURL leaves out the URL, which may have a token in it.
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
	switch x.reply.status {
	case 400, 413, 431, 494:
		return true
	default:
		return false
	}
}
