package redisrun

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/internal/support/pause"
)

// largePipeline is more bytes, 1.5 MiB, than a slow link carries within a client's default timeouts.
const largePipeline = 1536 << 10

// A client sends calls through the user's go-redis client. Their keys already have their namespace.
type client struct {
	redis redis.UniversalClient
	// At most one of these is set. It is the same client as redis, with its concrete type.
	standalone *redis.Client
	cluster    *redis.ClusterClient

	mu sync.Mutex
	// downNodes has the Cluster nodes that did not answer when last called, by address.
	downNodes map[string]*downNode
}

func newClient(given redis.UniversalClient) *client {
	c := &client{redis: given, downNodes: map[string]*downNode{}}
	switch concrete := given.(type) {
	case *redis.Client:
		c.standalone = concrete
	case *redis.ClusterClient:
		c.cluster = concrete
	}
	return c
}

func (c *client) topology() Topology {
	if c.standalone != nil {
		return Topology{Standalone: true, DB: c.standalone.Options().DB}
	}
	return Topology{Cluster: c.cluster != nil}
}

func (c *client) run(ctx context.Context, calls []Call) []Reply {
	if c.cluster != nil {
		return c.runOnCluster(ctx, calls)
	}
	return c.runPipeline(ctx, calls)
}

// runPipeline sends calls that are all for one server, with a deadline that allows for their size.
func (c *client) runPipeline(ctx context.Context, calls []Call) []Reply {
	bytes := totalSize(calls)
	limit := Timeout + pause.Transfer(bytes)
	replies, err := within(ctx, limit, func(ctx context.Context) ([]Reply, error) {
		via := c.redis
		if bytes > largePipeline {
			via = c.withTimeout(ctx, calls[0].key(0), limit)
		}
		return c.send(ctx, via, calls)
	})
	if err != nil {
		return failedReplies(ctx, len(calls), c.namePool(err))
	}
	return replies
}

// withTimeout returns a client for the key's server whose reads and writes may take as long as the limit.
// In a Cluster, only the client of a single node can be given other timeouts. If there is no such
// client, it returns the usual one.
func (c *client) withTimeout(ctx context.Context, key string, limit time.Duration) redis.UniversalClient {
	if c.standalone != nil {
		return c.standalone.WithTimeout(limit)
	}
	if c.cluster == nil {
		return c.redis
	}
	node, err := c.cluster.MasterForKey(ctx, key)
	if err != nil {
		return c.redis // the call will meet the same error, and report it
	}
	return node.WithTimeout(limit)
}

// send sends the calls as one pipeline. It returns an error only if no reply carries one.
func (c *client) send(ctx context.Context, via redis.UniversalClient, calls []Call) ([]Reply, error) {
	replies := make([]Reply, len(calls))
	pipe := via.Pipeline()
	for i, call := range calls {
		replies[i] = enqueue(ctx, pipe, call)
	}
	_, err := pipe.Exec(ctx)
	if err == nil {
		return replies, nil
	}
	if !slices.ContainsFunc(replies, failed) {
		return nil, err // the pipeline never got a connection
	}
	c.resend(ctx, via, calls, replies)
	return replies, nil
}

// resend repeats the calls that did not run because the server lacked their script, or because their
// slot had moved to another node. It replaces their replies.
func (c *client) resend(ctx context.Context, via redis.UniversalClient, calls []Call, replies []Reply) {
	// A Cluster's client follows redirections by itself, but the client of a single node does not.
	viaSingleNode := via != c.redis
	sameServer := via.Pipeline()
	redirected := c.redis.Pipeline()
	sourceSent := map[*Script]bool{}
	for i, call := range calls {
		err := replies[i].Err()
		switch {
		case call.script != nil && redis.HasErrorPrefix(err, "NOSCRIPT"):
			// The first call loads the script for those that follow it in the pipeline.
			if !sourceSent[call.script] {
				sourceSent[call.script] = true
				call = call.withSource()
			}
			replies[i] = enqueue(ctx, sameServer, call)
		case viaSingleNode && (redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK")):
			replies[i] = enqueue(ctx, redirected, call)
		}
	}
	_, _ = sameServer.Exec(ctx) // each reply carries its own error
	_, _ = redirected.Exec(ctx)
}

// unrepeatable is a command that go-redis does not send again when its reply is lost.
type unrepeatable struct{ *redis.Cmd }

func (unrepeatable) NoRetry() bool { return true }

// enqueue adds the call to the pipeline. The reply is filled in when the pipeline runs.
func enqueue(ctx context.Context, pipe redis.Pipeliner, call Call) Reply {
	cmd := redis.NewCmd(ctx, call.args...)
	var queued redis.Cmder = cmd
	if call.once {
		queued = unrepeatable{Cmd: cmd}
	}
	_ = pipe.Process(ctx, queued) // queuing cannot fail
	return cmd
}

func failed(reply Reply) bool { return reply.Err() != nil }

// failedReplies returns count replies that all carry err.
func failedReplies(ctx context.Context, count int, err error) []Reply {
	failure := redis.NewCmd(ctx)
	failure.SetErr(err)
	return slices.Repeat([]Reply{failure}, count)
}
