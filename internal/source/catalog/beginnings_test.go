package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/wire"
)

func TestNotForNamesTheGroupsThatBeganAfterAnEventOnItsShard(t *testing.T) {
	at := func(id int64) wire.Position { return wire.Position{Batch: 1, ID: id} }
	beginnings := Beginnings{"orders": {
		"first":   {at(0)},
		"second":  {at(2)},
		"sharded": {at(1), at(4)},
	}}

	require.Equal(t, []string{"second", "sharded"}, beginnings.NotFor("orders", wire.Repeat{Position: at(2), Route: 7}))
	require.Equal(t, []string{"second"}, beginnings.NotFor("orders", wire.Repeat{Position: at(2), Route: 8}))
	require.Empty(t, beginnings.NotFor("orders", wire.Repeat{Position: at(5), Route: 7}))
	require.Empty(t, beginnings.NotFor("other", wire.Repeat{Position: at(1)}))
}
