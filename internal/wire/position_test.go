package wire

import (
	"math/rand/v2"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

func TestMarkerDecodesOnlyUnderItsOwnShardCount(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 1000 {
		p, shards := Position{r.Int64(), r.Int64(), uuid.UUID{0: byte(r.Int() & 0xff), 15: 1}}, 1+r.IntN(MaxShards)
		decoded, ok := p.Marker(shards).Position(shards)
		require.True(t, ok)
		require.Equal(t, p, decoded)
		_, ok = p.Marker(shards).Position(shards + 1)
		require.False(t, ok)
	}
}

// A position has one spelling, since the append script compares markers as text.
func FuzzMarker(f *testing.F) {
	const token = "019b5a2e-7c00-7000-8000-000000000001"
	for _, seed := range []string{"", "at:1:7:9:" + token, "at:1:07:9:" + token, "at:1:-7:9:" + token, "at:1:7:9:{" + token + "}", "at:1:7:9:" + token + "at:1:8:9:" + token} {
		f.Add(seed, 1)
	}
	f.Fuzz(func(t *testing.T, text string, shards int) {
		if p, ok := Marker(text).Position(shards); ok {
			require.Equal(t, Marker(text), p.Marker(shards))
		} else {
			require.Zero(t, p)
		}
	})
}
