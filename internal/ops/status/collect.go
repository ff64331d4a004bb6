package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/places"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// Status fails only if this database does. Without Redis it reports what Postgres knows, and a problem.
func (s Servers) Status(ctx context.Context) (Status, error) {
	collected, err := s.collectFacts(ctx)
	if err != nil {
		return Status{}, err
	}
	return summarize(collected), nil
}

// An inquiry asks the servers for the facts of one Status. What it asks depends on the answers that it has so far.
type inquiry struct {
	*facts
	servers Servers
	// samplesLeft is how many more counts it may draw from the outbox's rows. Beyond that, figures are unknown.
	samplesLeft int
}

// maxSamples bounds the cost of a Status when many streams or groups are far behind.
const maxSamples = 20

var errOutOfReach = errors.New("is out of reach")

func (s Servers) collectFacts(ctx context.Context) (*facts, error) {
	state, err := catalog.Load(ctx, s.DB)
	if err != nil {
		return nil, err
	}
	s.Redis = s.Redis.In(state.Namespace)
	answering, gaps := s.Answering(ctx)
	q := &inquiry{facts: newFacts(state), servers: answering, samplesLeft: maxSamples}
	for _, gap := range gaps {
		q.recordStoreFailure(fmt.Errorf("%s %w: %w", gap.Place(), errOutOfReach, gap.Err))
	}
	q.relay, err = catalog.Worker(ctx, s.DB)
	if err != nil {
		return nil, err
	}

	q.askRedis(ctx)
	if err := q.askLog(ctx); err != nil {
		return nil, fmt.Errorf("count the backlog: %w", err)
	}
	q.askStores(ctx)
	return q.facts, nil
}

func (q *inquiry) askRedis(ctx context.Context) {
	q.failures.redis = q.servers.Redis.Ping(ctx)
	if q.failures.redis != nil {
		return
	}
	q.nodes, q.failures.nodes = q.servers.Redis.Nodes(ctx)
	// If this fails, the surveys fail too, and that is reported.
	q.unwritten, _ = group.Unwritten(ctx, q.servers.Redis)
	q.surveyStreams(ctx)
	q.findBlockers(ctx)
	if q.failures.redis == nil {
		q.readControls(ctx)
		q.findAbsentSources(ctx)
		q.readRecoveries(ctx)
	}
}

func (q *inquiry) surveyStreams(ctx context.Context) {
	var keys []string
	var streamOf []string // by the index of the key
	for _, stream := range q.streamNames() {
		for _, key := range wire.ShardKeys(stream, q.shards(stream)) {
			keys = append(keys, key)
			streamOf = append(streamOf, stream)
		}
	}

	// Counting unread entries is work for Redis, so the more keys there are, the sooner it is left to an estimate.
	const countInAll, leastCount, keysAtOnce = 5000, 100, 200
	countUpTo := max(countInAll/max(len(keys), 1), leastCount)
	var surveys []window.Survey
	for some := range slices.Chunk(keys, keysAtOnce) {
		surveys = append(surveys, window.Surveys(ctx, q.servers.Redis, some, countUpTo)...)
	}

	for i, survey := range surveys {
		if Unanswered(survey) {
			q.failures.redis = fmt.Errorf("key %q: %w", keys[i], survey.Err)
		}
		stream := streamOf[i]
		q.surveys[stream] = append(q.surveys[stream], survey)
	}
}

// findBlockers names, for each stream that is full, the entry that a running group has had longest.
// It leaves out what it cannot read: the hold itself is reported all the same.
func (q *inquiry) findBlockers(ctx context.Context) {
	for stream, lanes := range q.lanes {
		surveys := q.surveys[stream]
		shard := slices.IndexFunc(lanes, func(lane wire.Lane) bool { return lane.Hold.Kind == wire.HoldFull })
		if shard < 0 || shard >= len(surveys) || len(surveys[shard].Groups) == 0 {
			continue
		}
		slowest := slices.MaxFunc(surveys[shard].Groups, func(a, b window.Group) int {
			return cmp.Compare(a.Wait, b.Wait)
		})
		if slowest.Pending == 0 || len(slowest.Consumers) == 0 {
			continue
		}
		blocker, err := q.readBlocker(ctx, lanes[shard].Key(), slowest)
		if err == nil {
			q.blockers[stream] = blocker
		}
	}
}

func (q *inquiry) readBlocker(ctx context.Context, key string, slowest window.Group) (Blocker, error) {
	eventID, err := window.EventAt(ctx, q.servers.Redis, key, slowest.Oldest)
	if err != nil {
		return Blocker{}, err
	}
	tries, err := group.TriesOf(ctx, q.servers.Redis, key, slowest.Name, slowest.Oldest)
	if err != nil {
		return Blocker{}, err
	}
	return Blocker{
		Group:    slowest.Name,
		RedisKey: q.catalog.Namespace.Key(key),
		EntryID:  slowest.Oldest.String(),
		EventID:  eventID,
		Attempts: tries.Failures,
		Error:    tries.Error,
	}, nil
}

// readControls reads the pauses and start times that another source of a stream may have put in Redis.
func (q *inquiry) readControls(ctx context.Context) {
	sharedKeys := map[string][]string{}
	for stream := range q.surveys {
		if len(otherSources(q.sources(stream), q.catalog.Source)) > 0 {
			sharedKeys[stream] = wire.ShardKeys(stream, q.shards(stream))
		}
	}
	var groups []places.Group
	for _, name := range q.groupNames() {
		if keys, isShared := sharedKeys[name.Stream]; isShared {
			groups = append(groups, places.Group{Name: name, Keys: keys})
		}
	}
	// If this fails, the relay's copy in Postgres has to serve.
	q.controls, _ = places.Controls(ctx, q.servers.Redis, groups)
}

// otherSources returns the ids without this database's own.
func otherSources(ids []string, own string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == own })
}
