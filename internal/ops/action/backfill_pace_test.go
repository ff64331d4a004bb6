package action

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailpost/tailpost/internal/ops/status"
)

func TestBackfillKeepsTheSlowestGroupWithinHalfOfMaxLen(t *testing.T) {
	quick := &status.Group{Name: "quick", Lag: 1}
	slow := &status.Group{Name: "slow", Lag: 30, Pending: 10}
	silent := &status.Group{Name: "silent", Unknown: status.Figures{status.Lag}}
	for name, c := range map[string]struct {
		stream  status.Stream
		room    int64
		waiting string
	}{
		"nothing is behind":   {room: 50},
		"a group is behind":   {stream: status.Stream{Groups: []*status.Group{quick, slow}, Backlog: 4}, room: 6},
		"it is at the limit":  {stream: status.Stream{Groups: []*status.Group{slow, quick}, Backlog: 10}, waiting: `"slow"`},
		"a lag is unknown":    {stream: status.Stream{Groups: []*status.Group{silent}}, waiting: "unknown"},
		"the backlog is":      {stream: status.Stream{Unknown: status.Figures{status.Backlog}}, waiting: "unknown"},
		"there is no relay":   {stream: status.Stream{State: status.NoRelay, Backlog: 50}, waiting: "no relay"},
		"the stream is held":  {stream: status.Stream{State: status.Held, Backlog: 50}, waiting: "held"},
		"the relay is behind": {stream: status.Stream{Backlog: 70}, waiting: "70 events"},
	} {
		c.stream.Settings.MaxLen = 100
		room, waiting := roomIn(&c.stream)
		assert.Equal(t, c.room, room, name)
		assert.Contains(t, waiting, c.waiting, name)
		assert.Equal(t, room == 0, waiting != "", name)
	}
}
