package migrations

import (
	"context"
	"log/slog"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// openReportingPool returns a pool like db, whose connections log the progress of a migration. The files tell of
// that with RAISE INFO, so that psql and other tools can show it too.
func openReportingPool(ctx context.Context, db *pgxpool.Pool) (*pgxpool.Pool, error) {
	config := db.Config()
	config.MinConns = 0
	config.MinIdleConns = 0
	config.ConnConfig.OnNotice = logProgress
	return pgxpool.NewWithConfig(ctx, config)
}

func logProgress(_ *pgconn.PgConn, notice *pgconn.Notice) {
	progress, isOurs := strings.CutPrefix(notice.Message, "tailpost: ")
	if isOurs {
		slog.Info("the tailpost migration is under way", "progress", progress)
	}
}
