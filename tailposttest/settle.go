package tailposttest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// Settle waits until every group has applied every committed event, including the events that handlers write in
// the meantime. It waits for a delayed event only if the event is due. To make it due, see [Stack.FireTimers].
//
// Settle does not wait for backoffs. When only retries are left, it makes them happen immediately.
//
// If an event becomes a dead letter, Settle fails the test immediately, and shows the handler's error. It also
// fails the test if a paused group has events to handle. If a handler keeps failing without using up its attempts,
// as it does in an outage, Settle fails the test after Stack.Timeout.
func (s *Stack) Settle() {
	s.tb.Helper()
	s.wait(func(ctx context.Context) error { return s.hurrying(ctx, s.awaitApplied) })
}

// SettleWithDeadLetters is like [Stack.Settle], for a test that expects dead letters. It waits until the only
// events left are dead letters and the events that wait behind them. It returns the dead letters, with each
// group's oldest first.
func (s *Stack) SettleWithDeadLetters() []Failure {
	s.tb.Helper()
	awaitFinished := func(ctx context.Context) error { return s.awaitProgress(ctx, progress.hasFinished) }
	s.wait(func(ctx context.Context) error { return s.hurrying(ctx, awaitFinished) })
	return s.failures()
}

// SettleUntilRetry lets a test look at the state between a failure and its retry. It waits until every remaining
// event has to wait for a retry, and returns the events that have failed, including dead letters. The test can
// then check its tables, fix the cause, and call [Stack.Settle].
//
// Unlike Settle, it does not make retries happen early. It does not prevent them either: a consumer still retries
// an event when its backoff ends.
func (s *Stack) SettleUntilRetry() []Failure {
	s.tb.Helper()
	s.wait(s.awaitRest)
	return s.failures()
}

// wait gives await the stack's Timeout. If it fails, so does the test, with all that is known of the events.
func (s *Stack) wait(await func(context.Context) error) {
	s.tb.Helper()
	ctx, cancel := context.WithTimeout(s.health, s.Timeout)
	defer cancel()
	err := await(ctx)
	if err == nil {
		return
	}
	if s.health.Err() != nil {
		s.tb.Fatalf("tailposttest: cannot settle: %v", context.Cause(s.health))
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		s.tb.Fatalf("tailposttest: not settled after Stack.Timeout, %s: %v%s", s.Timeout, err, s.describe())
	}
	s.tb.Fatalf("tailposttest: cannot settle: %v%s", err, s.describe())
}

// awaitApplied goes through the databases until it has done so without a new event, since a handler may write to one
// that has already been waited for.
func (s *Stack) awaitApplied(ctx context.Context) error {
	subscriptions, err := s.subscriptions(ctx)
	if err != nil {
		return err
	}
	for {
		before, err := s.countEvents(ctx)
		if err != nil {
			return err
		}
		for _, from := range s.sources {
			if err := awaitSource(ctx, from, subscriptions); err != nil {
				return err
			}
		}
		after, err := s.countEvents(ctx)
		if err != nil {
			return err
		}
		if after == before && after.Due == 0 {
			return nil
		}
	}
}

func awaitSource(ctx context.Context, from source, subscriptions []subscription) error {
	// This comes first, because it ends at any group's dead letter, even while another group is stuck.
	if err := from.receipts.WaitForAll(ctx); err != nil {
		return err
	}
	// It cannot know of a group whose consumer has only just been started, so each is also waited for by name.
	readers, err := readersOf(ctx, from, subscriptions)
	if err != nil {
		return err
	}
	for _, reader := range readers {
		if err := from.receipts.WaitForStream(ctx, reader.name.Stream, reader.name.Group); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stack) awaitRest(ctx context.Context) error {
	return s.awaitProgress(ctx, func(p progress) bool { return p.isAtRest })
}

func (s *Stack) awaitProgress(ctx context.Context, isEnough func(progress) bool) error {
	survey := newSurvey(s)
	for {
		current, err := survey.look(ctx)
		if err != nil {
			return err
		}
		if isEnough(current) {
			return nil
		}
		survey.rest(ctx)
	}
}

// hurrying calls await, and meanwhile brings retries forward whenever nothing else is left to do. To do so any sooner
// could use up the attempts of an event that only waits for another consumer's work.
func (s *Stack) hurrying(ctx context.Context, await func(context.Context) error) error {
	var hurrier sync.WaitGroup
	defer hurrier.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	hurrier.Go(func() {
		survey := newSurvey(s)
		for ctx.Err() == nil {
			survey.rest(ctx)
			current, err := survey.look(ctx)
			if err == nil && current.isAtRest && !current.hasFinished() {
				err = s.hurry(ctx)
			}
			if err != nil && ctx.Err() == nil {
				s.log.Warn("tailposttest could not bring retries forward", "error", err)
				pause.For(ctx, time.Second)
			}
		}
	})
	return await(ctx)
}

// hurry makes each retry due, wherever its time is kept.
func (s *Stack) hurry(ctx context.Context) error {
	subscriptions, err := s.subscriptions(ctx)
	if err != nil {
		return err
	}
	for _, sub := range subscriptions {
		if err := group.EndSharedWait(ctx, s.runner.In(sub.namespace), sub.name); err != nil {
			return fmt.Errorf("in Redis: %w", err)
		}
		if err := sub.hurryParked(ctx); err != nil {
			return err
		}
	}
	for _, c := range s.consumers {
		if err := c.remote.Hurry(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (sub subscription) hurryParked(ctx context.Context) error {
	if !sub.hasDatabase() {
		return nil
	}
	heads, err := sub.operator().Choose(ctx, sub.filter())
	if err != nil {
		return err
	}
	_, err = sub.operator().Hurry(ctx, heads)
	return err
}

func (sub subscription) filter() deadletter.Filter {
	return deadletter.Filter{Stream: sub.name.Stream, Group: sub.name.Group}
}
