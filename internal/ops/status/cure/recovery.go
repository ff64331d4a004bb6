package cure

import (
	"fmt"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/support/shell"
	"github.com/tailpost/tailpost/internal/wire"
)

const restoreLaterCopy = "If you have a later copy of the group's database, restore that one"

// Repeat is for a group that has stopped because handling its lost events again could do harm.
func Repeat(name group.Name, reason wire.StopReason) string {
	command := shell.Line("tailpost group recover --repeat", name.Stream, name.Group)
	if reason == wire.StopClone {
		return fmt.Sprintf("Stop the consumers that use the copy of the database, or give them a Redis of their own. "+
			"Then run `%s`", command)
	}
	return fmt.Sprintf("%s. Otherwise make sure that a repeat does no harm, and run `%s`", restoreLaterCopy, command)
}

// AcceptGap is for a group that has stopped because some of its lost events cannot be sent again.
func AcceptGap(name group.Name) string {
	return fmt.Sprintf("%s. To continue without those events, run `%s`",
		restoreLaterCopy, shell.Line("tailpost group recover --accept-gap", name.Stream, name.Group))
}

// FindSource is for a group that waits for events of a source of which its stream has no trace.
func FindSource(source string) string {
	return fmt.Sprintf("Start that source's relay. If the source is gone for good, run `%s`, "+
		"which stops the group until you accept the gap", shell.Line("tailpost source retire", source))
}
