package status

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
)

// ScopeOf returns the scope in which a filter can match.
func ScopeOf(f deadletter.Filter) Scope {
	scope := Scope{Group: f.Group}
	if f.Stream != "" {
		scope.Streams = []string{f.Stream}
	}
	return scope
}

// ListLetters returns up to limit dead letters, oldest first.
func (a Servers) ListLetters(ctx context.Context, f deadletter.Filter, limit int) ([]deadletter.Letter, error) {
	letters := []deadletter.Letter{}
	for _, store := range a.Letters() {
		some, err := store.List(ctx, f, limit)
		if err != nil {
			return nil, err
		}
		letters = append(letters, some...)
	}
	slices.SortStableFunc(letters, func(a, b deadletter.Letter) int { return a.DiedAt.Compare(b.DiedAt) })
	return letters[:min(len(letters), limit)], nil
}

// Causes sums the letters up, with the most common cause first.
func (a Servers) Causes(ctx context.Context, f deadletter.Filter) ([]deadletter.Cause, error) {
	causes := []deadletter.Cause{}
	for _, store := range a.Letters() {
		some, err := store.Causes(ctx, f)
		if err != nil {
			return nil, err
		}
		for _, c := range some {
			c.ID = fmt.Sprintf("%.4x", sha256.Sum256([]byte(c.Cause)))
			causes = append(causes, c)
		}
	}
	slices.SortFunc(causes, func(a, b deadletter.Cause) int {
		return cmp.Or(cmp.Compare(b.Letters, a.Letters), cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Cause, b.Cause))
	})
	return causes, nil
}

// WithCause narrows a filter to a cause, given by its id or its text.
func (a Servers) WithCause(ctx context.Context, f deadletter.Filter, cause string) (deadletter.Filter, error) {
	if cause == "" {
		return f, nil
	}
	causes, err := a.Causes(ctx, f)
	if f.Cause = cause; err == nil {
		if i := slices.IndexFunc(causes, func(c deadletter.Cause) bool { return c.ID == cause }); i >= 0 {
			f.Cause = causes[i].Cause
		}
	}
	return f, err
}

// DeadPayload returns the start of the payload of an event that only its dead letter still has, or nil.
func (a Servers) DeadPayload(ctx context.Context, t Trace) []byte {
	for _, g := range t.Groups {
		for _, store := range a.Letters() {
			if g.State != Dead {
				break
			} else if fields, err := store.Fields(ctx, deadletter.Ref{Stream: t.Stream, Group: g.Name, EventID: t.EventID}); err == nil {
				payload, _ := fields.Get("payload")
				return []byte(payload[:min(len(payload), 64<<10)])
			}
		}
	}
	return nil
}
