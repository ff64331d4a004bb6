package consumerkit

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// A Mux calls a different handler for each type of event. Add the handlers with [On], and then pass [Mux.Dispatch]
// to [New] or [NewSQL].
//
// Tx is pgx.Tx or *sql.Tx. The zero value is ready to use.
type Mux[Tx any] struct {
	// IgnoreOthers makes the Mux acknowledge and ignore an event whose type has no handler. By default, such an
	// event fails with an ordinary error. So if a producer starts to send a new type, those events wait, as they
	// would in an outage, until you deploy a handler for them.
	IgnoreOthers bool

	routes map[string]func(context.Context, Tx, Message) error
}

// On adds the handler for one type of event. The Mux decodes the event's payload from JSON, and passes it to
// handle. If the payload cannot be decoded, the attempt fails with an ordinary error.
//
// Add all handlers before the consumer runs. On panics if handle is nil, or if the type already has a handler.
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

// Dispatch calls the handler that was added for the event's type. Pass it to [New] or [NewSQL] as the consumer's
// handler.
func (mux *Mux[Tx]) Dispatch(ctx context.Context, tx Tx, m Message) error {
	if handle := mux.routes[m.Type]; handle != nil {
		return handle(ctx, tx, m)
	}
	if mux.IgnoreOthers {
		return nil
	}
	return fmt.Errorf("no route for type %q: add one with On, or set IgnoreOthers", m.Type)
}

// JSON returns a [Handler] that decodes each payload from JSON and passes it to handle. If a payload cannot be
// decoded, the attempt fails with an ordinary error. The error is not permanent, because deploying a new version
// of the consumer may fix it.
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
