// Package audience marks an event as meant for one group, as `tailpost backfill --group` does.
package audience

// Header names the only group that is to handle an event. The kit's other groups acknowledge the event unseen.
const Header = "tailpost_only_group"

// Excludes reports whether an event with these headers is meant for another group than this one.
func Excludes(headers map[string]string, group string) bool {
	only := headers[Header]
	return only != "" && only != group
}
