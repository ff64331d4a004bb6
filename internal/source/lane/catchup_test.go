package lane

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

// A lane that reaches its head skips a quiet stretch, which moves the point where a draining stream's lanes stop.
func TestRefillOfADrainingStreamSkipsNothing(t *testing.T) {
	const shards = 3
	table := NewTable(Config{
		Checkpoint: at(10),
		EndOfLog:   at(10),
		Lanes: []wire.Lane{
			{Stream: streamName, Shard: 0, Shards: shards, Floor: at(0), Head: at(5)},
			{Stream: streamName, Shard: 1, Shards: shards, Floor: at(8), Head: at(10)},
			{Stream: streamName, Shard: 2, Shards: shards, Floor: at(2), Head: at(9)},
		},
	})
	table.agenda = agenda{}
	table.streams[streamName].draining = true
	for _, l := range table.streams[streamName].lanes {
		l.resumeAt(l.Floor)
		table.noteChecked(l, wire.Checked{Marker: l.marker})
	}

	eventOnShard := func(n int64, shard int) wire.PackedEvent {
		id := []byte(strconv.FormatInt(n, 10))
		for key := byte('a'); ; key++ {
			packed := wire.Pack(nil, id, nil, []byte{key}, time.Time{}, nil, nil)
			if wire.Packed(packed).Shard(shards) == shard {
				return wire.PackedEvent{Position: at(n), Packed: packed}
			}
		}
	}
	log := []wire.PackedEvent{eventOnShard(3, 2), eventOnShard(5, 0), eventOnShard(9, 2), eventOnShard(10, 1)}

	now := time.Unix(1e9, 0)
	step := func(input Input) Plan {
		table.Step(now, input)
		return table.Plan(now)
	}
	var appended []int64
	for {
		read := step(CatchUp{}).Read
		if read == nil {
			break
		}
		run := wire.Run{Stream: streamName, Events: log[wire.CountThrough(log, read.After):]}
		plan := step(ReadDone{Chunk: wire.Chunk{To: read.Through, Runs: []wire.Run{run}}})
		if call, ok := plan.Call.(Append); ok {
			step(Appended{Outcomes: slices.Repeat([]wire.Appended{{Room: 100}}, len(call.Appends))})
			for _, order := range call.Appends {
				appended = append(appended, eventsIn(order)...)
			}
		}
	}
	slices.Sort(appended)
	require.Equal(t, []int64{3, 5, 9, 10}, appended)
}
