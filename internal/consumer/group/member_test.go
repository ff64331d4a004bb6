package group

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQuotasAreEvenAndANewcomerOnlyTakes(t *testing.T) {
	for shards := 1; shards <= 32; shards++ {
		for members := 1; members <= 40; members++ {
			total := 0
			for rank := range members {
				quota := Quota(shards, members, rank)
				total += quota
				require.Less(t, Quota(shards, members, 0)-quota, 2)
				require.LessOrEqual(t, Quota(shards, members+1, rank), quota, "no shard moves between old members")
			}
			require.Equal(t, shards, total)
		}
	}
}
