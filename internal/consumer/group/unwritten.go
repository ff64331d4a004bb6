package group

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// The operator knows no stream that nobody writes, so the groups that wait on one list themselves in
// a hash of its own, by Name in JSON. It has the form of the reports.
const unwrittenKey = wire.Reserved + "unwritten"

// UnwrittenPeriod is how often a group has to say so again.
const UnwrittenPeriod = silentAfter / 2

// ReportUnwritten says that a group waits on a stream which nobody writes.
func ReportUnwritten(ctx context.Context, r *redisrun.Runner, name Name) error {
	field, _ := json.Marshal(name) //nolint:errchkjson // plain data
	return r.One(ctx, publishScript.Call([]string{unwrittenKey}, field, "", true)).Err()
}

// Unwritten returns the groups that have just said so.
func Unwritten(ctx context.Context, r *redisrun.Runner) (names []Name, err error) {
	words, err := r.One(ctx, reportsScript.Call([]string{unwrittenKey})).StringSlice()
	if err != nil {
		return nil, err
	}
	for field := range slices.Chunk(words[1:], 2) {
		var name Name
		if _, age := dated(words[0], field[1]); age < silentAfter && json.Unmarshal([]byte(field[0]), &name) == nil {
			names = append(names, name)
		}
	}
	return names, nil
}
