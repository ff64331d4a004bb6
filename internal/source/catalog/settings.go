// Package catalog keeps in Postgres what all relays must agree on: stream settings, each lane's
// floor and groups, the checkpoint, and the lease.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
	"github.com/tailpost/tailpost/internal/wire"
)

func queueSettings(b *pgx.Batch, into SettingsByStream) {
	b.Queue(`
		SELECT stream, coalesce(max_len, $1), coalesce((extract(epoch FROM keep) * 1e9)::bigint, $2),
		       coalesce(on_full, $3), coalesce(shards, $4), coalesce(mode, $5), earlier_modes, earlier_ids
		FROM tailpost.settings`,
		Defaults.MaxLen, int64(Defaults.Keep), Defaults.OnFull, Defaults.Shards, string(Defaults.Mode),
	).Query(func(rows pgx.Rows) error {
		var stream string
		var s Settings
		var modes []string
		var ids []int64
		_, err := pgx.ForEachRow(rows, []any{&stream, &s.MaxLen, (*int64)(&s.Keep), &s.OnFull, &s.Shards, &s.Mode, &modes, &ids}, func() error {
			s.Earlier = nil
			for i, mode := range modes {
				s.Earlier = append(s.Earlier, EarlierMode{Mode: Mode(mode), LastID: ids[i]})
			}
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
	_, err := pg.Exec(ctx, db, `SELECT tailpost.set_stream($1, $2, $3::float8 * interval '1 s', $4, $5, $6)`,
		stream, c.MaxLen, keep, c.OnFull, c.Shards, c.Mode)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Hint != "" {
		return fmt.Errorf("%s. %s", strings.TrimPrefix(e.Message, "tailpost: "), e.Hint)
	}
	return err
}
