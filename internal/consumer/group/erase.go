package group

import (
	"context"
	"encoding/json"

	"github.com/tailpost/tailpost/internal/redisrun"
)

// ForgetCensus deletes a group's census.
func ForgetCensus(ctx context.Context, r *redisrun.Runner, name Name) error {
	return r.One(ctx, redisrun.Command("hdel", reportsKey(name.Stream, name.Group), censusField)).Err()
}

// ReviseReports corrects what a group's consumers last said, since those that have stopped cannot. It replaces the
// census with what revise makes of it, and deletes the members' reports that quote an error.
func ReviseReports(ctx context.Context, r *redisrun.Runner, name Name, revise func(Census) (Census, error)) error {
	key := reportsKey(name.Stream, name.Group)
	fields, err := parseDated(r.One(ctx, readDated(key)))
	if err != nil {
		return err
	}

	var calls []redisrun.Call
	for _, field := range fields {
		if field.name != censusField {
			if quotesError(field.document) {
				calls = append(calls, redisrun.Command("hdel", key, field.name))
			}
			continue
		}
		revised, err := reviseCensus(field.document, revise)
		if err != nil {
			return err
		}
		if revised != field.document {
			oldValue := field.valueWith(field.document)
			newValue := field.valueWith(revised)
			calls = append(calls, replaceReportScript.Call([]string{key}, field.name, oldValue, newValue))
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
	if err != nil {
		return "", err
	}
	if revised == census {
		return document, nil
	}
	encoded, err := json.Marshal(revised)
	return string(encoded), err
}
