package status

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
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
func (s Servers) ListLetters(ctx context.Context, f deadletter.Filter, limit int) ([]deadletter.Letter, error) {
	letters := []deadletter.Letter{}
	for _, place := range s.Letters() {
		some, err := place.List(ctx, f, limit)
		if err != nil {
			return nil, err
		}
		letters = append(letters, some...)
	}
	slices.SortStableFunc(letters, func(a, b deadletter.Letter) int { return a.DiedAt.Compare(b.DiedAt) })
	return letters[:min(len(letters), limit)], nil
}

// Causes sums the dead letters up, with the most common cause first.
func (s Servers) Causes(ctx context.Context, f deadletter.Filter) ([]deadletter.Cause, error) {
	causes := []deadletter.Cause{}
	for _, place := range s.Letters() {
		some, err := place.Causes(ctx, f)
		if err != nil {
			return nil, err
		}
		for _, cause := range some {
			cause.ID = causeID(cause.Cause)
			causes = append(causes, cause)
		}
	}
	slices.SortFunc(causes, func(a, b deadletter.Cause) int {
		return cmp.Or(
			cmp.Compare(b.Letters, a.Letters),
			cmp.Compare(a.Stream, b.Stream),
			cmp.Compare(a.Group, b.Group),
			cmp.Compare(a.Cause, b.Cause))
	})
	return causes, nil
}

// causeID is short enough to type, and can stand in a link without giving the error's text away.
func causeID(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}

// WithCause narrows a filter to a cause, given by its id or its text.
func (s Servers) WithCause(ctx context.Context, f deadletter.Filter, idOrText string) (deadletter.Filter, error) {
	if idOrText == "" {
		return f, nil
	}
	causes, err := s.Causes(ctx, f)
	f.Cause = idOrText
	for _, cause := range causes {
		if cause.ID == idOrText {
			f.Cause = cause.Cause
			break
		}
	}
	return f, err
}
