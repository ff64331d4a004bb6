package group

import (
	"context"
	"encoding/json"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// The operator has no other way to learn of a stream that nobody writes. So the groups that wait on one list
// themselves in this hash, in the form that dated.go describes. A field is a Name in JSON, and has no document.
const unwrittenKey = wire.Reserved + "unwritten"

// UnwrittenPeriod is how often a group has to repeat ReportUnwritten to stay listed.
const UnwrittenPeriod = reportLifetime / 2

// ReportUnwritten says that a group waits on a stream which nobody writes.
func ReportUnwritten(ctx context.Context, r *redisrun.Runner, name Name) error {
	field, err := json.Marshal(name)
	if err != nil {
		return err
	}
	return r.One(ctx, writeDated(unwrittenKey, string(field), nil, withSweep)).Err()
}

// Unwritten returns the groups that have recently called ReportUnwritten.
func Unwritten(ctx context.Context, r *redisrun.Runner) ([]Name, error) {
	fields, err := parseDated(r.One(ctx, readDated(unwrittenKey)))
	if err != nil {
		return nil, err
	}
	var names []Name
	for _, field := range fields {
		var name Name
		err := json.Unmarshal([]byte(field.name), &name)
		if err == nil && isRecent(field.age) {
			names = append(names, name)
		}
	}
	return names, nil
}
