// Package redisrun runs pipelined calls with a deadline of its own, on a client whose settings it
// does not control, and keeps one dead Cluster node from stalling the calls to the others.
package redisrun

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Timeout is how long a server may be silent. A call that has been given up on may still run
// later, so every call must be fenced or harmless.
const Timeout = 4 * time.Second

var errSilent = fmt.Errorf("no answer from Redis within %s", Timeout)

// A Runner is safe for concurrent use.
type Runner struct {
	Client  redis.UniversalClient
	cluster *redis.ClusterClient // nil for any other client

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
	return &Runner{Client: client, cluster: cluster, down: map[string]*outage{}}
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
		node, err := r.cluster.MasterForKey(ctx, call.key)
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
			go r.probe(ctx, address, o, calls[0].key)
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
	replies, err := Await(ctx, func(ctx context.Context) ([]*redis.Cmd, error) {
		replies := make([]*redis.Cmd, len(calls))
		pipe := r.Client.Pipeline()
		for i, call := range calls {
			replies[i] = call.queue(ctx, pipe)
		}
		if _, err := pipe.Exec(ctx); err == nil {
			return replies, nil
		} else if !anyFailed(replies) {
			return nil, err // it never got a connection
		}
		sent := map[*Script]bool{}
		for i, call := range calls {
			if call.script != nil && redis.HasErrorPrefix(replies[i].Err(), "NOSCRIPT") {
				if !sent[call.script] {
					sent[call.script], call = true, call.whole()
				}
				replies[i] = call.queue(ctx, pipe)
			}
		}
		_, _ = pipe.Exec(ctx) // each reply carries its own error
		return replies, nil
	})
	if err != nil {
		return failAll(ctx, len(calls), err)
	}
	return replies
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
	ctx, cancel := context.WithTimeoutCause(ctx, Timeout, errSilent)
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
