// Package connect opens the servers that URLs name. A parser's own error can repeat the URL, so
// none is passed on: it could show a password.
package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
)

const escapeHint = "; write @ / ? # % & + ; in a password as %40 %2F %3F %23 %25 %26 %2B %3B"

// Postgres opens a pool that works through PgBouncer in transaction mode. It connects on first use.
func Postgres(ctx context.Context, address string) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(strings.TrimSpace(address))
	if missing, ok := errors.AsType[*os.PathError](err); ok {
		return nil, missing
	}
	// An @ means that an unescaped password has spilled into parts that errors do print.
	if err != nil || strings.Contains(cfg.ConnConfig.Host+cfg.ConnConfig.Database, "@") {
		return nil, errors.New("not a Postgres URL: write it like postgres://user:password@host:5432/database?sslmode=require" + escapeHint)
	}
	// Named prepared statements do not survive a pooler.
	if cfg.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	// A connection that has gone silent keeps its place in the pool until pgx gives up on it.
	cfg.PingTimeout = cmp.Or(cfg.PingTimeout, time.Second)
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, 5*time.Second)
	if !strings.Contains(address, "pool_max_conns") {
		cfg.MaxConns = 8
	}
	if cfg.ConnConfig.RuntimeParams["application_name"] == "" {
		cfg.ConnConfig.RuntimeParams["application_name"] = "tailpost"
	}
	return pgxpool.NewWithConfig(ctx, cfg)
}

// TLSFiles are PEM files for a rediss:// URL. All are optional.
type TLSFiles struct{ CA, Cert, Key string }

// Redis opens a client. It connects on first use. The URLs are go-redis's, with a scheme that
// says what is at the other end, and any number of hosts:
//
//	redis://user:password@host:6379/0
//	redis+cluster://user:password@host1:6379,host2:6379
//	redis+sentinel://host1:26379,host2:26379/0?master_name=main&password=secret
func Redis(address string, files TLSFiles) (redis.UniversalClient, error) {
	address, topology, err := normalize(address)
	if err != nil {
		return nil, err
	}
	switch topology {
	case "cluster":
		opts, err := redis.ParseClusterURL(address)
		if err != nil {
			return nil, refuse(address, err)
		}
		opts.ContextTimeoutEnabled = true
		if err := files.apply(opts.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewClusterClient(opts), nil
	case "sentinel":
		opts, err := redis.ParseFailoverURL(address)
		if err != nil {
			return nil, refuse(address, err)
		}
		if opts.MasterName == "" {
			return nil, errors.New("a Sentinel URL needs the master's name: add ?master_name=NAME")
		}
		opts.ContextTimeoutEnabled = true
		if err := files.apply(opts.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(opts), nil
	default:
		opts, err := redis.ParseURL(address)
		if err != nil {
			return nil, refuse(address, err)
		}
		opts.ContextTimeoutEnabled = true
		if err := files.apply(opts.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewClient(opts), nil
	}
}

var errRedisURL = errors.New("not a Redis URL: write it like redis://:password@host:6379/0, " +
	"with rediss:// for TLS, and redis+cluster:// or redis+sentinel:// for several hosts" + escapeHint)

// normalize rewrites a URL to the form that go-redis parses.
func normalize(address string) (normal, topology string, err error) {
	scheme, rest, ok := strings.Cut(strings.TrimSpace(address), "://")
	if !ok {
		scheme, rest = "redis", scheme
	}
	scheme, topology, _ = strings.Cut(strings.Replace(strings.ToLower(scheme), "valkey", "redis", 1), "+")

	end := strings.IndexAny(rest+"/", "/?")
	start := strings.LastIndex(rest[:end], "@") + 1
	hosts := strings.Split(rest[start:end], ",")
	u, err := url.Parse(scheme + "://" + rest[:start] + hosts[0] + rest[end:])
	// An @ further on means that an unescaped password has ended the host early.
	if err != nil || strings.Contains(u.Path+u.Fragment, "@") || start == 0 && strings.Contains(u.RawQuery, "@") && !u.Query().Has("password") {
		return "", "", errRedisURL
	}
	// In a password, a plus would become a space.
	query, err := url.ParseQuery(strings.ReplaceAll(u.RawQuery, "+", "%2B"))
	if err != nil {
		return "", "", errRedisURL
	}
	for _, host := range hosts[1:] {
		query.Add("addr", host)
	}
	if query.Has("master_name") {
		topology = "sentinel"
	}
	if topology != "cluster" && topology != "sentinel" && (topology != "" || query.Has("addr")) {
		return "", "", errRedisURL
	}
	u.RawQuery = query.Encode()
	return u.String(), topology, nil
}

// refuse names no option that could be the end of a password.
func refuse(address string, err error) error {
	if _, option, ok := strings.Cut(err.Error(), "unexpected option: "); ok && !strings.Contains(address, "password=") {
		return fmt.Errorf("the Redis URL has an unknown option: remove %q", option)
	}
	return errRedisURL
}

func (f TLSFiles) apply(cfg *tls.Config) error {
	if cfg == nil {
		if f != (TLSFiles{}) {
			return errors.New("certificate files were given, but the Redis URL has no TLS: start it with rediss")
		}
		return nil
	}
	cfg.ServerName = "" // check each node against its own name, not the first one's
	if f.CA != "" {
		pem, err := os.ReadFile(f.CA)
		if err != nil {
			return err
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("%s holds no certificate: give a PEM file", f.CA)
		}
	}
	if f.Cert != "" || f.Key != "" {
		pair, err := tls.LoadX509KeyPair(f.Cert, f.Key)
		if err != nil {
			return fmt.Errorf("load the client's certificate and key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return nil
}
