package push_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/push"
	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/handler"
)

func post(t *testing.T, url string, id string) handler.Result {
	t.Helper()
	endpoint, err := push.New(push.Options{URL: url, Timeout: time.Minute})
	require.NoError(t, err)
	return handler.Judge(endpoint.Post(t.Context(), consumerkit.Message{ID: id}))
}

func TestEachStatusHasItsOutcome(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(r.Header.Get("Ce-Id"))
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", r.URL.Query().Get("after"))
		w.WriteHeader(code)
		for r.Context().Err() == nil && code == http.StatusInternalServerError { // a reply without end
			_, _ = w.Write([]byte("out of ink "))
		}
	}))
	defer server.Close()
	for kind, codes := range map[handler.Status][]int{
		handler.Succeeded:         {200, 202, 204},
		handler.FailedPermanently: {413, 422},
		handler.Failed:            {400, 402, 406, 409, 431, 500, 506, 519, 531},
		handler.ServiceUnavailable: {
			301, 302, 307, 308, 399, 401, 403, 404, 405, 407, 408, 410, 415, 421, 425, 429,
			501, 502, 503, 504, 505, 520, 521, 530,
		},
	} {
		for _, code := range codes {
			require.Equal(t, kind, post(t, server.URL, strconv.Itoa(code)).Status, code)
		}
	}
	endless := post(t, server.URL, "500").Error
	require.Contains(t, endless, "500 Internal Server Error: out of ink")
	require.Less(t, len(endless), 600)

	date := strings.ReplaceAll(time.Now().AddDate(1, 0, 0).UTC().Format(http.TimeFormat), " ", "+")
	delays := map[string]time.Duration{
		"":               0,
		"soon":           0,
		"-1":             0,
		"7":              7 * time.Second,
		"99999999999999": time.Hour,
		date:             time.Hour,
	}
	for after, delay := range delays {
		require.Equal(t, delay, post(t, server.URL+"?after="+after, "429").Delay, after)
	}
}

func TestEndpointThatCannotBeReachedIsAnOutageAndKeepsItsSecrets(t *testing.T) {
	closed, untrusted := httptest.NewServer(nil), httptest.NewTLSServer(nil)
	closed.Close()
	defer untrusted.Close()
	for _, url := range []string{closed.URL, untrusted.URL} {
		outcome := post(t, strings.Replace(url, "//", "//user:hunter2@", 1)+"/hunter2?token=hunter2", "")
		require.Equal(t, handler.ServiceUnavailable, outcome.Status, outcome.Error)
		require.NotContains(t, outcome.Error, "hunter2")
	}
	badOptions := []push.Options{
		{URL: "hunter2"},
		{URL: "ftp://hunter2"},
		{URL: closed.URL, Secrets: []string{"whsec_hunter2"}},
	}
	for _, bad := range badOptions {
		_, err := push.New(bad)
		require.Error(t, err)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
