package store

import (
	"context"

	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
)

const parkSQL = `
	SELECT tailpost.park(
	    for_subscription => $1,
	    hold_keys        => $2,
	    ids              => $3::text[],
	    fingerprints     => $4::bigint[],
	    keys             => $5::bytea[],
	    whole_keys       => $6::bytea[],
	    routes           => $7::bigint[],
	    waits_ms         => $8::bigint[],
	    entry_ids        => $9::text[],
	    shown_keys       => $10::text[],
	    types            => $11::text[],
	    entries          => $12::bytea[],
	    failures         => $13::bigint[],
	    strike_counts    => $14::bigint[],
	    errors           => $15::text[],
	    refundables      => $16::bigint[],
	    outage_starts_ms => $17::bigint[],
	    troubles         => $18::text[],
	    trouble_types    => $19::text[])`

// Park implements Store.
func (p *Postgres) Park(ctx context.Context, items []Item) ([]Verdict, error) {
	entryBytes := 0
	for i := range items {
		entryBytes += items[i].Fields.Size()
	}
	return p.runDurably(ctx, statement{sql: parkSQL, entryBytes: entryBytes, args: []any{
		p.Subscription.ID,
		p.holdsKeys(),
		column(items, eventID),
		column(items, fingerprint),
		column(items, p.keyID),
		column(items, wholeKey),
		column(items, route),
		column(items, waitMillis),
		column(items, entryName),
		column(items, storableKey),
		column(items, storableType),
		column(items, packedFields),
		column(items, failures),
		column(items, strikes),
		column(items, lastError),
		column(items, refundable),
		column(items, outageStartMillis),
		column(items, trouble),
		column(items, troubleType),
	}})
}

const burySQL = `
	SELECT tailpost.bury(
	    for_subscription => $1,
	    dead_id          => $2,
	    dead_fingerprint => $3::bigint,
	    key_id           => $4::bytea,
	    number           => $5,
	    hold             => $6,
	    whole_key        => $7::bytea,
	    key_route        => $8,
	    shown_key        => $9,
	    event_type       => $10,
	    entry            => $11,
	    cause            => $12,
	    failures         => $13,
	    entry_fields     => $14::bytea[],
	    overtakable      => $15)`

// Bury implements Store.
func (p *Postgres) Bury(ctx context.Context, item Item) (Verdict, error) {
	letter := p.Letter(item)
	verdicts, err := p.runDurably(ctx, statement{sql: burySQL, entryBytes: item.Fields.Size(), args: []any{
		p.Subscription.ID,
		eventID(&item),
		item.Fingerprint,
		p.keyID(&item),
		item.Row.Number,
		p.holdsKeyOf(item),
		wholeKey(&item),
		route(&item),
		letter.Key,
		letter.Type,
		letter.EntryID,
		letter.Error,
		letter.Attempts,
		letter.Fields.Bytes(),
		letter.MayBeOvertaken,
	}})
	if err != nil {
		return 0, err
	}
	return verdicts[0], nil
}

// The function returns nothing, which the cast turns into an empty list of verdicts.
const saveTriesSQL = `
	SELECT tailpost.note(
	    ids              => $1::text[],
	    keys             => $2::bytea[],
	    numbers          => $3::bigint[],
	    waits_ms         => $4::bigint[],
	    failures         => $5::bigint[],
	    strike_counts    => $6::bigint[],
	    errors           => $7::text[],
	    marks            => $8::text[],
	    refundables      => $9::bigint[],
	    outage_starts_ms => $10::bigint[],
	    troubles         => $11::text[],
	    trouble_types    => $12::text[])::text`

// SaveTries implements Store.
func (p *Postgres) SaveTries(ctx context.Context, items []Item, isLast bool) error {
	if items[0].Place == Dead {
		ctx, cancel := context.WithTimeout(ctx, p.Statement)
		defer cancel()
		err := p.letters().Update(ctx, p.Letter(items[0]), isLast)
		return p.explain(err)
	}
	_, err := p.runDurably(ctx, statement{sql: saveTriesSQL, args: []any{
		column(items, eventID),
		column(items, p.keyID),
		column(items, rowNumber),
		column(items, waitMillis),
		column(items, failures),
		column(items, strikes),
		column(items, lastError),
		column(items, runMode),
		column(items, refundable),
		column(items, outageStartMillis),
		column(items, trouble),
		column(items, troubleType),
	}})
	return err
}

func (p *Postgres) letters() deadletter.Postgres {
	return deadletter.Postgres{DB: p.db, Namespace: p.Namespace}
}
