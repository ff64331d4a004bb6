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
	fields := s.parkedFields(ctx, t)
	if fields == nil {
		fields = s.letterFields(ctx, t)
	}
	payload, isFound := fields.Get("payload")
	if !isFound {
		return nil
	}
	return []byte(payload[:min(len(payload), MaxTracedPayload)])
}

const parkedFieldsSQL = `
	SELECT tailpost.unpack(parked.fields)
	FROM tailpost.parked
	JOIN tailpost.waiting ON waiting.id = parked.key_id
	WHERE parked.event_id = $1 AND waiting.stream = $2 AND coalesce(waiting.namespace, $3) = $3
	LIMIT 1`

func (s Servers) parkedFields(ctx context.Context, t Trace) wire.Fields {
	for _, db := range s.databases() {
		packed, err := pg.One(ctx, db, pgx.RowTo[[][]byte], parkedFieldsSQL, t.EventID, t.Stream, string(s.Redis.Namespace))
		if err == nil {
			return wire.FieldsOf(packed)
		}
	}
	return nil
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
