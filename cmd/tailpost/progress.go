package main

import (
	"fmt"
	"sync/atomic"
	"time"
)

// A progress says every two seconds that work is still going on, so that a slow command never seems to hang.
type progress struct {
	// share is how much of the work is done, from 0 to 1. It is nil for work that cannot tell.
	share   atomic.Pointer[float64]
	stopped chan struct{}
}

// startProgress takes a word like "counting". The caller must call stop, before it prints a result or asks.
func (c *call) startProgress(doing string) *progress {
	p := &progress{stopped: make(chan struct{})}
	began := time.Now()
	go func() {
		ticker := time.NewTicker(2 * time.Second)
		defer ticker.Stop()
		for {
			select {
			case <-p.stopped:
				return
			case <-ticker.C:
				c.tell("%s… %s%s", doing, time.Since(began).Round(time.Second), p.percentage())
			}
		}
	}()
	return p
}

func (p *progress) set(share float64) { p.share.Store(&share) }

func (p *progress) stop() { close(p.stopped) }

func (p *progress) percentage() string {
	share := p.share.Load()
	if share == nil {
		return ""
	}
	return fmt.Sprintf(", %.0f%%", *share*100)
}
