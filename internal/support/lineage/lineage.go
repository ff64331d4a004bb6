// Package lineage carries the ids of the event that is being handled to the events that its handler writes.
package lineage

import (
	"cmp"
	"context"
)

// The names of the headers.
const (
	Causation   = "causation_id"
	Correlation = "correlation_id"
)

// A Cause is an event that is being handled, and the first of its chain.
type Cause struct{ ID, Correlation string }

type key struct{}

// With returns the context for the handler of an event with this id and these headers.
func With(ctx context.Context, id string, headers map[string]string) context.Context {
	return context.WithValue(ctx, key{}, Cause{id, cmp.Or(headers[Correlation], id)})
}

// From reports whether ctx is a handler's.
func From(ctx context.Context) (Cause, bool) {
	cause, ok := ctx.Value(key{}).(Cause)
	return cause, ok
}
