package redisrun

import (
	"context"
	"fmt"
	"sync"
)

// A downNode is a Cluster node that did not answer. Calls to it fail at once until a probe gets through.
type downNode struct {
	cause error
	// probing is set while a probe is under way, so that there is only one at a time.
	probing bool
}

// runOnCluster sends each node its calls in a pipeline of its own, so that a silent node fails only those.
func (c *client) runOnCluster(ctx context.Context, calls []Call) []Reply {
	indexesByNode, err := within(ctx, Timeout, func(ctx context.Context) (map[string][]int, error) {
		return c.groupByNode(ctx, calls)
	})
	if err != nil {
		return failedReplies(ctx, len(calls), err)
	}

	replies := make([]Reply, len(calls))
	var nodes sync.WaitGroup
	for address, indexes := range indexesByNode {
		nodes.Go(func() {
			nodeCalls := make([]Call, len(indexes))
			for n, index := range indexes {
				nodeCalls[n] = calls[index]
			}
			for n, reply := range c.runOnNode(ctx, address, nodeCalls) {
				replies[indexes[n]] = reply
			}
		})
	}
	nodes.Wait()
	return replies
}

// groupByNode returns the indexes of the calls that each master must run, by the master's address.
func (c *client) groupByNode(ctx context.Context, calls []Call) (map[string][]int, error) {
	indexesByNode := map[string][]int{}
	for i, call := range calls {
		node, err := c.cluster.MasterForKey(ctx, call.key(0))
		if err != nil {
			return nil, err
		}
		address := node.Options().Addr
		indexesByNode[address] = append(indexesByNode[address], i)
	}
	return indexesByNode, nil
}

// runOnNode sends calls to one node. If the node is known to be down, they fail at once, and the node
// is probed in the background.
func (c *client) runOnNode(ctx context.Context, address string, calls []Call) []Reply {
	c.mu.Lock()
	down := c.downNodes[address]
	if down != nil && !down.probing {
		down.probing = true
		go c.probe(ctx, address, down, calls[0].key(0))
	}
	c.mu.Unlock()
	if down != nil {
		return failedReplies(ctx, len(calls), down.cause)
	}

	replies := c.runPipeline(ctx, calls)
	// If the caller gave up, the failure says nothing about the node.
	if err := replies[0].Err(); Unreachable(err) && ctx.Err() == nil {
		c.mu.Lock()
		c.downNodes[address] = &downNode{cause: fmt.Errorf("node %s: %w", address, err)}
		c.mu.Unlock()
	}
	return replies
}

// probe asks about one of a down node's keys, and lets calls through again if it gets any answer.
// It has the slots reloaded first, because a replica may have taken the node's place.
func (c *client) probe(ctx context.Context, address string, down *downNode, key string) {
	c.cluster.ReloadState(ctx)
	err := c.runPipeline(ctx, []Call{Command("exists", key)})[0].Err()

	c.mu.Lock()
	defer c.mu.Unlock()
	down.probing = false
	if !Unreachable(err) {
		delete(c.downNodes, address)
	}
}
