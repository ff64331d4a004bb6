package pg

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// scanFor has the cursor make a scan that takes so long and gets ten further. It returns where the scan began.
func scanFor(c *Cursor[int], takes time.Duration, failure error) (began int) {
	_ = c.Advance(func(from int) (int, error) {
		began = from
		time.Sleep(takes)
		return from + 10, failure
	})
	return began
}

func TestCursorGoesBackToTheStartAsOftenAsThatIsCheap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Cursor[int]{MostWait: time.Minute}
		require.Equal(t, 0, scanFor(c, 10*time.Millisecond, nil))
		require.Equal(t, 10, scanFor(c, 0, nil))
		require.Equal(t, 20, scanFor(c, time.Second, nil))
		require.Equal(t, 0, scanFor(c, 10*time.Millisecond, nil), "a hundred times as long as the first scan has passed")
		c.Restart()
		require.Equal(t, 0, scanFor(c, 0, nil))
	})
}

func TestCursorGoesOnWhenTheScanFromTheStartTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Cursor[int]{MostWait: time.Minute}
		scanFor(c, 0, nil)
		require.Equal(t, 0, scanFor(c, 4*time.Second, context.DeadlineExceeded))
		require.Equal(t, 10, scanFor(c, 0, nil))
	})
}
