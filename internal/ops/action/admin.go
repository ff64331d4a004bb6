// Package action is what the operator's commands and the dashboard change. It works on the servers and never asks a
// relay, so it works when no relay does.
//
// The JSON names in this package are public: scripts read them.
package action

import (
	"context"

	"github.com/tailpost/tailpost/internal/ops/status"
)

// idsPerStep is how much of the outbox one statement covers.
const idsPerStep = 200_000

// An Admin changes what its Servers show.
type Admin struct {
	status.Servers
}

// InNamespace returns an Admin whose Redis is in the database's namespace, as all but Status and Doctor need.
func (a Admin) InNamespace(ctx context.Context) (Admin, error) {
	servers, err := a.Servers.InNamespace(ctx)
	return Admin{Servers: servers}, err
}

// Within returns an Admin that has only the stores which answered, each once.
func (a Admin) Within(reach status.Reach) Admin {
	return Admin{Servers: a.Servers.Within(reach)}
}
