package tailposttest

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/fate"
)

const (
	// reportTimeout bounds the search for what has failed, which comes after a wait has had its time.
	reportTimeout = 30 * time.Second
	// linesPerList is how many events the message of a failed test names, of each kind.
	linesPerList = 10
)

// A Failure is an event on which a group's handler has failed, and which the group has not applied since.
type Failure struct {
	EventID, Stream, Key, Type string
	Group                      string
	// State is "retrying", "parked" or "dead".
	State string
	// Attempts is how many attempts the event has used up. Failures during an outage do not count.
	Attempts int
	// Error is the text of the handler's last error.
	Error string
}

func (f Failure) String() string {
	return fmt.Sprintf("%s is %s in group %q, after %d attempt(s): %s",
		nameEvent(f.EventID, f.Stream, f.Key, f.Type), f.State, f.Group, f.Attempts, f.Error)
}

func nameEvent(id, stream, key, eventType string) string {
	return fmt.Sprintf("event %q (stream %q, key %q, type %q)", id, stream, key, eventType)
}

func (s *Stack) failures() []Failure {
	s.tb.Helper()
	failures, _, err := s.findLeftovers()
	s.must("read what has failed", err)
	return failures
}

// findLeftovers returns the events that have failed, and the other events that are open.
func (s *Stack) findLeftovers() (failures []Failure, others []openEvent, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	// An event moves from Redis to the store, so in this order it is seen in one of them at least.
	open, err := newSurvey(s).findOpen(ctx)
	if err != nil {
		return nil, nil, err
	}
	failures, err = s.readStored(ctx)
	if err != nil {
		return nil, nil, err
	}

	isStored := map[deadletter.Ref]bool{}
	for _, f := range failures {
		isStored[deadletter.Ref{Stream: f.Stream, Group: f.Group, EventID: f.EventID}] = true
	}
	for _, event := range open {
		switch {
		case isStored[deadletter.Ref{Stream: event.stream, Group: event.Group, EventID: event.id}]:
		case event.Tries.Error != "":
			failures = append(failures, event.asFailure())
		default:
			others = append(others, event)
		}
	}
	return failures, others, nil
}

func (e openEvent) asFailure() Failure {
	return Failure{
		EventID:  e.id,
		Stream:   e.stream,
		Key:      e.key,
		Type:     e.eventType,
		Group:    e.Group,
		State:    string(fate.Retrying),
		Attempts: e.Tries.Failures,
		Error:    e.Tries.Error,
	}
}

// readStored returns the dead letters, and then the parked events that have failed.
func (s *Stack) readStored(ctx context.Context) ([]Failure, error) {
	subscriptions, err := s.subscriptions(ctx)
	if err != nil {
		return nil, err
	}
	var dead, parked []Failure
	for _, sub := range subscriptions {
		ownParked, err := sub.readParked(ctx)
		if err != nil {
			return nil, err
		}
		ownDead, err := s.readLetters(ctx, sub)
		if err != nil {
			return nil, err
		}
		parked = append(parked, ownParked...)
		dead = append(dead, ownDead...)
	}
	return append(dead, parked...), nil
}

func (sub subscription) readParked(ctx context.Context) ([]Failure, error) {
	if !sub.hasDatabase() {
		return nil, nil
	}
	waiters, err := sub.operator().List(ctx, sub.filter(), math.MaxInt32)
	var failures []Failure
	for _, waiter := range waiters {
		if waiter.Held || waiter.Error == "" {
			continue
		}
		failures = append(failures, Failure{
			EventID:  waiter.EventID,
			Stream:   waiter.Stream,
			Key:      waiter.Key,
			Type:     waiter.Type,
			Group:    waiter.Group,
			State:    string(fate.Parked),
			Attempts: waiter.Attempts,
			Error:    waiter.Error,
		})
	}
	return failures, err
}

func (s *Stack) readLetters(ctx context.Context, sub subscription) ([]Failure, error) {
	list := deadletter.Redis{Redis: s.runner.In(sub.namespace)}.List
	if sub.hasDatabase() {
		list = sub.operator().Letters().List
	}
	letters, err := list(ctx, sub.filter(), math.MaxInt32)
	slices.SortStableFunc(letters, func(a, b deadletter.Letter) int { return a.DiedAt.Compare(b.DiedAt) })
	var failures []Failure
	for _, letter := range letters {
		failures = append(failures, Failure{
			EventID:  letter.EventID,
			Stream:   letter.Stream,
			Key:      letter.Key,
			Type:     letter.Type,
			Group:    letter.Group,
			State:    string(fate.Dead),
			Attempts: letter.Attempts,
			Error:    letter.Error,
		})
	}
	return failures, err
}

// describe returns lines that say what is left, to end the message of a failed test.
func (s *Stack) describe() string {
	var text strings.Builder
	for _, c := range s.consumers {
		if err := c.replica.Ready(); err != nil {
			fmt.Fprintf(&text, "\nthe consumer of group %q is not ready: %v", c.replica.Group, err)
		}
	}
	failures, others, err := s.findLeftovers()
	if err != nil {
		fmt.Fprintf(&text, "\nwhere the events are is unknown: %v", err)
	}
	writeList(&text, failures)
	writeList(&text, others)
	return text.String()
}

func writeList[T fmt.Stringer](text *strings.Builder, items []T) {
	for _, item := range items[:min(len(items), linesPerList)] {
		fmt.Fprintf(text, "\n%s", item)
	}
	if len(items) > linesPerList {
		fmt.Fprintf(text, "\nand %d more", len(items)-linesPerList)
	}
}

func (e openEvent) String() string {
	text := fmt.Sprintf("%s is %s in group %q", nameEvent(e.id, e.stream, e.key, e.eventType), e.State, e.Group)
	switch {
	case e.IsPaused:
		return text + ", which is paused"
	case e.HeldBy != "":
		return fmt.Sprintf("%s, behind the dead letter %q", text, e.HeldBy)
	case e.Reason != "":
		return text + ": " + e.Reason
	default:
		return text
	}
}
