// Package metric registers Prometheus collectors on a caller's registry.
package metric

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// A Set registers collectors, and keeps the first error. With no Registerer it does nothing.
type Set struct {
	Registerer prometheus.Registerer
	Err        error
	// added has the collectors that this Set has registered.
	added []prometheus.Collector
}

// Add returns the collector to use: c, or its twin if the registry already has one, as it does
// when a process runs several consumers.
func Add[C prometheus.Collector](s *Set, c C) C {
	if s.Registerer == nil || s.Err != nil {
		return c
	}
	err := s.Registerer.Register(c)
	if twin, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := twin.ExistingCollector.(C); ok {
			return existing
		}
	}
	s.Err = err
	if err == nil {
		s.added = append(s.added, c)
	}
	return c
}

// Remove unregisters what Add has registered.
func (s *Set) Remove() {
	for _, c := range s.added {
		s.Registerer.Unregister(c)
	}
	s.added = nil
}
