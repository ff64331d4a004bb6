package push

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/execute"
)

// minKeyBytes is the least that Standard Webhooks allows.
const minKeyBytes = 24

func parseSecrets(secrets []string) ([][]byte, error) {
	var keys [][]byte
	for _, secret := range secrets {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
		if err != nil || len(key) < minKeyBytes {
			return nil, fmt.Errorf("TAILPOST_PUSH_SECRET or --secret must be whsec_ and at least %d bytes in base64: "+
				"make one with `export TAILPOST_PUSH_SECRET=whsec_$(openssl rand -base64 32)`", minKeyBytes)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// sign sets the headers of Standard Webhooks.
func (e *Endpoint) sign(h http.Header, m execute.Delivery, now time.Time) {
	id := strings.ReplaceAll(escape(m.ID), ".", "%2E") // a dot separates the parts of what is signed
	stamp := strconv.FormatInt(now.Unix(), 10)
	h.Set("Webhook-Id", id)
	h.Set("Webhook-Timestamp", stamp)
	var signatures []string
	for _, key := range e.keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + stamp + "."))
		mac.Write(m.Payload)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	if len(signatures) > 0 {
		h.Set("Webhook-Signature", strings.Join(signatures, " "))
	}
}
