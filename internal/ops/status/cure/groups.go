package cure

import (
	"fmt"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/support/shell"
)

// A Store is where a group keeps its dead letters and parked events.
type Store struct {
	group.Name
	// IsOutOfReach means that it is none of the databases that the command was given and could read.
	IsOutOfReach bool
}

// advise puts first what the commands need in order to reach the store. A cure cannot spell out the URL, which may be
// unknown and may have a password.
func (s Store) advise(steps ...string) string {
	if !s.IsOutOfReach {
		return sentences(steps)
	}
	return "Set TAILPOST_CONSUMER_DATABASE_URL to the group's own database. " + sentences(steps)
}

// RetryLetters is for a group with dead letters.
func RetryLetters(s Store) string {
	return s.advise(fmt.Sprintf("See why with `%s`, fix that, then run `%s`",
		filtered("tailpost dlq list", s.Name), filtered("tailpost dlq retry", s.Name)))
}

// RetryParked is for a group with parked events.
func RetryParked(s Store) string {
	return s.advise(
		fmt.Sprintf("See what the keys wait for with `%s`, and fix that", filtered("tailpost parked list", s.Name)),
		fmt.Sprintf("Then, to retry them without waiting, run `%s`", filtered("tailpost parked retry", s.Name)))
}

// Resume is for a paused group.
func Resume(name group.Name) string {
	return fmt.Sprintf("Run `%s`", shell.Line("tailpost group resume", name.Stream, name.Group))
}

// StartOrDrop is for a group that has work and no consumer.
func StartOrDrop(name group.Name) string {
	return fmt.Sprintf("Start its consumers. If it will never read again, run `%s`",
		shell.Line("tailpost group drop", name.Stream, name.Group))
}

// RestoreService is for a group that waits out an outage.
func RestoreService() string {
	return "Bring the service back, or deploy a fixed handler. The group then continues automatically, and loses nothing"
}

// ReplaceClient is for a program that ignores a pause or a start time.
func ReplaceClient() string { return "Upgrade that program, or stop it" }

// FixConsumer is for a consumer that cannot work.
func FixConsumer() string { return "Fix that, or stop the consumer. Its log has the details" }

// MakeGroupReport is for a group of which it is unknown whether it has dead letters.
func MakeGroupReport() string {
	return "Run a consumer of this release, or give --consumer-database-url. Plain Redis clients have no dead letters"
}

// PlaceGroup is for a group of which it is unknown whether it has a database.
func PlaceGroup(name group.Name) string {
	return fmt.Sprintf("no consumer has reported, so start one, or give the URL with --consumer-database-url. "+
		"If the group has no database, run `%s`", shell.Line("tailpost group create", name.Stream, name.Group))
}
