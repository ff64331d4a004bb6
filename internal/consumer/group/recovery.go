package group

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Stop is why a group whose database has gone back waits for an operator.
type Stop = wire.Stop

// A Recovery is what a group keeps in Redis about the times that its database has gone back. It is in Redis because
// the database is what goes back, and because an operator may not reach it.
type Recovery struct {
	// Stop is nil unless the group is stopped.
	Stop *Stop
	// Lifted is the id of the last stop, if an operator has lifted it.
	Lifted string
	// RecoveredAt, unless zero, is when the group last began to apply again what its database had lost.
	RecoveredAt time.Time
	// ReturnedAt, unless zero, is when it last did so because another database had been at work.
	ReturnedAt time.Time
	// Shards is the shard count under which Redis has the group's checkpoints. It is zero if it has none.
	Shards int
	// Err, unless nil, means that the rest is unknown.
	Err error
}

// ReadRecoveries returns a Recovery for each group, in one round trip.
func ReadRecoveries(ctx context.Context, r *redisrun.Runner, names []Name) []Recovery {
	calls := make([]redisrun.Call, len(names))
	for i, name := range names {
		calls[i] = readRecoveryScript.Call([]string{recoveryKey(name.Stream, name.Group)})
	}
	recoveries := make([]Recovery, len(names))
	for i, reply := range r.Run(ctx, calls) {
		recoveries[i] = parseRecovery(reply)
	}
	return recoveries
}

// CountStops returns the call that answers 1 if the group has a Stop, and otherwise 0.
func CountStops(name Name) redisrun.Call {
	return countStopsScript.Call([]string{recoveryKey(name.Stream, name.Group)})
}

// This has HGET, because a producer's ACL has no HEXISTS.
var countStopsScript = redisrun.NewScript(`return redis.call('HGET', KEYS[1], 'stop') and 1 or 0`)

func parseRecovery(reply redisrun.Reply) Recovery {
	values, err := reply.StringSlice()
	if err != nil {
		return Recovery{Err: err}
	}
	recovery := Recovery{RecoveredAt: parseDate(values[2]), ReturnedAt: parseDate(values[3])}
	recovery.Shards, _ = strconv.Atoi(values[4]) // zero if there is none
	stop := values[0]
	if stop == "" {
		recovery.Lifted = values[1] // see lift_stop.lua
		return recovery
	}
	if err := json.Unmarshal([]byte(stop), &recovery.Stop); err != nil {
		return Recovery{Err: fmt.Errorf("read why the group is stopped: %w", err)}
	}
	return recovery
}

// parseDate reads Unix milliseconds. It returns zero for any other text.
func parseDate(text string) time.Time {
	milliseconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds).UTC()
}

// LiftStop lets a stopped group go on, and repeat what its database has lost. It returns false if the group is not
// stopped, or is stopped for another loss than the one with this id.
func LiftStop(ctx context.Context, r *redisrun.Runner, name Name, stopID string) (bool, error) {
	return r.One(ctx, liftStopScript.Call([]string{recoveryKey(name.Stream, name.Group)}, stopID)).Bool()
}

// RecordStop tells operators why the group is stopped.
func RecordStop(ctx context.Context, r *redisrun.Runner, name Name, shardKeys []string, stop Stop) error {
	document, err := json.Marshal(stop)
	if err != nil {
		return err
	}
	isNew, err := r.One(ctx, stopScript.Call([]string{recoveryKey(name.Stream, name.Group)}, stop.ID, document)).Bool()
	if err != nil || !isNew {
		return err
	}

	var deletions []redisrun.Call
	for _, key := range shardKeys {
		// What the record says of the acknowledged events is no longer true.
		deletions = append(deletions, redisrun.Command("del", RecordKey(key, name.Group)))
		if stop.Reason == wire.StopClone {
			// The other database's replicas learn of the stop when they lose their leases.
			deletions = append(deletions, redisrun.Command("del", ownersKey(key, name.Group)))
		}
	}
	return r.All(ctx, deletions)
}

// RecordGoingBack notes when a recovery has begun. isReturn means that another database had been at work.
func RecordGoingBack(ctx context.Context, r *redisrun.Runner, name Name, at time.Time, isReturn bool) error {
	const noStop = ""
	call := noteRecoveryScript.Call([]string{recoveryKey(name.Stream, name.Group)}, noStop, "recovered_at", at.UnixMilli())
	if isReturn {
		call = call.With("returned_at", strconv.FormatInt(at.UnixMilli(), 10))
	}
	return r.One(ctx, call).Err()
}

// RecordAgreement notes that Redis agrees with the database on so many shards, which ends any stop that was seen.
func RecordAgreement(ctx context.Context, r *redisrun.Runner, name Name, seen Recovery, shards int) error {
	if seen.Stop == nil && seen.Shards == shards {
		return nil
	}
	endedStopID := ""
	if seen.Stop != nil {
		endedStopID = seen.Stop.ID
	}
	call := noteRecoveryScript.Call([]string{recoveryKey(name.Stream, name.Group)}, endedStopID, "shards", shards)
	return r.One(ctx, call).Err()
}

// LockRepairs takes the group's lock on repairs for so long, and reports whether it was free. No promise rests on it.
// It only keeps a slow replica from setting the group back again after a quicker one has begun to work.
func LockRepairs(ctx context.Context, r *redisrun.Runner, name Name, holder string, length time.Duration) (bool, error) {
	keys := []string{recoveryKey(name.Stream, name.Group)}
	return r.One(ctx, repairLockScript.Call(keys, holder, length.Milliseconds())).Bool()
}

// UnlockRepairs releases that lock.
func UnlockRepairs(ctx context.Context, r *redisrun.Runner, name Name, holder string) error {
	_, err := LockRepairs(ctx, r, name, holder, 0)
	return err
}
