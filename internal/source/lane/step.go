package lane

import (
	"time"

	"github.com/tailpost/tailpost/internal/wire"
)

// An Input is something that has happened: one of the types below, or a Reply.
type Input interface{ isInput() }

// A Page is the next chunk of the main path.
type Page struct {
	wire.Chunk
	// Skipped are streams whose events were left out, since they have a backlog that would delay the others.
	Skipped []string
}

// CatchUp says that the time in Plan.CatchUpAt has come.
type CatchUp struct{}

// ReadDone is the result of the Read that a plan has asked for.
type ReadDone struct {
	Chunk wire.Chunk
	Err   error
}

// Tick comes once in every Timings.UpkeepTick.
type Tick struct{}

// Memory is what Redis has said about its memory. It may come at any time.
type Memory struct {
	NearlyFull bool
	Evicting   bool
}

// Stopping abandons whatever was under way, and asks for a last save. It may come at any time.
type Stopping struct{}

func (Page) isInput()     {}
func (CatchUp) isInput()  {}
func (ReadDone) isInput() {}
func (Tick) isInput()     {}
func (Memory) isInput()   {}
func (Stopping) isInput() {}

// Step takes in what has happened.
func (t *Table) Step(now time.Time, input Input) {
	t.now = now
	switch input := input.(type) {
	case Page:
		t.advance(input)
	case CatchUp:
		t.catchUp()
	case ReadDone:
		t.deliverRead(input)
	case Tick:
		t.upkeep()
	case Memory:
		t.memory = input
	case Stopping:
		t.agenda = agenda{}
		t.agenda.add(t.save)
	case Reply:
		t.agenda.answer(input)
	}
}

// A Plan is what the caller is to do now.
type Plan struct {
	// News and Deliveries are what has happened since the last plan, for the log and the metrics.
	News       []News
	Deliveries []Delivery

	// Read, unless nil, is to be started in the background before the call is made. A ReadDone ends it.
	Read *Read
	// Call, unless nil, is to be made now.
	Call Call
	// Err, unless nil, ends the term: Postgres has failed at something that the table cannot go on without.
	Err error

	// TakesPages reports whether an idle table may be given a Page.
	TakesPages bool
	// CatchUpAt, unless zero, is when to give an idle table a CatchUp.
	CatchUpAt time.Time
}

// Plan goes on until the table needs a server or has nothing left to do.
func (t *Table) Plan(now time.Time) Plan {
	t.now = now
	t.agenda.run()

	plan := t.plan
	t.plan = Plan{}
	plan.Call = t.agenda.call
	plan.Err = t.agenda.err
	if plan.Call == nil && plan.Err == nil {
		plan.TakesPages = !t.mainPathWaits
		plan.CatchUpAt = t.nextCatchUp()
	}
	return plan
}
