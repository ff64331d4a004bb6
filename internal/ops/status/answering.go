package status

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// rollCallTimeout is how long a database has to say which one it is.
const rollCallTimeout = 5 * time.Second

// Answering returns Servers without the other databases that are silent, for each of which it returns a gap. Of those
// that are one database under several URLs, it keeps the first. So one that is down hides nothing of the others, and
// nothing is counted twice.
func (s Servers) Answering(ctx context.Context) (Servers, []Gap) {
	databases := s.databases()
	if len(databases) == 1 {
		return s, nil
	}
	answers := callRoll(ctx, databases)

	answering := s
	answering.Sources = nil
	answering.Consumers = nil
	var gaps []Gap
	// If this database is silent, the caller finds that out with its next statement.
	isKept := map[instance]bool{answers[0].instance: true}
	for i := 1; i < len(databases); i++ {
		db, answer := databases[i], answers[i]
		isSource := i <= len(s.Sources)
		switch {
		case answer.err != nil:
			name := Database{DB: db}.Name()
			gaps = append(gaps, Gap{Kind: SilentDatabase, Database: name, Err: answer.err, isSource: isSource})
			answering.sourceIsSilent = answering.sourceIsSilent || isSource
		case isKept[answer.instance]:
			continue
		case isSource:
			answering.Sources = append(answering.Sources, db)
		default:
			answering.Consumers = append(answering.Consumers, db)
		}
		isKept[answer.instance] = true
	}
	return answering, gaps
}

// An answer is what one database said in a roll call.
type answer struct {
	instance instance
	err      error
}

// callRoll asks all the databases at once, so that a silent one does not use up the others' time.
func callRoll(ctx context.Context, databases []*pgxpool.Pool) []answer {
	ctx, cancel := context.WithTimeout(ctx, rollCallTimeout)
	defer cancel()
	answers := make([]answer, len(databases))
	var asking sync.WaitGroup
	for i, db := range databases {
		asking.Go(func() { answers[i].instance, answers[i].err = identify(ctx, db) })
	}
	asking.Wait()
	return answers
}
