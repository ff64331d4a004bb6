// Package catalog keeps in Postgres what all relays must agree on: stream settings, each lane's
// floor and groups, the checkpoint, and the lease.
package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pgtx"
	"github.com/tailpost/tailpost/internal/wire"
)

// Settings are a stream's, with the defaults filled in.
type Settings struct {
	MaxLen int64
	Keep   time.Duration
	OnFull string
	Shards int
	Mode   string
}

// Defaults are the settings of a stream that has never been set.
var Defaults = Settings{MaxLen: 1_000_000, Keep: time.Hour, OnFull: "hold", Shards: 1, Mode: "stream"}

// Drops reports whether a full stream discards its oldest entries.
func (s Settings) Drops() bool { return s.OnFull == "trim" }

// Publishes reports whether events go to Pub/Sub.
func (s Settings) Publishes() bool { return s.Mode != "stream" }

// Keys is how many Redis keys the stream should be written to.
func (s Settings) Keys() int {
	if s.Mode == "pubsub" {
		return 0
	}
	return s.Shards
}

// SettingsByStream has the streams that have been set.
type SettingsByStream map[string]Settings

// Of returns any stream's settings.
func (m SettingsByStream) Of(stream string) Settings { return cmp.Or(m[stream], Defaults) }

func queueSettings(b *pgx.Batch, into SettingsByStream) {
	b.Queue(`
		SELECT stream, coalesce(max_len, $1), coalesce((extract(epoch FROM keep) * 1e9)::bigint, $2),
		       coalesce(on_full, $3), coalesce(shards, $4), coalesce(mode, $5)
		FROM tailpost.settings`,
		Defaults.MaxLen, int64(Defaults.Keep), Defaults.OnFull, Defaults.Shards, Defaults.Mode,
	).Query(func(rows pgx.Rows) error {
		var stream string
		var s Settings
		_, err := pgx.ForEachRow(rows, []any{&stream, &s.MaxLen, (*int64)(&s.Keep), &s.OnFull, &s.Shards, &s.Mode}, func() error {
			into[stream] = s
			return nil
		})
		return err
	})
}

// A Change names the settings to replace. Nil leaves one as it is.
type Change struct {
	MaxLen *int64
	Keep   *time.Duration
	OnFull *string
	Shards *int64
	Mode   *string
}

// Set changes a stream's settings.
func Set(ctx context.Context, db *pgxpool.Pool, stream string, c Change) error {
	if err := wire.CheckStream(stream); err != nil {
		return err
	}
	var keep *float64
	if c.Keep != nil {
		keep = new(c.Keep.Seconds())
	}
	_, err := pgtx.Exec(ctx, db, `SELECT tailpost.set_stream($1, $2, $3::float8 * interval '1 s', $4, $5, $6)`,
		stream, c.MaxLen, keep, c.OnFull, c.Shards, c.Mode)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Hint != "" {
		return fmt.Errorf("%s. %s", strings.TrimPrefix(e.Message, "tailpost: "), e.Hint)
	}
	return err
}
