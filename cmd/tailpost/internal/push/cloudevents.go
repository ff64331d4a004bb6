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

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/lineage"
)

// cloudEventHeader returns the HTTP headers that describe the event, as CloudEvents' binary mode has them.
// omittedHeaders is how many of the event's own headers were left out, because the receiver refused their size.
func (e *Endpoint) cloudEventHeader(ctx context.Context, m consumerkit.Message, omittedHeaders int) http.Header {
	header := http.Header{}
	set := func(attribute, value string) {
		if value != "" {
			header.Set("Ce-"+attribute, escape(value))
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
	header.Set("Content-Type", e.contentType)
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
	return header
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

// escape applies CloudEvents' percent-encoding. The functions of net/url would escape more than it asks for.
func escape(text string) string {
	var escaped strings.Builder
	for _, c := range []byte(text) {
		isVisibleASCII := c > ' ' && c <= '~'
		if isVisibleASCII && c != '"' && c != '%' {
			escaped.WriteByte(c)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", c)
		}
	}
	return escaped.String()
}
