package status

import (
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/source/catalog"
)

// checkPubSub warns whoever counts on a database number to keep two environments apart.
func (a Servers) checkPubSub(status Status) []Finding {
	db := a.Redis.Topology().DB
	publishes := slices.ContainsFunc(status.Streams, func(s *Stream) bool { return catalog.Mode(s.Settings.Mode).Publishes() })
	if db == 0 || !publishes || status.Namespace != "" {
		return nil
	}
	return []Finding{{
		Check: "pubsub",
		Level: Warning,
		Text: fmt.Sprintf("Pub/Sub ignores Redis's database numbers, so subscribers on every number hear what is published on %d",
			db),
		Cure: "To keep environments apart, give each a Redis of its own, or a namespace with `tailpost source namespace`",
	}}
}
