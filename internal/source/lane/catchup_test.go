package lane

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/source/batchlog"
	"github.com/tailpost/tailpost/internal/source/catalog"
	"github.com/tailpost/tailpost/internal/window"
	"github.com/tailpost/tailpost/internal/wire"
)

// A lane that reaches its head skips a quiet stretch, which moves the point where a draining stream's lanes stop.
func TestRefillOfADrainingStreamSkipsNothing(t *testing.T) {
	var rows []catalog.Lane
	for shard, span := range [][2]int{{0, 5}, {8, 10}, {2, 9}} {
		rows = append(rows, catalog.Lane{Stream: "orders", Shard: shard, Shards: 3, Floor: at(span[0]), Head: at(span[1])})
	}
	table := NewTable(catalog.State{Checkpoint: at(10), Lanes: rows}, at(10))
	s := table.Stream("orders")
	s.draining = true
	for _, l := range s.lanes {
		table.Restart(l, l.Floor)
		table.Checked(l, window.Tended{Marker: l.marker})
	}

	var log []batchlog.Event
	for _, e := range [][2]int{{3, 2}, {5, 0}, {9, 2}, {10, 1}} {
		event := batchlog.Event{Position: at(e[0])}
		for key := byte('a'); event.Packed == nil || event.Packed.Shard(3) != e[1]; key++ {
			event.Packed = wire.Pack(nil, nil, nil, []byte{key}, time.Time{}, nil, nil)
		}
		log = append(log, event)
	}
	var appended []int64
	for r := table.NextRead(nil, wire.Position{}); r != nil; r = table.NextRead(nil, wire.Position{}) {
		c := batchlog.Chunk{To: r.Through, Runs: []batchlog.Run{{Stream: "orders", Events: log[batchlog.CountThrough(log, r.After):]}}}
		for _, load := range table.ReadLoads(r, c) {
			for _, e := range load.events {
				appended = append(appended, e.Position.ID)
			}
			table.Appended(load, window.Appended{Room: 100})
		}
		table.Took(r, c)
	}
	require.Equal(t, []int64{3, 5, 9, 10}, slices.Sorted(slices.Values(appended)))
}
