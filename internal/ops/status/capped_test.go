package status

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCappedKeepsWhatIsUrgentAndAddsUpTheRest(t *testing.T) {
	build := func() Status {
		var s Status
		for i := range MaxStreams + 5 {
			stream := newStream(fmt.Sprintf("stream-%03d", i))
			stream.Backlog = 10
			s.Streams = append(s.Streams, stream)
		}
		last := s.Streams[len(s.Streams)-1]
		last.State = Held
		for i := range maxGroups + 3 {
			g := newGroup(fmt.Sprintf("group-%02d", i))
			g.Lag = int64(i)
			last.Groups = append(last.Groups, g)
		}
		return s
	}
	original := build()
	streams := original.Capped().Streams
	require.Equal(t, build(), original)

	require.Len(t, streams, MaxStreams+1)
	require.Equal(t, Other, streams[MaxStreams].Name)
	require.EqualValues(t, 50, streams[MaxStreams].Backlog)
	require.Equal(t, Held, streams[0].State)
	require.Len(t, streams[0].Groups, maxGroups+1)
	require.EqualValues(t, 0+1+2, streams[0].Group(Other).Lag)
}
