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

// A setting that has never been set is NULL, and reads as its default.
const settingsSQL = `
	SELECT stream,
	       coalesce(max_len, @max_len),
	       coalesce((extract(epoch FROM keep) * 1e9)::bigint, @keep_nanos),
	       coalesce(on_full, @on_full),
	       coalesce(shards, @shards),
	       coalesce(mode, @mode),
	       earlier_modes,
	       earlier_ids
	FROM tailpost.settings`

// queueSettings arranges for each stream's settings to land in into.
func queueSettings(b *pgx.Batch, into wire.SettingsByStream) {
	defaults := wire.DefaultSettings
	query := b.Queue(settingsSQL, pgx.StrictNamedArgs{
		"max_len":    defaults.MaxLen,
		"keep_nanos": int64(defaults.Keep),
		"on_full":    defaults.OnFull,
		"shards":     defaults.Shards,
		"mode":       string(defaults.Mode),
	})

	// The rows share these, because there may be thousands and a relay reads them often.
	var (
		stream       string
		settings     wire.Settings
		keepNanos    int64
		earlierModes []string
		earlierIDs   []int64
	)
	pg.ForEach(query, func(row pgx.CollectableRow) error {
		err := row.Scan(&stream, &settings.MaxLen, &keepNanos, &settings.OnFull, &settings.Shards, &settings.Mode,
			&earlierModes, &earlierIDs)
		if err != nil {
			return err
		}
		settings.Keep = time.Duration(keepNanos)
		settings.Earlier = nil
		for i, mode := range earlierModes {
			settings.Earlier = append(settings.Earlier, wire.EarlierMode{Mode: wire.Mode(mode), LastID: earlierIDs[i]})
		}
		into[stream] = settings
		return nil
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
func Set(ctx context.Context, db *pgxpool.Pool, stream string, change Change) error {
	if err := wire.CheckStream(stream); err != nil {
		return err
	}
	var keepSeconds *float64
	if change.Keep != nil {
		keepSeconds = new(change.Keep.Seconds())
	}
	_, err := pg.Exec(ctx, db, `SELECT tailpost.set_stream($1, $2, $3::float8 * interval '1 s', $4, $5, $6)`,
		stream, change.MaxLen, keepSeconds, change.OnFull, change.Shards, change.Mode)

	// The function checks the values, and says in a hint what to give instead. pgx's error text leaves that out.
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if ok && refusal.Hint != "" {
		return fmt.Errorf("%s. %s", strings.TrimPrefix(refusal.Message, "tailpost: "), refusal.Hint)
	}
	return err
}
