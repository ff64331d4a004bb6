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

	"github.com/tailpost/tailpost/consumerkit"
)

// minKeyBytes is the least that Standard Webhooks allows.
const minKeyBytes = 24

// parseSecrets decodes the secrets into signing keys. Its error never quotes one.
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

// sign sets the headers of Standard Webhooks, with one signature for each key.
func (e *Endpoint) sign(header http.Header, m consumerkit.Message, now time.Time) {
	// What is signed is "ID.TIMESTAMP.PAYLOAD", so a dot in the id would be ambiguous.
	id := strings.ReplaceAll(escape(m.ID), ".", "%2E")
	timestamp := strconv.FormatInt(now.Unix(), 10)
	header.Set("Webhook-Id", id)
	header.Set("Webhook-Timestamp", timestamp)

	var signatures []string
	for _, key := range e.keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(m.Payload)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	if len(signatures) > 0 {
		header.Set("Webhook-Signature", strings.Join(signatures, " "))
	}
}
