// Package connect opens the servers that URLs name. A parser's own error can repeat the URL, so
// none is passed on: it could show a password.
package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/internal/pg"
)

const escapeHint = "; write @ / ? # % & + ; in a password as %40 %2F %3F %23 %25 %26 %2B %3B"

// Postgres opens a pool that works through PgBouncer in transaction mode. It connects on first use.
// The password file, if there is one, and the files that the URL names are read for each connection.
func Postgres(ctx context.Context, address, passwordFile string) (*pgxpool.Pool, error) {
	cfg, err := postgresConfig(address, passwordFile, 8)
	if err != nil {
		return nil, err
	}
	return pgxpool.NewWithConfig(ctx, cfg)
}

// SmallPostgres is Postgres for one database among hundreds. Its pool opens few connections, and soon closes those that
// it can do without.
func SmallPostgres(ctx context.Context, address, passwordFile string) (*pgxpool.Pool, error) {
	cfg, err := postgresConfig(address, passwordFile, 3)
	if err != nil {
		return nil, err
	}
	// The one connection that stays is used every second or two, and so is neither closed nor pinged.
	const spareAfter = 3 * time.Second
	cfg.MaxConnIdleTime = spareAfter
	cfg.HealthCheckPeriod = spareAfter
	cfg.ShouldPing = func(_ context.Context, conn pgxpool.ShouldPingParams) bool { return conn.IdleDuration > spareAfter }
	// Otherwise all the pools would replace their connections in the same moment.
	cfg.MaxConnLifetimeJitter = cmp.Or(cfg.MaxConnLifetimeJitter, cfg.MaxConnLifetime/2)
	return pgxpool.NewWithConfig(ctx, cfg)
}

// Close waits for at most a second. Saying goodbye to a server that has gone silent would hold up the caller.
func Close(db *pgxpool.Pool) {
	closed := make(chan struct{})
	go func() {
		db.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}

// CheckPostgres says what is wrong with the form of an address, if anything is.
func CheckPostgres(address string) error {
	_, err := parsePostgres(address)
	return err
}

// HasPassword reports whether an address comes with a password: in itself, in PGPASSWORD or in a passfile.
func HasPassword(address string) bool {
	cfg, err := parsePostgres(address)
	return err == nil && cfg.ConnConfig.Password != ""
}

func parsePostgres(address string) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(strings.TrimSpace(address))
	if missing, ok := errors.AsType[*os.PathError](err); ok {
		return nil, missing
	}
	// An @ means that an unescaped password has spilled into parts that errors do print.
	if err != nil || strings.Contains(cfg.ConnConfig.Host+cfg.ConnConfig.Database, "@") {
		return nil, errors.New(
			"not a Postgres URL: write it like postgres://user:password@host:5432/database?sslmode=require" + escapeHint)
	}
	return cfg, nil
}

// postgresConfig gives the pool maxConns connections, unless the address says how many.
func postgresConfig(address, passwordFile string, maxConns int32) (*pgxpool.Config, error) {
	cfg, err := parsePostgres(address)
	if err != nil {
		return nil, err
	}
	if passwordFile != "" {
		if _, err := Secret(passwordFile); err != nil {
			return nil, err
		}
	}

	cfg.AfterConnect = useUTF8
	// Named prepared statements do not survive a pooler. So only the relay's poll has them, and only where there is none.
	if cfg.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
		cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			pg.PrepareIfDirect(conn)
			return useUTF8(ctx, conn)
		}
	}
	// A connection that has gone silent keeps its place in the pool until pgx gives up on it.
	cfg.PingTimeout = cmp.Or(cfg.PingTimeout, time.Second)
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, 5*time.Second)
	if !strings.Contains(address, "pool_max_conns") {
		cfg.MaxConns = maxConns
	}
	if cfg.ConnConfig.RuntimeParams["application_name"] == "" {
		cfg.ConnConfig.RuntimeParams["application_name"] = "tailpost"
	}
	cfg.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		return rereadSecrets(conn, address, passwordFile)
	}
	return cfg, nil
}

func rereadSecrets(conn *pgx.ConnConfig, address, passwordFile string) error {
	fresh, err := pgxpool.ParseConfig(strings.TrimSpace(address))
	if err != nil {
		return errors.New("a certificate or key that the Postgres URL names can no longer be read")
	}
	conn.Password = fresh.ConnConfig.Password
	conn.TLSConfig = fresh.ConnConfig.TLSConfig
	conn.Fallbacks = fresh.ConnConfig.Fallbacks
	if passwordFile != "" {
		conn.Password, err = Secret(passwordFile)
	}
	return err
}

func useUTF8(ctx context.Context, conn *pgx.Conn) error {
	if pg.CarriesUTF8(conn.PgConn()) {
		return nil
	}
	_, err := conn.Exec(ctx, `SET client_encoding = 'UTF8'`)
	return err
}

// Secret reads a password from a file, without the line ending that editors add.
func Secret(path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		// What was given as the path may be the password itself.
		return "", fmt.Errorf("cannot read the password file: %w", errors.Unwrap(err))
	}
	return strings.TrimRight(strings.TrimPrefix(string(text), "\uFEFF"), "\r\n"), nil
}
