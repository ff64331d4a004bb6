// Package audience marks an event as meant for one group, as `tailpost backfill --group` does.
package audience

import "maps"

// Header names the only group that is to handle an event. The kit's other groups acknowledge the event unseen.
const Header = "tailpost_only_group"

// Excludes reports whether an event with these headers is meant for another group than this one.
func Excludes(headers map[string]string, group string) bool {
	only := headers[Header]
	return only != "" && only != group
}

// Without returns the headers as a handler gets them. If it copied Header to an event of its own, the groups that read
// that event would skip it.
func Without(headers map[string]string) map[string]string {
	if _, isMarked := headers[Header]; !isMarked {
		return headers
	}
	others := maps.Clone(headers)
	delete(others, Header)
	return others
}
