package status

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHideErrorsReachesEveryErrorAndLeavesTheOriginal(t *testing.T) {
	type row struct{ Key, LastError string }
	type embedded struct{ Rows []*row }
	type page struct {
		embedded
		ByName map[string]row
		Stream Stream
	}
	build := func(text string) page {
		return page{
			embedded: embedded{Rows: []*row{{Key: "a", LastError: text}, {Key: "no error"}, nil}},
			ByName:   map[string]row{"b": {Key: "b", LastError: text}},
			Stream:   Stream{Cause: "it is full", Blocker: Blocker{Error: text}},
		}
	}
	original := build("private")
	require.Equal(t, build(HiddenError), HideErrors(original))
	require.Equal(t, build("private"), original)
}
