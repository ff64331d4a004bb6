package await

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/fate"
	"github.com/tailpost/tailpost/internal/support/shell"
)

// decide says how far the wait for an event has got, given that the database has it.
func decide(subject *fate.Subject, mayHaveNoGroup bool) standing {
	about := Failure{EventID: subject.EventID, Stream: subject.Event.Stream}
	if subject.RedisErr != nil {
		return afterError(about, fmt.Errorf("in Redis: %w", subject.RedisErr))
	}
	if subject.Event.Place != fate.Delayed && subject.Stream().PublishesOnly(subject.Event) {
		if mayHaveNoGroup {
			return done
		}
		if len(subject.Groups) > 0 {
			about.Group = subject.Groups[0]
		}
		about.Reason = ErrSkipped
		about.Detail = "it goes to Pub/Sub only, which no group reads"
		return failed(about)
	}

	verdicts := subject.Verdicts
	if subject.Groups == nil {
		isNotAwaited := func(verdict fate.Verdict) bool { return verdict.IsPlain || verdict.IsForAnother }
		verdicts = slices.DeleteFunc(slices.Clone(verdicts), isNotAwaited)
	}
	if len(verdicts) == 0 {
		return decideWithoutGroups(about, subject, mayHaveNoGroup)
	}

	overall := done
	for _, verdict := range verdicts {
		about.Group = verdict.Group
		overall = overall.and(decideForGroup(about, subject, verdict))
	}
	return overall
}

func decideWithoutGroups(about Failure, subject *fate.Subject, mayHaveNoGroup bool) standing {
	switch {
	case !subject.IsAppended():
		about.Detail = describe(fate.Of(subject.Facts("")))
		return standing{Failure: about}
	case mayHaveNoGroup:
		return done
	default:
		return noKitGroup(about, subject.KnownGroups())
	}
}

func decideForGroup(about Failure, subject *fate.Subject, verdict fate.Verdict) standing {
	switch {
	case verdict.State == fate.Applied || verdict.State == fate.Acknowledged:
		return done
	case verdict.State == fate.Dead:
		about.Reason = ErrDead
		about.Detail = cmp.Or(verdict.Reason, seeLetter(subject.EventID))
	case verdict.State == fate.Discarded:
		about.Reason = ErrDiscarded
		about.Detail = verdict.Reason
	case verdict.State == fate.Skipped:
		about.Reason = ErrSkipped
		about.Detail = verdict.Reason
	case verdict.IsStopped:
		about.Reason = ErrStopped
		about.Detail = howToRecover(about)
	case verdict.HeldBy != "":
		about.Reason = ErrHeld
		about.Detail = seeLetter(verdict.HeldBy)
	case verdict.IsLasting:
		about.Reason = ErrUnknowable
		about.Detail = verdict.Reason
	case verdict.IsPaused && subject.Event.Place != fate.Delayed:
		about.Reason = ErrPaused
		about.Detail = howToResume(about)
	case subject.IsAppended() && !slices.Contains(subject.KnownGroups(), verdict.Group):
		return noSuchGroup(about, subject.KnownGroups())
	default:
		about.Detail = describe(verdict)
		return standing{Failure: about}
	}
	return failed(about)
}

func seeLetter(eventID string) string {
	return fmt.Sprintf("see `%s`", shell.Line("tailpost dlq show", eventID))
}

func howToRecover(about Failure) string {
	return fmt.Sprintf("%s: see `%s`", fate.StoppedReason, shell.Line("tailpost group recover", about.Stream, about.Group))
}

func howToResume(about Failure) string {
	return fmt.Sprintf("it goes on after `%s`", shell.Line("tailpost group resume", about.Stream, about.Group))
}
