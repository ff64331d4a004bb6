package wire

import (
	"math/rand/v2"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

func TestMarkerDecodesOnlyInItsOwnEra(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 1000 {
		p, era := Position{r.Int64(), r.Int64(), uuid.UUID{0: byte(r.Int() & 0xff), 15: 1}}, Era{1 + r.IntN(MaxShards), r.IntN(20)}
		decoded, ok := p.Marker(era).Position(era)
		require.True(t, ok)
		require.Equal(t, p, decoded)
		for _, other := range []Era{{era.Shards + 1, era.Replays}, {era.Shards, era.Replays + 1}} {
			_, ok = p.Marker(era).Position(other)
			require.False(t, ok)
		}
	}
}

// A position has one spelling, since the append script compares markers as text.
func FuzzMarker(f *testing.F) {
	const token = "019b5a2e-7c00-7000-8000-000000000001"
	for _, seed := range []string{"", "at:1.0:7:9:" + token, "at:1.0:07:9:" + token, "at:1.0:-7:9:" + token, "at:1.0:7:9:{" + token + "}", "at:1.0:7:9:" + token + "at:1.0:8:9:" + token} {
		f.Add(seed, 1)
	}
	f.Fuzz(func(t *testing.T, text string, shards int) {
		if p, ok := Marker(text).Position(Era{Shards: shards}); ok {
			require.Equal(t, Marker(text), p.Marker(Era{Shards: shards}))
		} else {
			require.Zero(t, p)
		}
	})
}
