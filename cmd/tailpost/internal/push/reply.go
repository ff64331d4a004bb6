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

	"github.com/tailpost/tailpost/internal/consumer/handler"
)

// maxWait bounds what a receiver can ask for.
const maxWait = time.Hour

type reply struct {
	status int
	header http.Header
	// body is at most the start of it.
	body []byte
}

func (r reply) succeeded() bool { return r.status/100 == 2 }

// judge returns the error that a handler would.
func (r reply) judge() error {
	if r.succeeded() {
		return nil
	}
	status := strings.TrimSpace(fmt.Sprintf("%d %s", r.status, http.StatusText(r.status)))
	err := fmt.Errorf("%s: %.500s", status, cmp.Or(string(bytes.TrimSpace(r.body)), "no body"))
	if r.status == http.StatusRequestEntityTooLarge || r.status == http.StatusUnprocessableEntity {
		return handler.Permanent(err)
	}
	if r.status/100 == 3 {
		err = fmt.Errorf("%w (redirects are not followed: give the final --url)", err)
	}
	if wait := r.retryAfter(); wait > 0 {
		err = handler.RetryAfter(min(wait, maxWait), err)
	}
	if isOutage(r.status) {
		return handler.Unavailable(err)
	}
	return err
}

// isOutage reports whether the status is about the receiver or the way to it, so that any event would get it.
func isOutage(status int) bool {
	switch status {
	case 401, 403, 404, 405, 407, 408, 410, 415, 421, 425, 429, 501, 502, 503, 504, 505:
		return true
	}
	redirect := status/100 == 3
	originIsDown := status >= 520 && status <= 530 // as Cloudflare says it
	return redirect || originIsDown
}

// retryAfter is zero or less unless the reply asks for a wait.
func (r reply) retryAfter() time.Duration {
	text := r.header.Get("Retry-After")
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
