package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

func TestExclusionsNameTheGroupsThatBeganAfterEachEvent(t *testing.T) {
	at := func(id int64) wire.Position { return wire.Position{Batch: 1, ID: id} }
	beginnings := Beginnings{"orders": {
		"first":  {After: at(0)},
		"second": {After: at(2)},
		"third":  {After: at(4), Assumed: true},
	}}
	events := []wire.Position{at(1), at(2), at(3), at(5)}

	want := []wire.Exclusion{{Count: 2, Groups: []string{"second", "third"}}, {Count: 1, Groups: []string{"third"}}}
	require.Equal(t, want, beginnings.Exclusions("orders", events))
	require.Empty(t, beginnings.Exclusions("other", events))
}
