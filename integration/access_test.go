package integration

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/outbox"
	"github.com/tailpost/tailpost/relay"
)

// asNewRole creates a role with no privileges.
func (e *env) asNewRole() (*env, string) {
	name := "role_" + strings.ToLower(rand.Text())
	e.exec(`CREATE ROLE ` + name + ` LOGIN PASSWORD 'secret'`)
	return e.withDatabase(e.editURL(e.dbURL, func(u *url.URL) { u.User = url.UserPassword(name, "secret") })), name
}

func (e *env) asRedisUser(name string) *env {
	return e.withRedis(e.editURL(e.redisURL, func(u *url.URL) { u.User = url.UserPassword(name, "CHANGE-ME") }))
}

// roles are an env as each sees it.
type roles struct{ producer, relay, consumer, viewer, operator *env }

// grant sets up roles by the grants.sql and redis.acl in dir.
func (e *env) grant(dir string) roles {
	producer, producerRole := e.asNewRole()
	relayer, relayRole := e.asNewRole()
	consumer, consumerRole := e.asNewRole()
	e.exec(`GRANT INSERT ON effects TO ` + consumerRole)
	viewer, viewerRole := e.asNewRole()
	operator, operatorRole := e.asNewRole()
	e.exec(strings.NewReplacer(`:"producer"`, producerRole, `:"relay"`, relayRole, `:"consumer"`, consumerRole, `:"viewer"`, viewerRole, `:"operator"`, operatorRole,
		`\if`, `--`, `\endif`, `--`).Replace(e.readFile(dir + "/grants.sql")))
	for line := range strings.Lines(e.readFile(dir + "/redis.acl")) {
		if strings.HasPrefix(line, "user default") {
			continue // the test itself is that user
		}
		args := []any{"acl", "setuser"}
		for _, word := range strings.Fields(line)[1:] {
			args = append(args, word)
		}
		e.do(args...)
	}
	return roles{producer, relayer.asRedisUser("relay"), consumer.asRedisUser("consumer"), viewer.asRedisUser("viewer"), operator.asRedisUser("operator")}
}

func TestDoctorNamesMissingGrants(t *testing.T) {
	e := newEnv(t)
	relayer, role := e.asNewRole()
	e.exec(`GRANT USAGE ON SCHEMA tailpost TO ` + role)
	e.Contains(relayer.finding("grants", status.Problem).Cure, `GRANT SELECT ON tailpost.outbox TO "`+role)
}

func TestLeastPrivilegesAreEnough(t *testing.T) {
	e := newEnv(t)
	as := e.grant("../deploy")
	producer, relayer, consumer := as.producer, as.relay, as.consumer
	e.set("orders", relay.StreamSettings{Keep: time.Millisecond, Shards: 2, Mode: relay.ModeBoth})
	e.markLogAsRestored()
	e.exec(`SELECT tailpost.emit('orders', '', event_id => 'restored')`)
	relayer.startRelayWith(briefly)
	consumer.consume(consumerkit.Config{MaxAttempts: 2, Remember: time.Second}, func(ctx context.Context, tx pgx.Tx, m consumerkit.Message) error {
		if m.ID == "bad" && m.Attempt <= 2 {
			return errors.New("not yet")
		}
		return apply(ctx, tx, m)
	})

	producer.emit("orders", 20)
	producer.write(outbox.Event{ID: "bad", Stream: "orders", Key: "bad"})
	producer.write(outbox.Event{ID: "soon", Stream: "orders", Key: "soon", DeliverAt: time.Now().Add(300 * time.Millisecond)})
	producer.exec(`SELECT tailpost.emit('orders', '', event_id => 'x', deliver_at => 'infinity'), tailpost.cancel('x')`)
	_, err := producer.db.Exec(e.ctx, `SELECT payload FROM tailpost.outbox`)
	e.ErrorContains(err, "permission denied")

	e.untilLetters(1)
	e.Equal(status.Dead, ask[status.Trace](relayer, "trace", "bad").Groups[0].State)
	e.tailpost("dlq", "retry", "bad")
	e.untilEffects(23)
	e.untilRows("tailpost.outbox", 0)
	relayer.tailpost("doctor")
	e.wantNoOutage()
	e.wantNothingDenied()
}

func TestLocalACLFileLetsNobodyInWithoutAPassword(t *testing.T) {
	e := bareEnv(t)
	path, err := filepath.Abs("../deploy/redis.acl")
	e.NoError(err)
	e = e.withRedis(e.startRedis("requirepass s3cr3t", "aclfile "+path).URL())
	e.ErrorContains(e.redis.Ping(e.ctx).Err(), "NOAUTH")
	e.NoError(e.asRedisUser("relay").redis.Ping(e.ctx).Err())
}

func TestLocalRedisOverTLS(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	// The standard library's test certificate is its own authority, and names 127.0.0.1.
	https := httptest.NewTLSServer(nil)
	https.Close()
	key, err := x509.MarshalPKCS8PrivateKey(https.TLS.Certificates[0].PrivateKey)
	e.NoError(err)
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	e.NoError(os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: https.Certificate().Raw}), 0o600))
	e.NoError(os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))

	address := e.freeAddress()
	_, port, _ := net.SplitHostPort(address)
	server := e.startRedis("tls-port "+port, "tls-cert-file "+certFile, "tls-key-file "+keyFile, "tls-auth-clients no", "requirepass s3cr3t")
	e = e.withRedis("redis://:s3cr3t@" + server.Addr())
	secure := "rediss://:s3cr3t@" + address

	untrusting := e.try("status", "--redis-url", secure)
	e.Contains(untrusting.out, "certificate")
	e.NotContains(untrusting.out+untrusting.errors, "s3cr3t")
	e.spawnRelay("a", "--redis-url", secure, "--redis-ca-file", certFile)
	e.wantStream("orders")
}

func (e *env) wantNothingDenied() {
	e.Helper()
	e.wantNeverLogged("denied")
	for _, denied := range reply(e, e.redis.ACLLog(e.ctx, 10)) {
		e.Regexp("^client", denied.Object, "only go-redis's greeting is denied, which it can do without")
	}
}
