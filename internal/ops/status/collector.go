package status

import (
	"context"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// A Collector reports a Status as gauges at each scrape. Every replica of a relay reports the same values, so a query
// should take their maximum.
type Collector struct {
	mu       sync.Mutex
	subjects []*Subject
}

// A Subject is one of the relays that share a Collector.
type Subject struct {
	// Working is true while the relay works, and false while it stands by.
	Working atomic.Bool
	// Stopped is true once its Run has returned.
	Stopped atomic.Bool

	watcher Watcher
}

func (s *Subject) isWorking() bool { return s.Working.Load() }
func (s *Subject) isStopped() bool { return s.Stopped.Load() }

// database names the relay's database as "host:port/name".
func (s *Subject) database() string {
	config := s.watcher.Servers.DB.Config().ConnConfig
	return net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))) + "/" + config.Database
}

// NewCollector returns one that has yet to watch anything.
func NewCollector() *Collector { return &Collector{} }

// scrapePatience is less than the ten seconds that Prometheus gives a scrape by default.
const scrapePatience = 8 * time.Second

// Watch adds a relay. It takes the place of those that have stopped.
func (c *Collector) Watch(servers Servers) *Subject {
	c.mu.Lock()
	defer c.mu.Unlock()
	subject := &Subject{watcher: Watcher{Servers: servers, Patience: scrapePatience}}
	c.subjects = slices.DeleteFunc(c.subjects, (*Subject).isStopped)
	c.subjects = append(c.subjects, subject)
	return subject
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range describeGauges(nil) {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	relaysByDatabase := map[string][]*Subject{}
	for _, subject := range c.currentSubjects() {
		database := subject.database()
		relaysByDatabase[database] = append(relaysByDatabase[database], subject)
	}

	var collecting sync.WaitGroup
	for database, relays := range relaysByDatabase {
		// This one always names its database, so that an alert can tell which of a job's relays have died.
		NewGaugeWriter(out, database).WriteWorking(slices.ContainsFunc(relays, (*Subject).isWorking))

		w := NewGaugeWriter(out, "")
		if len(relaysByDatabase) > 1 {
			w = NewGaugeWriter(out, database)
		}
		collecting.Go(func() { relays[0].collect(w) })
	}
	collecting.Wait()
}

// currentSubjects returns the relays that are running or, if none is, those that have stopped.
func (c *Collector) currentSubjects() []*Subject {
	c.mu.Lock()
	defer c.mu.Unlock()
	running := slices.DeleteFunc(slices.Clone(c.subjects), (*Subject).isStopped)
	if len(running) > 0 {
		return running
	}
	return slices.Clone(c.subjects)
}

func (s *Subject) collect(w *GaugeWriter) {
	current, err := s.watcher.Status(context.Background())
	if err != nil {
		w.WriteStatus(nil)
		return
	}
	w.WriteStatus(new(current.Capped()))
}
