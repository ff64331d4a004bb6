package store

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/tailpost/tailpost/internal/pg/schema"
)

const (
	claimEntrySQL = `
		SELECT tailpost.claim_entry(
		    for_group => $1, for_stream => $2, new_id => $3, key_id => $4::bytea, program => $5, patience_ms => $6)`
	claimEntriesSQL = `
		SELECT tailpost.claim_entries(
		    for_group => $1, for_stream => $2, ids => $3::text[], keys => $4::bytea[], program => $5, patience_ms => $6)`
	claimParkedSQL = `
		SELECT tailpost.claim_parked(
		    for_group => $1, for_stream => $2, ids => $3::text[], keys => $4::bytea[], numbers => $5::bigint[],
		    program => $6, patience_ms => $7)`
	claimLetterSQL = `
		SELECT tailpost.claim_letter(
		    for_group => $1, for_stream => $2, letter_id => $3, own_id => $4, program => $5, patience_ms => $6)`
	lookUpSQL = `SELECT tailpost.look_up(for_group => $1, for_stream => $2, ids => $3::text[], keys => $4::bytea[])`
)

// claimStatement returns the statement that claims the items. To claim a parked event or a dead letter also deletes it.
func (p *Postgres) claimStatement(items []Item) statement {
	// If this process freezes, Postgres ends the transaction after so long, and a successor can go on.
	patience := (p.Timeout + 2*time.Second).Milliseconds()
	first := &items[0]
	switch {
	case first.Place == Parked:
		return statement{sql: claimParkedSQL, args: []any{
			p.Group, p.Stream, column(items, eventID), column(items, p.keyID), column(items, rowNumber),
			schema.Latest, patience,
		}}
	case first.Place == Dead:
		return statement{sql: claimLetterSQL, args: []any{
			p.Group, p.Stream, first.Row.ID, first.Decoded.ID, schema.Latest, patience,
		}}
	case len(items) == 1:
		return statement{sql: claimEntrySQL, args: []any{
			p.Group, p.Stream, first.Decoded.ID, p.keyID(first), schema.Latest, patience,
		}}
	default:
		return statement{sql: claimEntriesSQL, args: []any{
			p.Group, p.Stream, column(items, eventID), column(items, p.keyID), schema.Latest, patience,
		}}
	}
}

// Look implements Store.
func (p *Postgres) Look(ctx context.Context, items []Item) ([]Verdict, error) {
	if items[0].Place == InStream {
		args := []any{p.Group, p.Stream, column(items, eventID), column(items, p.keyID)}
		return p.runDurably(ctx, statement{sql: lookUpSQL, args: args})
	}
	// The only way to look at a stored event is to claim it, and roll that back.
	claim := p.claimStatement(items)
	claim.isTrial = true
	return p.runDurably(ctx, claim)
}

// keyID identifies the queue in which the item waits, or would. An event without a key has a queue to itself.
func (p *Postgres) keyID(item *Item) []byte {
	if item.Place == Parked {
		return []byte(item.Row.KeyID)
	}
	name := "key:" + item.Key
	if item.Key == "" {
		name = "event:" + item.Decoded.ID
	}
	sum := sha256.Sum256([]byte(p.Group + "\x00" + p.Stream + "\x00" + name))
	return sum[:16]
}
