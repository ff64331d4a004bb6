package fleet

import (
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailpost/tailpost/internal/ops/status"
)

var (
	fileOKDesc = prometheus.NewDesc("tailpost_databases_file_ok",
		"1 while every line of the file of databases is being followed.", nil, nil)
	removedDesc = prometheus.NewDesc("tailpost_database_removed",
		"1 for each database that was taken out of the file, and so needs no relay.", []string{"database"}, nil)
)

// gauges reports a Supervisor's latest Report at each scrape. A shared group is reported once, under one database.
type gauges struct{ supervisor *Supervisor }

// Describe implements prometheus.Collector. It describes nothing, because the labels change with the file.
func (gauges) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (g gauges) Collect(out chan<- prometheus.Metric) {
	report := g.supervisor.Report(status.Status.Capped)
	isWorking, removed, fileIsOK := g.supervisor.ownState()

	writers := map[string]*status.GaugeWriter{}
	for _, d := range report.Databases {
		writers[d.Name] = status.NewGaugeWriter(out, d.Name)
		working, isMember := isWorking[d.Name]
		if !isMember {
			continue // It is a faulty line.
		}
		writers[d.Name].WriteWorking(working)
		writers[d.Name].WriteStatus(d.Status)
	}
	for _, shared := range report.Shared {
		// The first by name, so that the series keeps its labels from one scrape to the next.
		writers[slices.Min(shared.Databases)].WriteGroup(shared.Stream, shared.Group)
	}

	for _, name := range removed {
		out <- prometheus.MustNewConstMetric(removedDesc, prometheus.GaugeValue, 1, name)
	}
	fileOK := 0.0
	if fileIsOK {
		fileOK = 1
	}
	out <- prometheus.MustNewConstMetric(fileOKDesc, prometheus.GaugeValue, fileOK)
}

// ownState returns what the process knows without asking a database.
func (s *Supervisor) ownState() (isWorking map[string]bool, removed []string, fileIsOK bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isWorking = map[string]bool{}
	for name, m := range s.members {
		isWorking[name] = m.isWorking.Load()
	}
	return isWorking, slices.Collect(maps.Keys(s.removed)), s.fileErr == nil && len(s.faults) == 0
}
