// Package redisrun runs pipelined calls with a deadline of its own, on a client whose settings it
// does not control, and keeps one dead Cluster node from stalling the calls to the others.
package redisrun

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/wire"
)

// A Runner runs calls in one namespace. It is safe for concurrent use.
type Runner struct {
	// Namespace is put before the keys of each call.
	Namespace wire.Namespace
	server    server
}

// server is what a Runner needs of Redis. Only *client implements it.
//
// It is an interface, like Reply, to keep builds quick. The compiler generates thousands of methods
// in every package that can reach go-redis's client types through a field or a method signature.
// So neither Runner nor Reply may mention a type of go-redis.
type server interface {
	run(ctx context.Context, calls []Call) []Reply
	awaitEntries(ctx context.Context, keys, afterIDs []string, block time.Duration) ([]string, error)
	nodes(ctx context.Context) ([]Node, error)
	ping(ctx context.Context) error
	topology() Topology
}

// New returns a runner that uses the client, without a namespace.
func New(redis redis.UniversalClient) *Runner {
	return &Runner{server: newClient(redis)}
}

// ClientOf returns the client that New was given. See server for why it is not a method.
func ClientOf(r *Runner) redis.UniversalClient {
	return r.server.(*client).redis //nolint:forcetypeassert // only *client implements server
}

// In returns a runner on the same client for the given namespace.
func (r *Runner) In(namespace wire.Namespace) *Runner {
	return &Runner{Namespace: namespace, server: r.server}
}

// Run returns a reply for each call, in the order of the calls. Each reply carries its own error.
func (r *Runner) Run(ctx context.Context, calls []Call) []Reply {
	if len(calls) == 0 {
		return nil
	}
	if r.Namespace != "" {
		calls = slices.Clone(calls)
		for i, call := range calls {
			calls[i] = call.in(r.Namespace)
		}
	}
	return r.server.run(ctx, calls)
}

// One runs a single call.
func (r *Runner) One(ctx context.Context, call Call) Reply {
	return r.Run(ctx, []Call{call})[0]
}

// All runs the calls for their effect, and returns the first error. A nil reply is not an error.
func (r *Runner) All(ctx context.Context, calls []Call) error {
	for _, reply := range r.Run(ctx, calls) {
		err := reply.Err()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
	}
	return nil
}

// AwaitEntries waits until some stream keys[i] has an entry after afterIDs[i], and returns the keys
// that have one. It returns none once block has passed. It holds a connection while it waits, unless the pool
// has none to spare: then it looks once, after a short pause. In a Cluster the keys must share a slot.
func (r *Runner) AwaitEntries(ctx context.Context, keys, afterIDs []string, block time.Duration) ([]string, error) {
	fullKeys := make([]string, len(keys), len(keys)+len(afterIDs))
	for i, key := range keys {
		fullKeys[i] = r.Namespace.Key(key)
	}
	woken, err := r.server.awaitEntries(ctx, fullKeys, afterIDs, block)
	prefix := r.Namespace.Key("")
	for i, fullKey := range woken {
		woken[i] = strings.TrimPrefix(fullKey, prefix)
	}
	return woken, err
}

// Nodes describes each master that answers, the one that uses most memory first.
// It fails only if none answers.
func (r *Runner) Nodes(ctx context.Context) ([]Node, error) { return r.server.nodes(ctx) }

// Ping succeeds if Redis, or any node of a Cluster, answers.
func (r *Runner) Ping(ctx context.Context) error { return r.server.ping(ctx) }

// A Topology says what kind of Redis the client was set up for.
type Topology struct {
	// Standalone means one server, whether or not it is found through Sentinel.
	Standalone bool
	// Cluster means a Redis Cluster. Both flags are false for a client of any other type.
	Cluster bool
	// DB is the database number of a standalone client.
	DB int
}

// Topology describes the client. It asks the server nothing.
func (r *Runner) Topology() Topology { return r.server.topology() }
