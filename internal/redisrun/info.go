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

// Short reports whether the node has used nine tenths of its memory.
func (n Node) Short() bool { return n.MaxMemory > 0 && n.UsedMemory > n.MaxMemory/10*9 }

// Nodes describes each master that answers, largest first. It fails only if none does.
func (r *Runner) Nodes(ctx context.Context) ([]Node, error) {
	var mu sync.Mutex
	var nodes []Node
	describe := func(ctx context.Context, client redis.UniversalClient) error {
		info, err := Await(ctx, func(ctx context.Context) (map[string]map[string]string, error) {
			cmd := redis.NewInfoCmd(ctx, "info")
			_ = client.Process(ctx, cmd) // cmd carries the error
			return cmd.Result()
		})
		if err != nil {
			return err
		}
		number := func(section, name string) int64 {
			n, _ := strconv.ParseInt(info[section][name], 10, 64)
			return n
		}
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, Node{
			Version:     cmp.Or(info["Server"]["valkey_version"], info["Server"]["redis_version"]),
			Policy:      info["Memory"]["maxmemory_policy"],
			UsedMemory:  number("Memory", "used_memory"),
			MaxMemory:   number("Memory", "maxmemory"),
			EvictedKeys: number("Stats", "evicted_keys"),
			AppendOnly:  number("Persistence", "aof_enabled") == 1,
			Clustered:   number("Cluster", "cluster_enabled") == 1,
		})
		return nil
	}

	var err error
	if r.cluster == nil {
		err = describe(ctx, r.Client)
	} else {
		err = r.cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return describe(ctx, node) })
	}
	if len(nodes) == 0 {
		return nil, err
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(b.UsedMemory, a.UsedMemory) })
	return nodes, nil
}

// Ping succeeds if Redis, or any node of a Cluster, answers.
func (r *Runner) Ping(ctx context.Context) error {
	_, err := Await(ctx, func(ctx context.Context) (struct{}, error) {
		if r.cluster == nil {
			return struct{}{}, r.Client.Ping(ctx).Err()
		}
		first := make(chan error, 1)
		report := func(err error) {
			select {
			case first <- err:
			default:
			}
		}
		go func() {
			report(r.cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
				err := node.Ping(ctx).Err()
				if err == nil {
					report(nil)
				}
				return err
			}))
		}()
		return struct{}{}, <-first
	})
	return err
}
