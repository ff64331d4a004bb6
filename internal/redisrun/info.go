package redisrun

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A Node is what a master says of itself.
type Node struct {
	Version     string `json:"version"`
	Policy      string `json:"eviction_policy"`
	UsedMemory  int64  `json:"used_memory"`
	MaxMemory   int64  `json:"max_memory"` // 0 means no limit
	EvictedKeys int64  `json:"evicted_keys"`
	AppendOnly  bool   `json:"append_only"`
	Clustered   bool   `json:"clustered"`
}

// Short reports whether the node is short of memory: it has used nine tenths of its limit.
func (n Node) Short() bool { return n.MaxMemory > 0 && n.UsedMemory > n.MaxMemory/10*9 }

func (c *client) nodes(ctx context.Context) ([]Node, error) {
	if c.cluster == nil {
		node, err := describe(ctx, c.redis)
		if err != nil {
			return nil, err
		}
		return []Node{node}, nil
	}

	var mu sync.Mutex // ForEachMaster calls the masters concurrently
	var nodes []Node
	err := c.cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
		node, err := describe(ctx, master)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, node)
		return nil
	})
	if len(nodes) == 0 {
		return nil, err
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(b.UsedMemory, a.UsedMemory) })
	return nodes, nil
}

// describe reads one server's INFO.
func describe(ctx context.Context, master redis.UniversalClient) (Node, error) {
	sections, err := within(ctx, Timeout, func(ctx context.Context) (map[string]map[string]string, error) {
		cmd := redis.NewInfoCmd(ctx, "info")
		_ = master.Process(ctx, cmd) // cmd carries the error
		return cmd.Result()
	})
	if err != nil {
		return Node{}, err
	}
	number := func(section, name string) int64 {
		n, _ := strconv.ParseInt(sections[section][name], 10, 64)
		return n
	}
	return Node{
		Version:     cmp.Or(sections["Server"]["valkey_version"], sections["Server"]["redis_version"]),
		Policy:      sections["Memory"]["maxmemory_policy"],
		UsedMemory:  number("Memory", "used_memory"),
		MaxMemory:   number("Memory", "maxmemory"),
		EvictedKeys: number("Stats", "evicted_keys"),
		AppendOnly:  number("Persistence", "aof_enabled") == 1,
		Clustered:   number("Cluster", "cluster_enabled") == 1,
	}, nil
}

func (c *client) ping(ctx context.Context) error {
	_, err := within(ctx, Timeout, func(ctx context.Context) (struct{}, error) {
		if c.cluster == nil {
			return struct{}{}, c.redis.Ping(ctx).Err()
		}
		return struct{}{}, c.pingAnyMaster(ctx)
	})
	return err
}

// pingAnyMaster succeeds as soon as one master answers, without waiting for silent ones.
// It fails once all have failed.
func (c *client) pingAnyMaster(ctx context.Context) error {
	result := make(chan error, 1)
	reportIfFirst := func(err error) {
		select {
		case result <- err:
		default:
		}
	}
	go func() {
		err := c.cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
			if err := master.Ping(ctx).Err(); err != nil {
				return err
			}
			reportIfFirst(nil)
			return nil
		})
		reportIfFirst(err)
	}()
	return <-result
}
