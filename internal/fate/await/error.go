// Package await waits until groups have applied events. It asks package fate again and again, so it agrees with what
// `tailpost trace` shows.
//
// events.go waits for single events, and has them share their look-ups. stream.go and catchup.go wait for
// whole streams.
package await

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/pg/schema"
)

// The reasons for which a wait ends without success. Package receipt says what each means.
var (
	ErrDead       = errors.New("it is a dead letter")
	ErrHeld       = errors.New("it waits behind a dead letter")
	ErrPaused     = errors.New("the group is paused")
	ErrStopped    = errors.New("the group is stopped")
	ErrDiscarded  = errors.New("it was discarded")
	ErrSkipped    = errors.New("it is skipped")
	ErrNoEvent    = errors.New("no event has this id")
	ErrNoGroup    = errors.New("no such group has started")
	ErrUnknowable = errors.New("what became of it cannot be known")
)

// A Failure says why a wait has ended without success. Its fields are those of receipt.Error.
type Failure struct {
	EventID, Stream, Group string
	Reason                 error
	Detail                 string
}

func (f *Failure) Error() string {
	var subjects []string
	if f.EventID != "" {
		subjects = append(subjects, fmt.Sprintf("event %q", f.EventID))
	} else if f.Stream != "" {
		subjects = append(subjects, fmt.Sprintf("stream %q", f.Stream))
	}
	if f.Group != "" {
		subjects = append(subjects, fmt.Sprintf("group %q", f.Group))
	}
	text := f.Reason.Error()
	if len(subjects) > 0 {
		text = strings.Join(subjects, ", ") + ": " + text
	}
	if f.Detail != "" {
		text += ": " + f.Detail
	}
	return text
}

func (f *Failure) Unwrap() error { return f.Reason }

// A standing is how far a wait has got.
type standing struct {
	// Failure says where things are. Its Reason may be nil, unless the wait has failed.
	Failure
	isDone, hasFailed bool
}

var done = standing{isDone: true}

func failed(failure Failure) standing { return standing{Failure: failure, hasFailed: true} }

func (s standing) isOver() bool { return s.isDone || s.hasFailed }

// and returns the standing of a wait for two things. A failure comes first, and then whatever is not done.
func (s standing) and(other standing) standing {
	if s.isDone || (other.hasFailed && !s.hasFailed) {
		return other
	}
	return s
}

// result is what the wait returns. contextErr is why it ends, if it is not over.
func (s standing) result(contextErr error) error {
	failure := s.Failure
	switch {
	case s.isDone:
		return nil
	case s.hasFailed:
	case failure.Reason == nil:
		failure.Reason = contextErr
	default:
		failure.Reason = fmt.Errorf("%w: %w", contextErr, failure.Reason)
	}
	return &failure
}

// afterError returns the standing of a wait that a server has failed. It ends the wait only if a setting is wrong.
func afterError(about Failure, err error) standing {
	about.Reason = err
	about.Detail = ""
	switch pg.SQLState(err) {
	case pgerrcode.InvalidSchemaName, pgerrcode.UndefinedFunction:
		about.Detail = schema.ErrOutdated.Error()
		return failed(about)
	case pgerrcode.InsufficientPrivilege, pgerrcode.InvalidPassword, pgerrcode.InvalidCatalogName:
		return failed(about)
	}
	// Within a script, each version of Redis has its own words for a refusal.
	for _, refusal := range []string{"NOPERM", "NOAUTH", "WRONGPASS", "ACL failure", "The user executing the script"} {
		if strings.Contains(err.Error(), refusal) {
			about.Detail = "see the user producer in deploy/redis.acl"
			return failed(about)
		}
	}
	return standing{Failure: about}
}

// noSuchGroup describes the wait for a group that neither server knows. It may be misspelt, or about to start.
func noSuchGroup(about Failure, known []string) standing {
	about.Reason = ErrNoGroup
	about.Detail = fmt.Sprintf("stream %q has no group", about.Stream)
	if len(known) > 0 {
		about.Detail = fmt.Sprintf("stream %q has only %q", about.Stream, known)
	}
	return standing{Failure: about}
}

// noKitGroup describes the wait for all the kit's groups while there is none.
func noKitGroup(about Failure, known []string) standing {
	waiting := noSuchGroup(about, nil)
	if len(known) > 0 {
		waiting.Detail = fmt.Sprintf("stream %q has only plain Redis groups, %q: name one to wait for its acknowledgement",
			about.Stream, known)
	}
	return waiting
}

// describe says where an event is.
func describe(verdict fate.Verdict) string {
	text := "it is " + string(verdict.State)
	if verdict.State == fate.Unknown {
		text = "its state is unknown"
	}
	if verdict.Consumer != "" {
		text += fmt.Sprintf(" with consumer %q", verdict.Consumer)
	}
	if verdict.Tries.Failures > 0 {
		text += fmt.Sprintf(", after %d failed attempt(s)", verdict.Tries.Failures)
	}
	if verdict.Reason != "" {
		text += ", because " + verdict.Reason
	}
	return text
}
