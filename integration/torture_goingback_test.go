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
	// rewinding is billing's database.
	rewinding *rewindable
	mail      *invoiceMailer
}

func TestLocalTortureTakesASharedDatabaseBack(t *testing.T) {
	e := bareEnv(t).withNewRedis()
	billing := e.withRewindableDatabase(tortureSettings...)
	runGoingBack(billing.env, billing)
}

func TestLocalTortureTakesAConsumersOwnDatabaseBack(t *testing.T) {
	e := newEnv(t)
	runGoingBack(e, e.withRewindableDatabase(tortureSettings...))
}

// runGoingBack is given the first source's database and billing's, which may be the same.
func runGoingBack(source *env, billing *rewindable) {
	// The other kinds of handler stop the group when its database goes back, until an operator lets it go on.
	s := drawSetup(source.T, pgxHandler, sqlHandler)
	s.hasOwnDatabase = source != billing.env
	s.cleansUp = false // What the database loses must still be in the outbox.
	g := startGoingBack(source, billing, s)
	defer g.keepEvidence()
	g.dealAll(
		schedule{faults: actorFaults, rest: 500 * time.Millisecond},
		schedule{faults: briefFaults, rest: 100 * time.Millisecond},
		schedule{faults: []fault{{"Redis is flushed", (*torture).flushRedis}}, rest: 20 * time.Second},
		schedule{faults: g.serverFaults(), rest: 3 * time.Second},
		schedule{faults: rewindCommands, rest: 10 * time.Second, areCommands: true},
	)
	g.untilFlowing()
	g.killProducers()

	g.checkOrders()
	g.mail.check(g.torture)
	g.untilStatusSaysDone()
	g.stopCleanly()
}

// rewindCommands are the operator's commands whose outcome can be checked although the database may take them back.
var rewindCommands = []fault{
	{"orders is replayed", (*torture).replayOrders},
	{"parked events are tried at once", (*torture).hurryParked},
}

func startGoingBack(source *env, billing *rewindable, s setup) *goingBack {
	w := &torture{env: source, setup: s, sources: []*env{source}, billing: billing.env}
	if s.sources == 2 {
		w.sources = append(w.sources, source.withNewDatabase())
	}
	// Entries are kept so briefly that what is lost is sometimes still in Redis, and sometimes only in the outbox.
	w.prepare(relay.StreamSettings{Keep: 2 * time.Second})
	billing.exec(`INSERT INTO invoicing DEFAULT VALUES`)
	billing.exec(`CHECKPOINT`) // so that no crash takes the setting-up back

	mail := w.startInvoiceMailer()
	w.newestArrival = mail.newestOrder
	w.castProducers(1)
	w.castRelays()
	if s.hasOwnDatabase {
		w.relays = append(w.relays, billing.castRelay("invoice-relay"))
	}
	w.castConsumers(2)
	w.background(w.mendLetters)
	w.background(w.watchBilling)
	w.untilFlowing()
	return &goingBack{torture: w, rewinding: billing, mail: mail}
}

// serverFaults are those that use the test's own connections to Postgres, and so must not overlap.
func (g *goingBack) serverFaults() []fault {
	return []fault{
		{"a standby that is behind is promoted", g.takeBack((*rewindable).keepStandbyBehind)},
		{"a crash loses writes that were never synced", g.takeBack((*rewindable).stopSyncing)},
		{"a dump is restored", g.takeBack((*rewindable).takeDump)},
		{"Postgres crashes", surely(func(*torture, *rand.Rand) { g.rewinding.restart() })},
		{"orders changes its shard count", surely((*torture).reshardOrders)},
	}
}

// takeBack returns a fault that has taken effect if billing has lost effects.
func (g *goingBack) takeBack(prepare wayBack) func(*torture, *rand.Rand) bool {
	return func(_ *torture, random *rand.Rand) bool {
		goBack := prepare(g.rewinding)
		atMostKept := g.billing.count("effects")
		g.untilBilling()
		linger(random, 4*time.Second)
		lost := g.billing.count("effects") - atMostKept
		g.note("going back by at least %d effects", lost)
		if !g.setup.hasOwnDatabase {
			release := g.keepRelaysRunning()
			defer release()
		}
		goBack()
		return lost > 0
	}
}

// keepRelaysRunning keeps other faults from the relays. One that is frozen while its database goes back could append
// lost orders after the group has looked for them.
func (g *goingBack) keepRelaysRunning() (release func()) {
	for _, a := range g.relays {
		a.inUse.Lock()
	}
	return func() {
		for _, a := range g.relays {
			a.inUse.Unlock()
		}
	}
}

// An invoiceMailer reads the invoices. Its database never goes back, and has an effect under the id of each order.
type invoiceMailer struct {
	*env
	mu     sync.Mutex
	newest time.Time
}

func (w *torture) startInvoiceMailer() *invoiceMailer {
	e := w.withNewDatabase()
	w.prepareDatabase(e)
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

// check comes after checkOrders, which gives billing all the ledgers.
// It allows for mails about orders that the ledger lacks: a shared database loses orders that have been mailed.
func (m *invoiceMailer) check(w *torture) {
	w.billing.copyLedgerTo(m.env)
	const unmailedOrders = `(
		SELECT event_id FROM ledger WHERE stream = 'orders' AND type <> 'bad'
		EXCEPT SELECT event_id FROM effects) unmailed`
	m.untilRows(unmailedOrders, 0)
	m.untilAcknowledged("mail", w.key("invoices"))
	m.never("P12", doubledEffectsSQL)
	m.never("P12", disorderedEffectsSQL)
	m.Empty(m.letters())
}
