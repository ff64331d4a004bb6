package web

import (
	"slices"
	"sync"
)

// A submission is the posting of one confirmation's form. A browser may post a form twice, as on a double click.
type submission struct {
	token string
	// ended is closed once result and err are set.
	ended  chan struct{}
	result result
	err    error
}

// submissions remembers the latest ones, so that each is carried out once.
type submissions struct {
	mu     sync.Mutex
	latest []*submission
}

const maxSubmissions = 1000

// begin returns the token's submission. If that is new, the caller must carry it out and end it.
func (s *submissions) begin(token string) (found *submission, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier := s.find(token); earlier != nil {
		return earlier, false
	}
	if len(s.latest) == maxSubmissions {
		s.latest = slices.Delete(s.latest, 0, 1)
	}
	added := &submission{token: token, ended: make(chan struct{})}
	s.latest = append(s.latest, added)
	return added, true
}

// end records what came of a submission.
func (s *submissions) end(ending *submission, r result, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ending.result = r
	ending.err = err
	close(ending.ended)
}

// errorOf says why a submission failed. Only the relay that carried it out knows that.
func (s *submissions) errorOf(token string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.find(token)
	if found == nil || found.err == nil {
		return "the reason is in the log of the relay that was asked"
	}
	return found.err.Error()
}

// find needs the lock. It returns nil if the token is unknown.
func (s *submissions) find(token string) *submission {
	for _, candidate := range s.latest {
		if candidate.token == token {
			return candidate
		}
	}
	return nil
}
