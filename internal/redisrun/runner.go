// Package redisrun runs pipelined calls with a deadline of its own, on a client whose settings it
// does not control, and keeps one dead Cluster node from stalling the calls to the others.
package redisrun

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// Timeout is how long a server may be silent. A large call gets more, and silence is then noticed by
// the small ones beside it. A call that has been given up on may still run later, so every call must
// be fenced or harmless.
const Timeout = 4 * time.Second

// largeCall is what a slow link cannot carry within a client's default timeouts.
const largeCall = 3 << 19

var errSilent = errors.New("no answer from Redis in time")

// A Runner is safe for concurrent use.
type Runner struct {
	Client redis.UniversalClient
	// Namespace is put before the keys of each call.
	Namespace wire.Namespace
	cluster   *redis.ClusterClient // nil for any other client
	*outages
}

type outages struct {
	mu   sync.Mutex
	down map[string]*outage // by node address
}

type outage struct {
	cause   error
	probing bool
}

// New wraps a client.
func New(client redis.UniversalClient) *Runner {
	cluster, _ := client.(*redis.ClusterClient)
	return &Runner{Client: client, cluster: cluster, outages: &outages{down: map[string]*outage{}}}
}

// In returns a runner on the same client for the given namespace.
func (r *Runner) In(namespace wire.Namespace) *Runner {
	other := *r
	other.Namespace = namespace
	return &other
}

// One runs a single call.
func (r *Runner) One(ctx context.Context, call Call) *redis.Cmd { return r.Run(ctx, []Call{call})[0] }

// All runs the calls for their effect, and returns the first error.
func (r *Runner) All(ctx context.Context, calls []Call) error {
	for _, reply := range r.Run(ctx, calls) {
		if err := reply.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
	}
	return nil
}

// Run returns a reply, or an error, for each call.
func (r *Runner) Run(ctx context.Context, calls []Call) []*redis.Cmd {
	if len(calls) == 0 {
		return nil
	}
	if r.Namespace != "" {
		calls = slices.Clone(calls)
		for i, call := range calls {
			calls[i] = call.in(r.Namespace)
		}
	}
	if r.cluster == nil {
		return r.pipeline(ctx, calls)
	}

	replies := make([]*redis.Cmd, len(calls))
	addresses, err := Await(ctx, func(ctx context.Context) ([]string, error) { return r.locate(ctx, calls) })
	if err != nil {
		return failAll(ctx, len(calls), err)
	}
	byNode := map[string][]int{}
	for i, address := range addresses {
		byNode[address] = append(byNode[address], i)
	}
	var nodes sync.WaitGroup
	for address, indexes := range byNode {
		nodes.Go(func() {
			share := make([]Call, len(indexes))
			for n, i := range indexes {
				share[n] = calls[i]
			}
			for n, reply := range r.onNode(ctx, address, share) {
				replies[indexes[n]] = reply
			}
		})
	}
	nodes.Wait()
	return replies
}

func (r *Runner) locate(ctx context.Context, calls []Call) ([]string, error) {
	addresses := make([]string, len(calls))
	for i, call := range calls {
		node, err := r.cluster.MasterForKey(ctx, call.key(0))
		if err != nil {
			return nil, err
		}
		addresses[i] = node.Options().Addr
	}
	return addresses, nil
}

// onNode fails at once for a node that was last unreachable, and looks for it in the background.
func (r *Runner) onNode(ctx context.Context, address string, calls []Call) []*redis.Cmd {
	r.mu.Lock()
	if o := r.down[address]; o != nil {
		defer r.mu.Unlock()
		if !o.probing {
			o.probing = true
			go r.probe(ctx, address, o, calls[0].key(0))
		}
		return failAll(ctx, len(calls), o.cause)
	}
	r.mu.Unlock()

	replies := r.pipeline(ctx, calls)
	if err := replies[0].Err(); Unreachable(err) && ctx.Err() == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.down[address] = &outage{cause: fmt.Errorf("node %s: %w", address, err)}
	}
	return replies
}

func (r *Runner) probe(ctx context.Context, address string, o *outage, key string) {
	r.cluster.ReloadState(ctx)
	err := r.pipeline(ctx, []Call{Command("exists", key)})[0].Err()
	r.mu.Lock()
	defer r.mu.Unlock()
	if o.probing = false; !Unreachable(err) {
		delete(r.down, address)
	}
}

func (r *Runner) pipeline(ctx context.Context, calls []Call) []*redis.Cmd {
	bytes := size(calls)
	limit := Timeout + pause.Transfer(bytes)
	replies, err := within(ctx, limit, func(ctx context.Context) ([]*redis.Cmd, error) {
		client := r.Client
		if bytes > largeCall {
			client = r.patient(ctx, calls[0], limit)
		}
		return r.send(ctx, client, calls)
	})
	if err != nil {
		return failAll(ctx, len(calls), err)
	}
	return replies
}

// patient returns a client with longer timeouts. In a Cluster, only that of a node can be given them.
func (r *Runner) patient(ctx context.Context, call Call, limit time.Duration) redis.UniversalClient {
	node, _ := r.Client.(*redis.Client)
	if r.cluster != nil {
		node, _ = r.cluster.MasterForKey(ctx, call.key(0)) // failing that, the call fails too
	}
	if node == nil {
		return r.Client
	}
	return node.WithTimeout(limit)
}

// send repeats the calls whose script the server lacked, or whose slot had moved from the node.
func (r *Runner) send(ctx context.Context, client redis.UniversalClient, calls []Call) ([]*redis.Cmd, error) {
	replies := make([]*redis.Cmd, len(calls))
	pipe := client.Pipeline()
	for i, call := range calls {
		replies[i] = call.queue(ctx, pipe)
	}
	if _, err := pipe.Exec(ctx); err == nil {
		return replies, nil
	} else if !anyFailed(replies) {
		return nil, err // it never got a connection
	}
	sent, redirected := map[*Script]bool{}, r.Client.Pipeline()
	for i, call := range calls {
		switch err := replies[i].Err(); {
		case call.script != nil && redis.HasErrorPrefix(err, "NOSCRIPT"):
			if !sent[call.script] {
				sent[call.script], call = true, call.whole()
			}
			replies[i] = call.queue(ctx, pipe)
		case client != r.Client && (redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK")):
			replies[i] = call.queue(ctx, redirected)
		}
	}
	_, _ = pipe.Exec(ctx) // each reply carries its own error
	_, _ = redirected.Exec(ctx)
	return replies, nil
}

func anyFailed(replies []*redis.Cmd) bool {
	for _, reply := range replies {
		if reply.Err() != nil {
			return true
		}
	}
	return false
}

func failAll(ctx context.Context, n int, err error) []*redis.Cmd {
	failed := redis.NewCmd(ctx)
	failed.SetErr(err)
	replies := make([]*redis.Cmd, n)
	for i := range replies {
		replies[i] = failed
	}
	return replies
}

// Await gives up on use when ctx ends or the Timeout passes. By default go-redis interrupts a
// read for neither.
func Await[T any](ctx context.Context, use func(context.Context) (T, error)) (T, error) {
	return within(ctx, Timeout, use)
}

func within[T any](ctx context.Context, limit time.Duration, use func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errSilent)
	defer cancel()
	var value, zero T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = use(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}

// Unreachable reports whether err is a failure to get an answer, rather than an answer.
func Unreachable(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return err != nil && !answered
}
