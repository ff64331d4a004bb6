package group

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

// ForgetTries deletes the entries' histories, which have their errors.
func ForgetTries(ctx context.Context, r *redisrun.Runner, key, group string, ids []wire.EntryID) error {
	call := redisrun.Command("hdel", triesKey(key, group))
	for _, id := range ids {
		call = call.With(id.String())
	}
	return r.One(ctx, call).Err()
}

// ForgetCensus deletes a group's census.
func ForgetCensus(ctx context.Context, r *redisrun.Runner, name Name) error {
	return r.One(ctx, redisrun.Command("hdel", reportsKey(name.Stream, name.Group), censusField)).Err()
}

// replaceScript replaces a field, unless a consumer has done so meanwhile. Where the operator's ACL has no HSET, the
// field stays deleted, and its figures are unknown until a consumer runs.
var replaceScript = redisrun.NewScript(`
	local field, old, new = ARGV[1], ARGV[2], ARGV[3]
	if redis.call('HGET', KEYS[1], field) ~= old then return 0 end
	redis.call('HDEL', KEYS[1], field)
	redis.pcall('HSET', KEYS[1], field, new)
	return 1`)

// ReviseReports corrects what a group's consumers last said, since those that have stopped cannot. It replaces the
// census with what revise makes of it, and deletes the members' reports that quote an error.
func ReviseReports(ctx context.Context, r *redisrun.Runner, name Name, revise func(Census) (Census, error)) error {
	key := reportsKey(name.Stream, name.Group)
	words, err := r.One(ctx, reportsScript.Call([]string{key})).StringSlice()
	if err != nil {
		return err
	}
	var calls []redisrun.Call
	for pair := range slices.Chunk(words[1:], 2) {
		field, value := pair[0], pair[1]
		date, document, _ := strings.Cut(value, " ")
		if field != censusField {
			if quotesError(document) {
				calls = append(calls, redisrun.Command("hdel", key, field))
			}
			continue
		}
		revised, err := reviseCensus(document, revise)
		if err != nil {
			return err
		}
		if revised != document {
			calls = append(calls, replaceScript.Call([]string{key}, field, value, date+" "+revised))
		}
	}
	return r.All(ctx, calls)
}

func quotesError(document string) bool {
	var report Report
	err := json.Unmarshal([]byte(document), &report)
	return err == nil && report.Error != ""
}

// reviseCensus returns the same document if nothing has changed.
func reviseCensus(document string, revise func(Census) (Census, error)) (string, error) {
	var census Census
	if err := json.Unmarshal([]byte(document), &census); err != nil {
		return "", err
	}
	revised, err := revise(census)
	if err != nil || revised == census {
		return document, err
	}
	encoded, err := json.Marshal(revised)
	return string(encoded), err
}
