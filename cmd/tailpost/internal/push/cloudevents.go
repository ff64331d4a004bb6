package push

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/tailpost/tailpost/internal/consumer/execute"
	"github.com/tailpost/tailpost/internal/support/lineage"
)

// describe returns the headers of a CloudEvent in binary mode.
func (e *Endpoint) describe(ctx context.Context, m execute.Delivery, omittedHeaders int) http.Header {
	h := http.Header{}
	set := func(attribute, value string) {
		if value != "" {
			h.Set("Ce-"+attribute, escape(value))
		}
	}
	set("Specversion", "1.0")
	set("Id", m.ID)
	set("Source", "/"+url.PathEscape(m.Stream))
	set("Type", cmp.Or(m.Type, "event"))
	set("Subject", m.Key)
	set("Time", m.CreatedAt.Format(time.RFC3339Nano))
	set("Attempt", strconv.Itoa(m.Attempt))
	set("Correlationid", m.Headers[lineage.Correlation])
	set("Causationid", m.Headers[lineage.Causation])
	if len(m.Headers) > 0 {
		set("Headers", asJSON(m.Headers))
	}
	if omittedHeaders > 0 {
		set("Omittedheaders", strconv.Itoa(omittedHeaders))
	}
	h.Set("Content-Type", e.contentType)
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(h))
	return h
}

func asJSON(headers map[string]string) string {
	document, _ := json.Marshal(headers) //nolint:errchkjson // strings always encode
	return string(document)
}

// safeHeaderBytes leaves room for the other headers within the 8 KiB that the strictest common servers take.
const safeHeaderBytes = 4 << 10

// headersThatFit returns an event's smallest headers, as many as any server would take.
func headersThatFit(headers map[string]string) map[string]string {
	sizes := map[string]int{}
	for name, value := range headers {
		sizes[name] = len(escape(asJSON(map[string]string{name: value})))
	}
	smallestFirst := slices.SortedFunc(maps.Keys(headers), func(a, b string) int {
		return cmp.Or(cmp.Compare(sizes[a], sizes[b]), cmp.Compare(a, b))
	})
	fitting := map[string]string{}
	total := 0
	for _, name := range smallestFirst {
		total += sizes[name]
		if total > safeHeaderBytes {
			break
		}
		fitting[name] = headers[name]
	}
	return fitting
}

// escape is CloudEvents' percent-encoding, which keeps more as it is than any of net/url's.
func escape(s string) string {
	var b strings.Builder
	for _, c := range []byte(s) {
		if c <= ' ' || c > '~' || c == '"' || c == '%' {
			fmt.Fprintf(&b, "%%%02X", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}
