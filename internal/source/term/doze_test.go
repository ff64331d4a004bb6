package term

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestActivitiesThatUsePostgresNeverShareASlot(t *testing.T) {
	usingPostgres := []activity{lookingForWork, renewingLease, keepingUp, promoting, settling, cleaningUp, doingChore}
	rapid.Check(t, func(t *rapid.T) {
		now := time.Duration(rapid.Int64Range(0, int64(24*time.Hour)).Draw(t, "now"))
		taken := map[time.Duration]bool{}
		for _, a := range usingPostgres {
			wait := a.untilSlot(now)
			require.Positive(t, wait)
			require.LessOrEqual(t, wait, a.period)
			inSecond := (now + wait) % time.Second
			require.False(t, taken[inSecond])
			taken[inSecond] = true
		}
	})
}

func TestDozerRestsLongUntilItIsStirred(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDozer(true)
		timeRest := func() time.Duration {
			began := time.Now()
			d.rest(t.Context(), cleaningUp, time.Second)
			return time.Since(began)
		}
		timeRest() // It ends on the slot.
		require.Equal(t, cleaningUp.period, timeRest())

		time.AfterFunc(3*time.Second, d.stir)
		require.Equal(t, 3*time.Second, timeRest())
		require.Equal(t, time.Second, timeRest())

		time.Sleep(dozeAfter)
		require.True(t, d.isDozing())
		require.False(t, newDozer(false).isDozing())
	})
}
