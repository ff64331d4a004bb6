package consumerkit

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// A Mux routes events by type: New(cfg, mux.Dispatch). Tx is pgx.Tx or *sql.Tx. The zero Mux is ready.
type Mux[Tx any] struct {
	// IgnoreOthers acknowledges an event whose type has no route. By default that is an error like any other,
	// so the events of a type that a newer producer sends wait, as in an outage, until a deploy adds its route.
	IgnoreOthers bool

	routes map[string]func(context.Context, Tx, Message) error
}

// On adds a route, whose handler takes a payload decoded from JSON. A payload that does not decode
// is an error like any other. Add all routes before the consumer runs. On panics if the type has one.
func On[Tx, T any](mux *Mux[Tx], eventType string, handle func(ctx context.Context, tx Tx, m Message, payload T) error) {
	if handle == nil {
		panic(fmt.Sprintf("consumerkit: the handler for type %q is nil", eventType))
	}
	if mux.routes[eventType] != nil {
		panic(fmt.Sprintf("consumerkit: type %q has a route already: call On once for each type", eventType))
	}
	if mux.routes == nil {
		mux.routes = map[string]func(context.Context, Tx, Message) error{}
	}
	mux.routes[eventType] = decoding(handle)
}

// Dispatch is the handler that calls the routes.
func (mux *Mux[Tx]) Dispatch(ctx context.Context, tx Tx, m Message) error {
	if handle := mux.routes[m.Type]; handle != nil {
		return handle(ctx, tx, m)
	}
	if mux.IgnoreOthers {
		return nil
	}
	return fmt.Errorf("no route for type %q: add one with On, or set IgnoreOthers", m.Type)
}

// JSON makes a Handler of one that takes a decoded payload. A payload that does not decode is an
// error like any other, since a deploy may cure it.
func JSON[T any](handle func(ctx context.Context, tx pgx.Tx, m Message, payload T) error) Handler {
	return decoding(handle)
}

func decoding[Tx, T any](handle func(context.Context, Tx, Message, T) error) func(context.Context, Tx, Message) error {
	return func(ctx context.Context, tx Tx, m Message) error {
		var payload T
		if err := json.Unmarshal(m.Payload, &payload); err != nil {
			return fmt.Errorf("decode the payload as %T: %w", payload, err)
		}
		return handle(ctx, tx, m, payload)
	}
}
