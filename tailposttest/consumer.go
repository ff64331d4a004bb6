package tailposttest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/replica"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A consumer is one that the stack runs.
type consumer struct {
	replica *replica.Replica
	remote  replica.Remote
	// home is the database that it writes to. Its db is nil if the consumer has none.
	home source
}

// Run starts a consumer in the background, and stops it when the test ends. The consumer must use Stack.Redis. Its
// database must be Stack.DB or one from [Stack.NewDB]. If it has no Logger of its own, it logs to the test's log.
func (s *Stack) Run(c *consumerkit.Consumer) {
	s.tb.Helper()
	if c == nil {
		s.tb.Fatal("tailposttest: the consumer is nil: check the error that came with it")
	}
	r := (*replica.Handle)(c).Replica()
	doing := fmt.Sprintf("run the consumer of group %q", r.Group)

	ctx, cancel := context.WithTimeout(context.Background(), setUpTimeout)
	defer cancel()
	s.must(doing, s.checkIsOwnRedis(ctx, r))
	home, err := s.findHome(ctx, r)
	s.must(doing, err)
	remote, err := r.Attach(s.log)
	s.must(doing, err)

	s.consumers = append(s.consumers, consumer{replica: r, remote: remote, home: home})
	s.runUntilCleanup(fmt.Sprintf("the consumer of group %q", r.Group), c.Run)
}

func (s *Stack) checkIsOwnRedis(ctx context.Context, r *replica.Replica) error {
	own, err := serverID(ctx, s.ownRedis)
	if err != nil {
		return err
	}
	theirs, err := serverID(ctx, redisrun.ClientOf(r.Redis))
	if err != nil {
		return fmt.Errorf("%w: set Config.Redis to Stack.Redis", err)
	}
	if theirs != own {
		return errors.New("its Redis is not this stack's: set Config.Redis to Stack.Redis")
	}
	return nil
}

func serverID(ctx context.Context, client redis.UniversalClient) (string, error) {
	info := redis.NewInfoCmd(ctx, "info", "server")
	if err := client.Process(ctx, info); err != nil {
		return "", err
	}
	return info.Item("Server", "run_id"), nil
}

// findHome refuses a database that is not the stack's, because no relay would send the events that a handler writes
// there, and Settle would not know of them.
func (s *Stack) findHome(ctx context.Context, r *replica.Replica) (source, error) {
	if r.DB == nil {
		return source{}, nil
	}
	const advice = "set Config.DB to Stack.DB, or to a database from Stack.NewDB"
	identity, err := store.Operator{DB: r.DB}.Identity(ctx)
	if err != nil {
		return source{}, fmt.Errorf("%w: %s", err, advice)
	}
	for _, own := range s.sources {
		if own.identity == identity {
			return own, nil
		}
	}
	return source{}, errors.New("its database is not this stack's: " + advice)
}

// A subscription is one stream of a consumer.
type subscription struct {
	consumer
	name      group.Name
	namespace wire.Namespace
}

// subscriptions returns one for each stream and group, however many replicas it has.
func (s *Stack) subscriptions(ctx context.Context) ([]subscription, error) {
	var all []subscription
	for _, c := range s.consumers {
		namespace, err := c.readNamespace(ctx)
		if err != nil {
			return nil, err
		}
		for _, stream := range c.replica.Streams {
			name := group.Name{Stream: stream.Name, Group: c.replica.Group}
			isSame := func(other subscription) bool { return other.name == name && other.namespace == namespace }
			if !slices.ContainsFunc(all, isSame) {
				all = append(all, subscription{consumer: c, name: name, namespace: namespace})
			}
		}
	}
	return all, nil
}

func (c consumer) readNamespace(ctx context.Context) (wire.Namespace, error) {
	if !c.replica.UseDatabasesNamespace {
		return c.replica.Namespace, nil
	}
	return schema.Namespace(ctx, c.home.db)
}

// readersOf returns those of the subscriptions that get the source's events.
func readersOf(ctx context.Context, from source, all []subscription) ([]subscription, error) {
	namespace, err := schema.Namespace(ctx, from.db)
	if err != nil {
		return nil, err
	}
	isElsewhere := func(sub subscription) bool { return sub.namespace != namespace }
	return slices.DeleteFunc(slices.Clone(all), isElsewhere), nil
}

func (sub subscription) hasDatabase() bool { return sub.home.db != nil }

func (sub subscription) operator() store.Operator {
	return store.Operator{DB: sub.home.db, Namespace: sub.namespace}
}
