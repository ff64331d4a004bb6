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
	// Lifted is the id of the last stop that an operator has lifted.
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

func parseRecovery(reply redisrun.Reply) Recovery {
	values, err := reply.StringSlice()
	if err != nil {
		return Recovery{Err: err}
	}
	recovery := Recovery{Lifted: values[1], RecoveredAt: parseDate(values[2]), ReturnedAt: parseDate(values[3])}
	recovery.Shards, _ = strconv.Atoi(values[4]) // zero if there is none
	if stop := values[0]; stop != "" {
		if err := json.Unmarshal([]byte(stop), &recovery.Stop); err != nil {
			return Recovery{Err: fmt.Errorf("read why the group is stopped: %w", err)}
		}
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
