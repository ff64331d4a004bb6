// Package cure words what status, doctor and the dashboard advise an operator to do.
//
// A cure is one or more sentences with no closing full stop. Its commands stand in backticks, ready to be pasted, and
// the harmless ones come first. Each exported function is one cure. TestEveryCureIsTried, in integration, fails unless
// a test brings that cure about and follows it.
package cure

import (
	"fmt"
	"strings"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/support/shell"
)

// filtered returns a command line that is narrowed to a group by flags.
func filtered(command string, name group.Name) string {
	return command + shell.Flag("stream", name.Stream) + shell.Flag("group", name.Group)
}

// forEachGroup returns one line that runs a command for each of a stream's groups.
func forEachGroup(command, stream string, groups []string) string {
	var lines []string
	for _, name := range groups {
		lines = append(lines, shell.Line(command, stream, name))
	}
	return strings.Join(lines, " && ")
}

func allowTrimming(stream string) string {
	return shell.Line("tailpost stream set --on-full trim", stream)
}

func listGroups(groups []string) string {
	var described []string
	for _, name := range groups {
		described = append(described, fmt.Sprintf("group %q", name))
	}
	return strings.Join(described, " and ")
}

func sentences(all []string) string { return strings.Join(all, ". ") }
