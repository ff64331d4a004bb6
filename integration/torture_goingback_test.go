package integration

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/relay"
)

// In this torture the database of group billing keeps going back in time (P12). Its handlers write an invoice for each
// order, and a second service mails those. In the end each order must have been billed once and mailed once, in order.
type goingBack struct {
	*torture
	// billing is the group's database, which may be that of the producers too.
	billing *rewindable
	mail    *invoiceMailer
}

func TestLocalTortureTakesASharedDatabaseBack(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	billing := e.withRewindableDatabase(tortureSettings...)
	runGoingBack(billing.env, billing)
}

func TestLocalTortureTakesAConsumersOwnDatabaseBack(t *testing.T) {
	e := newEnv(t)
	e.exec(ledgerSchema)
	runGoingBack(e, e.withRewindableDatabase(tortureSettings...))
}

// runGoingBack is given the producers' database and billing's, which may be the same.
func runGoingBack(source *env, billing *rewindable) {
	seed := pickTortureSeed(source.T)
	g := startGoingBack(source, billing, seed)
	g.dealAll(seed, g.processFaults(), g.serverFaults())
	g.untilFlowing()
	g.killProducers()

	if !g.isShared() {
		g.copyLedgerTo(billing.env)
	}
	billing.checkOrders()
	g.copyLedgerTo(g.mail.env)
	g.mail.check()
	g.untilStatusSaysDone()
	g.stopCleanly()
	g.Logf("%d orders", g.count(`ledger WHERE stream = 'orders'`))
}

func startGoingBack(source *env, billing *rewindable, seed uint64) *goingBack {
	g := &goingBack{torture: &torture{env: source, faultLog: newFaultLog()}, billing: billing}
	billing.exec(ledgerSchema)
	billing.exec(`INSERT INTO invoicing DEFAULT VALUES`)
	// Entries are kept so briefly that what is lost is sometimes still in Redis, and sometimes only in the outbox.
	source.set("orders", relay.StreamSettings{Shards: 3, Keep: 2 * time.Second})
	source.tailpost("group", "create", "orders", "billing")
	billing.exec(`CHECKPOINT`) // so that no crash takes the setting-up back

	g.mail = source.withNewDatabase().startInvoiceMailer()
	g.newestArrival = g.mail.newestOrder
	g.producers = source.castProducers(1, seed)
	g.relays = source.castRelays("relay", 2)
	if !g.isShared() {
		g.relays = append(g.relays, billing.castRelays("invoice-relay", 1)...)
	}
	g.consumers = billing.castConsumers(2, child{})
	g.background(billing.mendLetters)
	g.untilFlowing()
	return g
}

func (g *goingBack) isShared() bool { return g.env == g.billing.env }

func (g *goingBack) processFaults() []fault {
	return []fault{
		{"a relay ends", surely((*torture).endRelay)},
		{"a consumer is killed", surely((*torture).killConsumer)},
		{"a consumer freezes", surely((*torture).freezeConsumer)},
		{"a network is cut", (*torture).cutNetwork},
		{"Redis is flushed", (*torture).flushRedis},
	}
}

// serverFaults are those that use the test's own connections to Postgres, and so must not overlap.
func (g *goingBack) serverFaults() []fault {
	return []fault{
		{"a standby that is behind is promoted", g.takeBack((*rewindable).keepStandbyBehind)},
		{"a crash loses writes that were never synced", g.takeBack((*rewindable).stopSyncing)},
		{"a dump is restored", g.takeBack((*rewindable).takeDump)},
		{"Postgres crashes", surely(func(*torture, *rand.Rand) { g.billing.restart() })},
		{"orders changes its shard count", surely((*torture).reshardOrders)},
	}
}

// takeBack returns a fault that has taken effect if billing has lost effects.
func (g *goingBack) takeBack(prepare wayBack) func(*torture, *rand.Rand) bool {
	return func(_ *torture, random *rand.Rand) bool {
		goBack := prepare(g.billing)
		atMostKept := g.billing.count("effects")
		linger(random, 5*time.Second)
		lost := g.billing.count("effects") - atMostKept
		g.note("going back by at least %d effects", lost)
		goBack()
		return lost > 0
	}
}

// copyLedgerTo fills the empty ledger of another database, so that its effects can be held against it.
func (g *goingBack) copyLedgerTo(other *env) {
	rows, err := g.db.Query(g.ctx, `SELECT event_id, stream, key, version, type FROM ledger`)
	g.NoError(err)
	defer rows.Close()
	columns := []string{"event_id", "stream", "key", "version", "type"}
	_, err = other.db.CopyFrom(g.ctx, pgx.Identifier{"ledger"}, columns, rows)
	g.NoError(err)
}

// An invoiceMailer reads the invoices. Its database never goes back, and has an effect under the id of each order.
type invoiceMailer struct {
	*env
	mu     sync.Mutex
	newest time.Time
}

func (e *env) startInvoiceMailer() *invoiceMailer {
	e.exec(ledgerSchema)
	m := &invoiceMailer{env: e}
	e.consume(consumerkit.Config{Stream: "invoices", Group: "mail"}, m.send)
	return m
}

func (m *invoiceMailer) send(ctx context.Context, tx pgx.Tx, message consumerkit.Message) error {
	var sent invoice
	if err := json.Unmarshal(message.Payload, &sent); err != nil {
		return err
	}
	m.mu.Lock()
	if sent.OrderedAt.After(m.newest) {
		m.newest = sent.OrderedAt
	}
	m.mu.Unlock()
	_, err := tx.Exec(ctx, insertEffect, sent.Order, message.Key, message.Attempt, "")
	return err
}

func (m *invoiceMailer) newestOrder() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.newest
}

// check allows for mails about orders that the ledger lacks: a shared database loses orders that have been mailed.
func (m *invoiceMailer) check() {
	const unmailedOrders = `(
		SELECT event_id FROM ledger WHERE stream = 'orders' AND type <> 'bad'
		EXCEPT SELECT event_id FROM effects) unmailed`
	m.untilRows(unmailedOrders, 0)
	m.untilAcknowledged("mail", "invoices")
	m.never("P12", doubledEffectsSQL)
	m.never("P12", disorderedEffectsSQL)
	m.Empty(m.letters())
}
