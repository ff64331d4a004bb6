package replica

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// mostVerdicts bounds a comparison. It needs three: one that shows the need for the lock, a history, and the repairs.
// A late acknowledgement can add two.
const mostVerdicts = 8

var (
	errUnsettled   = errors.New("the group's checkpoints keep changing: is a consumer of it using another database?")
	errAwaitShards = errors.New("the stream's shards are missing from Redis, and its relay has yet to restore them")
)

// A comparison reads what the database and Redis say of one stream's group, and carries out schedule.Compare's
// verdicts until the two agree.
type comparison struct {
	config   *Replica
	redis    *redisrun.Runner
	database *store.Postgres
	log      *slog.Logger
	name     group.Name
	// shardKeys are the stream's, and replicaID is the name in which the lock on repairs is taken.
	shardKeys []string
	replicaID string
	hasLock   bool

	// These are from the latest reading.
	recovery     group.Recovery
	acknowledged map[string]wire.Checkpoint // by the shard's key
	progress     store.Progress
}

func (l *loop) startComparison(asked schedule.Comparison) {
	name := l.groupName(asked.Stream)
	c := &comparison{
		config:    l.config,
		redis:     l.redis,
		database:  l.databases[asked.Stream],
		log:       l.logFor(asked.Stream),
		name:      name,
		shardKeys: wire.ShardKeys(name.Stream, asked.Shards),
		replicaID: l.member.ID,
	}

	l.start(func() result {
		ended := c.run(l.runCtx)
		ended.Stream = asked.Stream
		if c.hasLock {
			_ = group.UnlockRepairs(l.ioCtx, l.redis, name, c.replicaID) // if this fails, the lock expires
		}
		return result{input: ended}
	})
}

func (c *comparison) run(ctx context.Context) schedule.ComparisonEnded {
	for range mostVerdicts {
		layout := window.Layouts(ctx, c.redis, []string{c.name.Stream})[0]
		if layout.Err != nil || layout.Shards() != len(c.shardKeys) {
			return schedule.ComparisonEnded{Err: layout.Err}
		}
		accounts, err := c.readAccounts(ctx)
		if err != nil {
			return schedule.ComparisonEnded{Err: err}
		}
		ended, isOver := c.carryOut(ctx, schedule.Compare(accounts))
		if isOver {
			return ended
		}
	}
	return schedule.ComparisonEnded{Err: errUnsettled}
}

// readAccounts reads Redis first, as schedule.Accounts requires.
func (c *comparison) readAccounts(ctx context.Context) (schedule.Accounts, error) {
	c.recovery = group.ReadRecoveries(ctx, c.redis, []group.Name{c.name})[0]
	if c.recovery.Err != nil {
		return schedule.Accounts{}, c.recovery.Err
	}
	keys := slices.Concat(c.shardKeys, c.formerKeys())
	pending, err := group.CountPending(ctx, c.redis, c.name.Group, keys)
	if err != nil {
		return schedule.Accounts{}, err
	}
	c.acknowledged, err = group.ReadCheckpoints(ctx, c.redis, c.name.Group, keys)
	if err != nil {
		return schedule.Accounts{}, err
	}
	firstShard := window.Locate(ctx, c.redis, []window.Need{{Reader: c.reader(0)}})[0]
	if firstShard.Err != nil {
		return schedule.Accounts{}, firstShard.Err
	}
	c.progress, err = c.database.Progress(ctx)
	if err != nil {
		return schedule.Accounts{}, err
	}

	_, isSource := firstShard.Positions[c.progress.Identity]
	accounts := schedule.Accounts{
		Now:        time.Now(),
		Shards:     len(c.shardKeys),
		HasSource:  len(firstShard.Positions) > 0,
		Ticket:     c.database.Subscription.Ticket.Text,
		IsSource:   isSource,
		History:    c.progress.History,
		IsReplaced: c.progress.IsReplaced,
		HasRetries: c.progress.HasRetries,
		HasPending: pending > 0,
		Stop:       c.recovery.Stop,
		Lifted:     c.recovery.Lifted,
		ReturnedAt: c.recovery.ReturnedAt,
	}
	for number, shard := range c.progress.Shards {
		accounts.Saved = append(accounts.Saved, shard.Checkpoint)
		if shard.IsConfirmed {
			accounts.Confirmed = append(accounts.Confirmed, number)
		}
		accounts.HasPositions = accounts.HasPositions || len(shard.Positions) > 0
	}
	for _, key := range keys {
		if checkpoint, exists := c.acknowledged[key]; exists {
			accounts.Acknowledged = append(accounts.Acknowledged, checkpoint)
		}
	}
	return accounts, nil
}

// formerKeys returns those that were shards when the group last compared, and are no longer.
func (c *comparison) formerKeys() []string {
	if c.recovery.Shards == 0 {
		return nil
	}
	former := wire.ShardKeys(c.name.Stream, min(c.recovery.Shards, wire.MaxShards))
	return slices.DeleteFunc(former, func(key string) bool { return slices.Contains(c.shardKeys, key) })
}

func (c *comparison) reader(shard int) window.Reader {
	return window.Reader{Key: c.shardKeys[shard], Group: c.name.Group}
}

// carryOut acts on a verdict. Unless the comparison is over then, the accounts have to be read again.
func (c *comparison) carryOut(ctx context.Context, verdict schedule.Verdict) (_ schedule.ComparisonEnded, isOver bool) {
	needsRepair := slices.ContainsFunc(verdict.Repairs, func(r schedule.Repair) bool { return r != schedule.NoRepair })
	needsLock := needsRepair || verdict.Next != nil

	var err error
	switch {
	case verdict.Stop != nil:
		err = group.RecordStop(ctx, c.redis, c.name, c.shardKeys, *verdict.Stop)
		return schedule.ComparisonEnded{Stop: verdict.Stop.Detail, Err: err}, true
	case verdict.AwaitShards:
		return schedule.ComparisonEnded{Err: errAwaitShards}, true
	case needsLock && !c.hasLock:
		c.hasLock, err = group.LockRepairs(ctx, c.redis, c.name, c.replicaID, c.config.ShardLease)
		return schedule.ComparisonEnded{Err: err}, !c.hasLock
	case verdict.Next != nil:
		err = c.beginHistory(ctx, *verdict.Next)
		return schedule.ComparisonEnded{Err: err}, err != nil
	}

	agrees, err := c.repair(ctx, verdict.Repairs)
	if err != nil || !agrees {
		return schedule.ComparisonEnded{Err: err}, err != nil
	}
	return schedule.ComparisonEnded{History: c.progress.History.ID}, true
}

func (c *comparison) beginHistory(ctx context.Context, next schedule.NextHistory) error {
	next.History.ID = rand.Text()
	hasBegun, err := c.database.BeginHistory(ctx, c.progress, next.History, len(c.shardKeys))
	if err != nil || !hasBegun {
		return err
	}
	if next.WentBack {
		c.log.Warn("the database lacks effects that the group has acknowledged, so they are applied again",
			"history", next.History.ID)
		return group.RecordGoingBack(ctx, c.redis, c.name, time.Now(), next.IsReturn)
	}
	if c.progress.History.ID == "" {
		c.log.Info("starting to record the group's progress in this database")
	}
	return nil
}

// repair brings Redis in line with the database. It returns false if a shard has changed since it was read.
//
// No shard is relabeled before all have been set back, because the old checkpoints are what tells a successor to
// finish the work.
func (c *comparison) repair(ctx context.Context, repairs []schedule.Repair) (agrees bool, err error) {
	var relabelings []group.Relabeling
	for shard, repair := range repairs {
		if repair == schedule.NoRepair {
			continue
		}
		wentBack, err := c.repairShard(ctx, shard, repair)
		if err == nil && !wentBack {
			wentBack, err = c.skipLostEvents(ctx, shard)
		}
		if err != nil {
			return false, err
		}
		key := c.shardKeys[shard]
		relabelings = append(relabelings, group.Relabeling{
			ShardKey: key,
			Seen:     c.acknowledged[key],
			Saved:    c.progress.Shards[shard].Checkpoint,
			WentBack: wentBack,
		})
	}
	agrees, err = group.Relabel(ctx, c.redis, c.name.Group, relabelings)
	if err != nil || !agrees {
		return false, err
	}
	if err := group.DeleteCheckpoints(ctx, c.redis, c.name.Group, c.formerKeys()); err != nil {
		return false, err
	}
	return true, group.RecordAgreement(ctx, c.redis, c.name, c.recovery, len(c.shardKeys))
}

// repairShard reports whether the group now has entries to read again.
func (c *comparison) repairShard(ctx context.Context, shard int, repair schedule.Repair) (wentBack bool, err error) {
	reader := c.reader(shard)
	place := c.progress.Shards[shard].ShardPlace
	switch repair {
	case schedule.Verify, schedule.Recheck:
		expect := window.Expect
		if repair == schedule.Recheck {
			expect = window.ExpectWhatIsLeft
		}
		resent, err := expect(ctx, c.redis, reader, place.Positions)
		if resent {
			c.log.Warn("the stream goes on from a later place than the database has reached, so the relays send it again",
				"history", c.progress.History.ID, "key", reader.Key)
		}
		return resent, err
	case schedule.SetBack:
		isSetBack, err := window.SetBack(ctx, c.redis, reader, place.Entry)
		if isSetBack || err != nil {
			return isSetBack, err
		}
		return true, window.Resend(ctx, c.redis, reader, window.Place(place))
	case schedule.Resend:
		return true, window.Resend(ctx, c.redis, reader, window.Place(place))
	default:
		return false, nil
	}
}
