package window

import (
	"context"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/wire"
)

var checkAndTrimScript = withHelpers(
	lua("notes.lua", "groups.lua", "requests.lua", "removals.lua", "marks.lua", "trim.lua", "check_and_trim.lua"))

// CheckAndTrim compares each key's marker with the expected one. Where they agree, it restores lost groups
// and controls, looks for entries that another program has removed, trims, and reports the floor.
func (w Window) CheckAndTrim(ctx context.Context, checks []wire.Check) []wire.Checked {
	calls := make([]redisrun.Call, len(checks))
	for i, check := range checks {
		calls[i] = w.checkCall(check)
	}
	outcomes := make([]wire.Checked, len(checks))
	for i, reply := range w.redis.Run(ctx, calls) {
		outcomes[i] = parseChecked(reply)
	}
	return outcomes
}

// checkCall lays out the keys and arguments as the first lines of check_and_trim.lua expect them.
func (w Window) checkCall(check wire.Check) redisrun.Call {
	keys := []string{check.Key, RequestsKey(check.Key)}
	var controls []string
	for group, control := range check.Controls {
		keys = append(keys, wire.ControlKey(check.Key, group))
		controls = append(controls, control.Encode())
	}
	var groups []string
	for _, group := range check.Groups {
		keys = append(keys, wire.UnfinishedKey(check.Key, group))
		var position string
		if beginning, hasBegun := check.Beginnings[group]; hasBegun {
			position = beginning.Short()
		}
		groups = append(groups, position+":"+group)
	}
	call := checkAndTrimScript.Call(keys,
		w.group,
		string(check.Marker),
		check.Since.Unix(),
		check.Keep.Milliseconds(),
		check.Limit.MaxLen,
		check.Wanted,
		check.Limit.Drop,
		check.Appended,
		check.Cleared,
		len(controls),
		check.SparesNewGroups,
	)
	return call.With(controls...).With(groups...)
}

// parseChecked reads the three forms of reply that check_and_trim.lua describes. Their lengths tell them apart.
func parseChecked(reply redisrun.Reply) wire.Checked {
	words, err := reply.StringSlice()
	if err != nil {
		return wire.Checked{Err: err}
	}
	marker := wire.Marker(words[0])
	switch len(words) {
	case 2:
		return wire.Checked{Marker: marker, Requests: wire.Requests(words[1])}
	case 3:
		toClear := wire.Stretch{After: wire.ParseEntryID(words[1]), Through: wire.ParseEntryID(words[2])}
		return wire.Checked{Marker: marker, Again: toClear}
	default:
		return wire.Checked{
			Marker:   marker,
			Length:   number(words[1]),
			Floor:    wire.Marker(words[2]),
			Slowest:  words[3],
			WentBack: words[4],
			Groups:   words[5:],
		}
	}
}
