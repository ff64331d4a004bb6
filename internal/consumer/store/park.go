package store

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/consumer/schedule"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/wire"
)

func wholeKey(it *Item) []byte   { return append([]byte{}, it.Key...) }
func route(it *Item) int64       { return wire.Route([]byte(it.Decoded.Key), []byte(it.Decoded.ID)) }
func attempts(it *Item) int64    { return int64(it.Tries.Failures) }
func strikes(it *Item) int64     { return int64(it.Tries.Strikes) }
func lastError(it *Item) string  { return it.Tries.Error }
func rowNumber(it *Item) int64   { return it.Row.N }
func runningTag(it *Item) string { return string(it.Tries.Running) }

// wait is in milliseconds from now, since the clocks differ. It is negative if there is no due time.
func wait(it *Item) int64 {
	if it.Tries.Due.IsZero() {
		return -1
	}
	return max(time.Until(it.Tries.Due).Milliseconds(), 0)
}

// Park implements Store.
func (p *Postgres) Park(ctx context.Context, items []Item) ([]schedule.Kind, error) {
	verdicts, err := p.transact(ctx, p.scoped(`
		SELECT tailpost.park($1, $2, $3, $4::text[], $5::bytea[], $6::bytea[], $7::bigint[], $8::bigint[], $9::text[], $10::text[],
		    $11::text[], $12::bytea[], $13::bigint[], $14::bigint[], $15::text[])`,
		p.holdsKeys(), column(items, eventID), column(items, p.keyID), column(items, wholeKey), column(items, route), column(items, wait),
		column(items, func(it *Item) string { return it.Row.EntryName }),
		column(items, func(it *Item) string { return wire.MakeStorable(it.Decoded.Key, wire.MaxKey) }),
		column(items, func(it *Item) string { return wire.MakeStorable(it.Decoded.Type, wire.MaxName) }),
		column(items, func(it *Item) []byte { return it.Fields.Pack() }),
		column(items, attempts), column(items, strikes), column(items, lastError)).carrying(items...))
	return kinds(verdicts, schedule.Done), err
}

// Bury implements Store.
func (p *Postgres) Bury(ctx context.Context, item Item) (schedule.Kind, error) {
	l := p.Letter(item)
	bury := p.scoped(`SELECT tailpost.bury($1, $2, $3, $4::bytea, $5, $6, $7::bytea, $8, $9, $10, $11, $12, $13, $14::bytea[], $15)`,
		eventID(&item), p.keyID(&item), item.Row.N, p.holds(item), wholeKey(&item), route(&item),
		l.Key, l.Type, l.EntryID, l.Error, l.Attempts, l.Fields.Bytes(), l.MayBeOvertaken)
	verdict, err := p.transact(ctx, bury.carrying(item))
	if err != nil {
		return schedule.NotRun, err
	}
	return kinds(verdict, schedule.Done)[0], nil
}

// Note implements Store.
func (p *Postgres) Note(ctx context.Context, items []Item, last bool) error {
	if items[0].Place == schedule.Dead {
		ctx, cancel := context.WithTimeout(ctx, p.Statement)
		defer cancel()
		return p.explain(deadletter.Postgres{DB: p.db}.Update(ctx, p.Letter(items[0]), last))
	}
	_, err := p.transact(ctx, statement{sql: `SELECT tailpost.note($1::text[], $2::bytea[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::text[], $8::text[])::text`,
		args: []any{
			column(items, eventID), column(items, p.keyID), column(items, rowNumber), column(items, wait),
			column(items, attempts), column(items, strikes), column(items, lastError), column(items, runningTag),
		}})
	return err
}
