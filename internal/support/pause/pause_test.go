package pause

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLongOutageTakesFewTriesAndFewerLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		ctx, stop := context.WithTimeout(t.Context(), 3*time.Minute)
		defer stop()
		failures, ends := 0, time.Now().Add(150*time.Second)
		outage := Retrier{Log: slog.New(slog.NewTextHandler(&log, nil)), What: "work"}
		outage.Repeat(ctx, 10*time.Millisecond, time.Second, func(context.Context) (bool, error) {
			if time.Now().After(ends) {
				return false, nil
			}
			failures++
			return false, errors.New("down")
		})
		require.InDelta(t, 145, failures, 15, "about one a second")
		require.Equal(t, 3, strings.Count(log.String(), "cannot work"))
		require.Equal(t, 1, strings.Count(log.String(), "able to work again"))
	})
}
