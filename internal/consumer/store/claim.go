package store

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/handler"
	"github.com/tailpost/tailpost/internal/pg/schema"
)

// Each claim checks the ticket, and can be a handler.Opening.
const (
	claimEntrySQL = `
		SELECT tailpost.claim_entry(
		    for_subscription => $1, new_id => $2, new_fingerprint => $3::bigint, key_id => $4::bytea,
		    program => $5, patience_ms => $6, presented => $7)`
	claimEntriesSQL = `
		SELECT CASE WHEN tailpost.check_ticket($7) THEN tailpost.claim_entries(
		    for_subscription => $1, ids => $2::text[], fingerprints => $3::bigint[], keys => $4::bytea[],
		    program => $5, patience_ms => $6) END`
	claimParkedSQL = `
		SELECT CASE WHEN tailpost.check_ticket($7) THEN tailpost.claim_parked(
		    for_subscription => $1, ids => $2::text[], keys => $3::bytea[], numbers => $4::bigint[],
		    program => $5, patience_ms => $6) END`
	claimLetterSQL = `
		SELECT CASE WHEN tailpost.check_ticket($7) THEN tailpost.claim_letter(
		    for_subscription => $1, letter_id => $2, own_id => $3, own_fingerprint => $4::bigint,
		    program => $5, patience_ms => $6) END`
	lookUpSQL = `
		SELECT tailpost.look_up(
		    for_subscription => $1, ids => $2::text[], fingerprints => $3::bigint[], keys => $4::bytea[])`
)

// claimStatement returns the statement that claims the items. To claim a parked event or a dead letter also deletes it.
func (p *Postgres) claimStatement(items []Item) statement {
	var claim statement
	first := &items[0]
	subscription := p.Subscription.ID
	switch {
	case first.Place == Parked:
		claim.sql = claimParkedSQL
		claim.args = []any{subscription, column(items, eventID), column(items, p.keyID), column(items, rowNumber)}
	case first.Place == Dead:
		claim.sql = claimLetterSQL
		claim.args = []any{subscription, first.Row.ID, first.Decoded.ID, first.Fingerprint}
	case len(items) == 1:
		claim.sql = claimEntrySQL
		claim.args = []any{subscription, first.Decoded.ID, first.Fingerprint, p.keyID(first)}
	default:
		claim.sql = claimEntriesSQL
		claim.args = []any{subscription, column(items, eventID), column(items, fingerprint), column(items, p.keyID)}
	}
	// If this process freezes, Postgres ends the transaction after so long, and a successor can go on.
	patience := (p.Timeout + 2*time.Second).Milliseconds()
	claim.args = append(claim.args, schema.Latest, patience, p.Subscription.Ticket.Text)
	return claim
}

// opening returns the claim with which a handler's transaction begins.
func (p *Postgres) opening(items []Item) handler.Opening {
	claim := p.claimStatement(items)
	if p.CallsOutside {
		// The commit must wait for the disk, whatever the pool's default is.
		claim.sql += `, tailpost.commit_durably()`
	}
	return handler.Opening{SQL: claim.sql, Args: claim.args}
}

// Look implements Store.
func (p *Postgres) Look(ctx context.Context, items []Item) ([]Verdict, error) {
	if items[0].Place == InStream {
		args := []any{p.Subscription.ID, column(items, eventID), column(items, fingerprint), column(items, p.keyID)}
		return p.runDurably(ctx, statement{sql: lookUpSQL, args: args, onlyReads: true})
	}
	// The only way to look at a stored event is to claim it, and roll that back.
	claim := p.claimStatement(items)
	claim.isTrial = true
	return p.runDurably(ctx, claim)
}
