package fleet

import (
	"context"
	"time"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/pg/schema"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/support/pause"
	"github.com/tailpost/tailpost/internal/wire"
)

// A Reading is one database's status, or why there is none.
type Reading struct {
	Name string
	// At is zero, and Err is nil, until the database has first been asked.
	At     time.Time
	Status status.Status
	Err    error
}

func (r Reading) outline() catalog.Outline {
	outline := catalog.Outline{Namespace: wire.Namespace(r.Status.Namespace)}
	for _, stream := range r.Status.Streams {
		outline.Streams = append(outline.Streams, stream.Name)
	}
	return outline
}

// readingPatience is how long a database has to give its status.
const readingPatience = 10 * time.Second

func readStatus(ctx context.Context, servers status.Servers) (status.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, readingPatience)
	defer cancel()
	// The schema's version explains a missing table better than the query that misses it.
	version, err := schema.Version(ctx, servers.DB)
	if err == nil && version != schema.Latest {
		err = schema.Check(ctx, servers.DB)
	}
	if err != nil {
		return status.Status{}, err
	}
	return servers.Status(ctx)
}

// keepReading keeps the member's reading fresh, for as long as someone watches the fleet.
func (m *member) keepReading(ctx context.Context) {
	wasReady := false
	for pause.For(ctx, pause.OnBeat(time.Second)) {
		isReady := m.trouble() == nil
		isDue := isReady != wasReady || time.Since(m.latestReading().At) > m.readingPeriod()
		if !isDue || !m.supervisor.isWatched() {
			continue
		}
		wasReady = isReady
		if err := m.supervisor.readings.Wait(ctx); err != nil {
			return
		}
		current, err := readStatus(ctx, m.servers)
		m.mu.Lock()
		m.reading = Reading{Name: m.Name, At: time.Now(), Status: current, Err: err}
		m.mu.Unlock()
	}
}

// readingPeriod is how old a reading may get. It grows with the fleet, so that the cost of watching stays small. A
// database that has work or trouble is read more often than one that is idle.
func (m *member) readingPeriod() time.Duration {
	const shortest, longest = 2 * time.Second, time.Minute
	perDatabase := 300 * time.Millisecond
	reading := m.latestReading()
	if !m.relay.IsIdle() || reading.Err != nil || len(reading.Status.Problems) > 0 {
		perDatabase = 50 * time.Millisecond
	}
	return min(max(time.Duration(m.supervisor.size())*perDatabase, shortest), longest)
}

// latestReading has the reason why the relay was not started, if there is one. Otherwise a reading that is too old to
// be trusted, as when nobody has watched for a while, counts as none.
func (m *member) latestReading() Reading {
	const tooOld = 3 * time.Minute
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.refusal != nil:
		return Reading{Name: m.Name, At: time.Now(), Err: m.refusal}
	case time.Since(m.reading.At) > tooOld:
		return Reading{Name: m.Name}
	}
	return m.reading
}

func (s *Supervisor) size() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.members)
}
