// Package lineage ties the events that a handler writes to the event that it handles. They inherit headers from that
// cause, and derive their ids from it, so that a handler which runs again writes the same ids.
//
// In the handler's transaction a trigger does both, from the Setting. The context carries the headers alone to
// outbox.Write in any other transaction.
package lineage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/google/uuid"

	"github.com/tailpost/tailpost/internal/support/audience"
	"github.com/tailpost/tailpost/internal/wire"
)

// The names of the headers.
const (
	Causation   = "causation_id"
	Correlation = "correlation_id"
)

// A Subscription is one group of one stream, as far as the events that its handler writes are concerned.
type Subscription struct {
	// ID is that of its row in the consumer's database.
	ID            int32
	Namespace     wire.Namespace
	Stream, Group string
	// Propagate names the headers that those events inherit.
	Propagate []string
	Tally     *Tally
}

// CheckPropagate refuses what cannot be a Subscription's Propagate.
func CheckPropagate(names []string) error {
	for _, name := range names {
		switch name {
		case "":
			return errors.New("a header in Propagate has an empty name: remove it")
		case audience.Header:
			return fmt.Errorf("header %q would hide the handler's events from other groups: remove it from Propagate", name)
		}
		if err := wire.CheckText("the name of a header in Propagate", name, wire.MaxHeaders); err != nil {
			return err
		}
	}
	return nil
}

// A Cause is what a call of a handler handles.
type Cause struct {
	// ID is the event's, and Correlation that of the first event of its chain. Both are empty for a batch.
	ID, Correlation string
	// Propagated has those of the event's headers that Subscription.Propagate names.
	Propagated map[string]string
	Tally      *Tally

	seed           [16]byte
	subscriptionID int32
}

// CauseOfBatch returns the cause for a handler of batches. A batch is no one event, even if it happens to hold one.
func (s Subscription) CauseOfBatch() *Cause { return &Cause{Tally: s.Tally} }

// CauseOf returns the cause for the handler of this event.
func (s Subscription) CauseOf(event wire.Event) *Cause {
	cause := &Cause{
		ID:             wire.MakeStorable(event.ID, wire.MaxHeaders),
		Correlation:    wire.MakeStorable(cmp.Or(event.Headers[Correlation], event.ID), wire.MaxHeaders),
		Tally:          s.Tally,
		seed:           s.seedOf(event),
		subscriptionID: s.ID,
	}
	for _, name := range s.Propagate {
		value, ok := event.Headers[name]
		if !ok {
			continue
		}
		if cause.Propagated == nil {
			cause.Propagated = map[string]string{}
		}
		cause.Propagated[name] = wire.MakeStorable(value, wire.MaxHeaders)
	}
	return cause
}

// timeBytes is how much of a seed begins each id that is derived from it. In a UUIDv7 it is the time, to 256 ms.
const timeBytes = 5

// seedOf returns what the ids are derived from. It must never change: a rerun may follow an upgrade.
func (s Subscription) seedOf(event wire.Event) (seed [16]byte) {
	parts := [][]byte{[]byte(s.Namespace), []byte(s.Stream), []byte(s.Group), []byte(event.ID)}
	isDerived := wire.IsDerivedID(event.ID)
	if !isDerived {
		// Another event may reuse the id, and must not cause the same ids. An event with a derived id is the same
		// whatever it holds, since it may come from a rerun itself.
		parts = append(parts, []byte(event.Key), []byte(event.Type), event.Payload)
	}
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		hash.Write(part)
	}
	copy(seed[:], hash.Sum(nil))

	// Indexes stay compact if the ids of one time sort together.
	id, err := uuid.Parse(event.ID)
	if err == nil && (isDerived || id.Version() == 7) {
		copy(seed[:timeBytes], id[:])
	}
	return seed
}

// IsBatch reports whether there is no one event to inherit from.
func (c *Cause) IsBatch() bool { return c.ID == "" }

// Setting returns the value of tailpost.cause for the handler's transaction. It is ASCII, and so the same
// in every encoding. The migration that adds tailpost.inherit describes it.
func (c *Cause) Setting() string {
	if c.IsBatch() {
		return "batch"
	}
	headers := make(map[string]string, len(c.Propagated)+2)
	maps.Copy(headers, c.Propagated)
	headers[Causation] = c.ID
	headers[Correlation] = c.Correlation
	encoded, _ := json.Marshal(headers) //nolint:errchkjson // strings always encode
	return hex.EncodeToString(c.seed[:]) + ":" + base64.StdEncoding.EncodeToString(encoded) + ":" +
		strconv.Itoa(int(c.subscriptionID))
}

type causeKey struct{}

// With returns the context for a call of a handler.
func With(ctx context.Context, cause *Cause) context.Context {
	return context.WithValue(ctx, causeKey{}, cause)
}

// From returns the cause, or nil if ctx is not a handler's.
func From(ctx context.Context) *Cause {
	cause, _ := ctx.Value(causeKey{}).(*Cause)
	return cause
}
