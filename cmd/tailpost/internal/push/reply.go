package push

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/consumerkit"
)

// maxWait is the longest wait that a receiver can ask for with Retry-After.
const maxWait = time.Hour

// A reply is the receiver's HTTP response.
type reply struct {
	status int
	header http.Header
	// body has the first maxBody bytes, or as many as came in time.
	body []byte
}

func (r reply) succeeded() bool { return r.status/100 == 2 }

func (r reply) isRedirect() bool { return r.status/100 == 3 }

// handlerError tells the consumer what to do with the event: it is applied, dead, to be tried again, or in an outage.
func (r reply) handlerError() error {
	if r.succeeded() {
		return nil
	}
	status := strings.TrimSpace(fmt.Sprintf("%d %s", r.status, http.StatusText(r.status)))
	body := cmp.Or(string(bytes.TrimSpace(r.body)), "no body")
	err := fmt.Errorf("%s: %.500s", status, body)

	if r.status == http.StatusRequestEntityTooLarge || r.status == http.StatusUnprocessableEntity {
		return consumerkit.Permanent(err)
	}
	if r.isRedirect() {
		err = fmt.Errorf("%w (redirects are not followed: give the final --url)", err)
	}
	if wait := r.retryAfter(); wait > 0 {
		err = consumerkit.RetryAfter(min(wait, maxWait), err)
	}
	if r.isOutage() {
		return consumerkit.Unavailable(err)
	}
	return err
}

// isOutage reports whether the status is about the receiver or the way to it, so that any event would get it.
func (r reply) isOutage() bool {
	switch r.status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		return true // The credentials are wrong.
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusGone, http.StatusUnsupportedMediaType,
		http.StatusMisdirectedRequest, http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return true // The options are wrong, or the receiver is not deployed.
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true // The receiver is busy or down.
	}
	// Cloudflare answers with these when it cannot reach the server behind it.
	originIsDown := r.status >= 520 && r.status <= 530
	return originIsDown || r.isRedirect()
}

// retryAfter reads the Retry-After header, which has seconds or a date. It returns zero or less for no wait.
func (r reply) retryAfter() time.Duration {
	text := r.header.Get("Retry-After")
	// For a number that is too large, ParseUint returns the largest that fits.
	seconds, err := strconv.ParseUint(text, 10, 31)
	if err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	// The date is by the receiver's clock, which may differ from ours.
	now, err := http.ParseTime(r.header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return until.Sub(now)
}
