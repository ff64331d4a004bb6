package status

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

// StoredPayload returns the start of the payload of an event that only a consumer still has, as a parked event or a dead
// letter. It returns nil if it finds none.
func (s Servers) StoredPayload(ctx context.Context, t Trace) []byte {
	fields := wire.FieldsOf(fromParked[[][]byte](ctx, s, t, "tailpost.unpack(parked.fields)"))
	if len(fields) == 0 {
		fields = s.letterFields(ctx, t)
	}
	payload, isFound := fields.Get("payload")
	if !isFound {
		return nil
	}
	return []byte(payload[:min(len(payload), MaxTracedPayload)])
}

const fromParkedRow = `
	FROM tailpost.parked
	JOIN tailpost.waiting ON waiting.id = parked.key_id
	WHERE parked.event_id = $1 AND waiting.stream = $2 AND coalesce(waiting.namespace, $3) = $3
	LIMIT 1`

// fromParked returns a value of the event's row in any database that has parked it, or else the zero value.
func fromParked[T any](ctx context.Context, s Servers, t Trace, expression string) T {
	sql := "SELECT " + expression + fromParkedRow
	for _, db := range s.databases() {
		found, err := pg.One(ctx, db, pgx.RowTo[T], sql, t.EventID, t.Stream, string(s.Redis.Namespace))
		if err == nil {
			return found
		}
	}
	var none T
	return none
}

func (s Servers) parkedType(ctx context.Context, t Trace) string {
	return fromParked[string](ctx, s, t, "tailpost.readable(parked.type)")
}

func (s Servers) letterFields(ctx context.Context, t Trace) wire.Fields {
	for _, g := range t.Groups {
		if g.State == Applied {
			continue
		}
		ref := deadletter.Ref{Stream: t.Stream, Group: g.Name, EventID: t.EventID}
		for _, place := range s.Letters() {
			fields, err := place.Fields(ctx, ref)
			if err == nil {
				return fields
			}
		}
	}
	return nil
}
