package term

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/source/lane"
	"github.com/tailpost/tailpost/internal/wire"
)

func TestNewsOfManyStreamsTakesFewLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output strings.Builder
		n := newNotices(slog.New(slog.NewTextHandler(&output, nil)))
		linesForMany := func(kind wire.HoldKind) int {
			output.Reset()
			for range 10_000 {
				n.log(lane.News{Kind: lane.Held, Key: "orders", Hold: wire.Hold{Kind: kind}})
			}
			require.Equal(t, 1, strings.Count(output.String(), " note="), "the last line says that more are left out")
			return strings.Count(output.String(), "\n")
		}

		require.Equal(t, noticeBurst, linesForMany(wire.HoldFull))
		require.Equal(t, noticeBurst, linesForMany(wire.HoldBadKey), "one kind of hold hides no other")
		time.Sleep(time.Minute + time.Second)
		require.Equal(t, 1, linesForMany(wire.HoldFull))
	})
}
