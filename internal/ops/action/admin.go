// Package action is what the operator's commands and the dashboard change. It works on the servers and never asks a
// relay, so it works when no relay does.
//
// The JSON names in this package are public: scripts read them.
package action

import (
	"context"
	"fmt"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// idsPerStep is how much of the outbox one statement covers.
const idsPerStep = 200_000

// An Admin makes an operator's changes to one database's outbox, and to the other places of its streams.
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

// inDatabase says in which of several databases an error happened.
func inDatabase(database status.Database, err error) error {
	return fmt.Errorf("database %q: %w", database.Name(), err)
}

// runningConsumers returns the names of the groups' consumers that have reported in the last ten seconds. One that
// stops cleanly takes its report back. Clients other than the kit send none, and store nothing of Tailpost's.
func (a Admin) runningConsumers(ctx context.Context, groups []group.Name) ([]string, error) {
	var names []string
	for _, reports := range group.ReadReports(ctx, a.Redis, groups) {
		if reports.Err != nil {
			return nil, fmt.Errorf("ask Redis for running consumers: %w", reports.Err)
		}
		for _, member := range reports.Members {
			names = append(names, member.Name)
		}
	}
	return names, nil
}
