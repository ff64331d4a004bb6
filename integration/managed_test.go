package integration

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/tailpost/tailpost/relay"
)

// certify writes a certificate that is its own authority, and names only this host.
func (e *env) certify(host, certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	e.NoError(err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(time.Now().UnixNano()), NotAfter: time.Now().Add(time.Hour), DNSNames: []string{host}, IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	e.NoError(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	e.NoError(err)
	e.writeFile(certFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	e.writeFile(keyFile, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

// writeFile replaces the file at once, as Kubernetes does.
func (e *env) writeFile(path, text string) {
	e.NoError(os.WriteFile(path+".new", []byte(text), 0o600))
	e.NoError(os.Rename(path+".new", path))
}

func TestLocalClusterThatAnnouncesAddressesIsVerifiedThroughANewCertificate(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	cert, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	e.certify("localhost", cert, key)
	_, port, _ := net.SplitHostPort(e.freeAddress())
	e = e.withRedis(e.startRedis("cluster-enabled yes", "cluster-announce-ip 127.0.0.1", "cluster-announce-port "+port, "tls-cluster yes",
		"tls-port "+port, "tls-cert-file "+cert, "tls-key-file "+key, "tls-ca-cert-file "+cert, "tls-auth-clients no").URL())
	e.NoError(e.redis.ClusterAddSlotsRange(e.ctx, 0, 16383).Err())
	e.until("the cluster has formed", func() bool { return strings.Contains(e.redis.ClusterInfo(e.ctx).Val(), "cluster_state:ok") })

	e.Contains(e.try("status", "--redis-url", "rediss+cluster://127.0.0.1:"+port, "--redis-ca-file", cert).out, "certificate")
	e.spawnRelay("a", "--redis-url", "rediss+cluster://localhost:"+port, "--redis-ca-file", cert)
	e.wantStream("orders")

	next := filepath.Join(t.TempDir(), "next.pem")
	e.certify("localhost", next, key)
	e.writeFile(cert, e.readFile(next))
	e.do("config", "set", "tls-cert-file", next)
	e.do("client", "kill", "type", "normal", "skipme", "yes")
	e.wantStream("orders")
}

// guarded is a pair of servers whose user app needs a password, which can be replaced.
type guarded struct {
	*env
	postgresURL, redisAddr string
}

func (e *env) guardedServers() guarded {
	server, redisServer := e.startPostgres(), e.startRedis()
	e = e.withDatabase(server.URL("postgres")).withRedis(redisServer.URL()).migrated()
	e.exec(`CREATE ROLE app LOGIN SUPERUSER`)
	e.NoError(os.WriteFile(filepath.Join(server.Dir, "data", "pg_hba.conf"), []byte("host all app all scram-sha-256\nhost all all all trust\n"), 0o600))
	e.exec(`SELECT pg_reload_conf()`)
	return guarded{e, e.editURL(e.dbURL, func(u *url.URL) { u.User = url.User("app") }), redisServer.Addr()}
}

func (g guarded) replacePassword(password string) {
	g.exec(`ALTER ROLE app PASSWORD '` + password + `'`)
	g.do("acl", "setuser", "app", "on", "resetpass", ">"+password, "allkeys", "allcommands")
	g.exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'`)
	g.do("client", "kill", "user", "app")
}

func TestLocalPasswordFilesAreReadForEachConnection(t *testing.T) {
	g := bareEnv(t).guardedServers()
	file := filepath.Join(t.TempDir(), "password")
	flags := []string{"--database-url", g.postgresURL, "--redis-url", "redis://app@" + g.redisAddr, "--database-password-file", file, "--redis-password-file", file}
	g.Contains(g.try(append([]string{"status"}, flags...)...).errors, "cannot read the password file: no such file")
	for i, password := range []string{"first s3cr3t", "second s3cr3t"} {
		g.writeFile(file, password+"\r\n")
		if g.replacePassword(password); i == 0 {
			g.spawnRelay("a", flags...)
		}
		g.wantStream("orders")
	}
	g.wantNeverLogged("s3cr3t")
}

func TestLocalPasswordFileServesOtherDatabasesThatHaveNoPassword(t *testing.T) {
	g := bareEnv(t).guardedServers()
	g.replacePassword("shared")
	g.exec(`CREATE DATABASE other`)
	otherURL := g.editURL(g.dbURL, func(u *url.URL) { u.Path = "/other" })
	g.withDatabase(otherURL).migrated()
	asUser := func(user *url.Userinfo) string { return g.editURL(otherURL, func(u *url.URL) { u.User = user }) }
	withoutPassword := asUser(url.User("app"))

	file := filepath.Join(t.TempDir(), "password")
	g.writeFile(file, "shared\n")
	for _, flag := range []string{"--consumer-database-url", "--source-database-url"} {
		g.wantRefusal("password authentication failed", "dlq", "list", flag, withoutPassword)
		g.tailpost("dlq", "list", flag, withoutPassword, "--database-password-file", file)
	}

	// The outbox's own user needs no password here, so the file can have a wrong one.
	g.writeFile(file, "wrong\n")
	passfile := filepath.Join(t.TempDir(), "pgpass")
	g.writeFile(passfile, "*:*:other:app:shared\n")
	withPassfile := g.editURL(withoutPassword, func(u *url.URL) { u.RawQuery = url.Values{"passfile": {passfile}}.Encode() })
	for _, withPassword := range []string{asUser(url.UserPassword("app", "shared")), withPassfile} {
		g.tailpost("dlq", "list", "--consumer-database-url", withPassword, "--database-password-file", file)
	}
}

// This is the manual's recipe.
func TestLocalEmbeddedRelayLogsInWithFreshTokens(t *testing.T) {
	g := bareEnv(t).guardedServers()
	var current atomic.Value
	token := func(context.Context) (string, error) { return current.Load().(string), nil } //nolint:forcetypeassert,unparam // stored below; a real one can fail
	poolConfig, err := pgxpool.ParseConfig(g.postgresURL)
	g.NoError(err)
	options := &redis.Options{Addr: g.redisAddr}

	poolConfig.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) (err error) {
		conn.Password, err = token(ctx)
		return err
	}
	options.CredentialsProviderContext = func(ctx context.Context) (user, password string, err error) {
		password, err = token(ctx)
		return "app", password, err
	}

	db, err := pgxpool.NewWithConfig(g.ctx, poolConfig)
	g.NoError(err)
	t.Cleanup(db.Close)
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	r, err := relay.New(relay.Config{DB: db, Redis: client, Logger: g.log.logger()})
	g.NoError(err)
	for i, password := range []string{"first", "second"} {
		current.Store(password)
		if g.replacePassword(password); i == 0 {
			g.background(r.Run)
		}
		g.wantStream("orders")
	}
}

func TestOwnerOfASchemaMadeInAdvanceCanMigrate(t *testing.T) {
	e := bareEnv(t).withEmptyDatabase().withNewRedis()
	owner, role := e.asNewRole()
	e.exec(`CREATE SCHEMA tailpost AUTHORIZATION ` + role)
	owner.tailpost("migrate", "up")
	owner.startRelay()
	owner.wantStream("orders")
}

func TestRelaysThatShareARegistryEachHaveTheirGauges(t *testing.T) {
	e := newEnv(t)
	registry := prometheus.NewRegistry()
	for _, tenant := range []*env{e, e.withNewDatabase().withNewRedis()} {
		r, err := relay.New(relay.Config{DB: tenant.pool(tenant.dbURL), Redis: tenant.redis, Metrics: registry, Logger: e.log.logger()})
		e.NoError(err)
		e.background(r.Run)
		tenant.exec(`SELECT tailpost.emit('orders', '')`)
		cfg := tenant.db.Config().ConnConfig
		defer e.until("its gauges are there", func() bool {
			name := fmt.Sprintf("%s:%d/%s", cfg.Host, cfg.Port, cfg.Database)
			return e.metric(registry, "tailpost_stream_length", name) == 1 && e.metric(registry, "tailpost_relay_working", name) == 1
		})
	}
}
