package localstack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgresProgram finds one of the server's programs: in $TAILPOST_POSTGRES_BIN, beside the initdb
// on the PATH, or where Debian and Homebrew keep the newest version.
func PostgresProgram(name string) (string, error) {
	if dir := os.Getenv("TAILPOST_POSTGRES_BIN"); dir != "" {
		return exec.LookPath(filepath.Join(dir, name))
	}
	var found []string
	for _, pattern := range []string{
		"/usr/local/opt/postgresql*", "/opt/homebrew/opt/postgresql*", "/usr/pgsql-1[4-9]", "/usr/lib/postgresql/1[4-9]",
	} {
		some, _ := filepath.Glob(pattern + "/bin/initdb")
		found = append(found, some...)
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		found = append(found, initdb)
	}
	for _, initdb := range slices.Backward(found) {
		// Packages of the client programs, such as Homebrew's libpq, have an initdb but no server.
		initdb, _ = filepath.EvalSymlinks(initdb)
		if _, err := os.Stat(filepath.Join(filepath.Dir(initdb), "postgres")); err == nil {
			return filepath.Join(filepath.Dir(initdb), name), nil
		}
	}
	return "", Missing("Postgres", "postgresql", "postgresql@17")
}

// A Postgres trusts the user postgres on loopback.
type Postgres struct{ *Server }

// URL addresses one of its databases.
func (p Postgres) URL(database string) string {
	return "postgres://postgres@" + p.Addr() + "/" + database + "?sslmode=disable"
}

// StartPostgres starts an empty server with the given name=value settings.
func StartPostgres(ctx context.Context, settings ...string) (Postgres, error) {
	return startPostgres(ctx, settings, "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
}

// StartStandby starts a streaming standby of p.
func (p Postgres) StartStandby(ctx context.Context, settings ...string) (Postgres, error) {
	return startPostgres(ctx, settings, "pg_basebackup",
		"--dbname="+p.URL("postgres"), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
}

// StartCopy starts a server on a copy of p's files. It recovers as after a crash that lost all later writes.
func (p Postgres) StartCopy(ctx context.Context, settings ...string) (Postgres, error) {
	return startPostgres(ctx, settings, "pg_basebackup", "--dbname="+p.URL("postgres"), "--checkpoint=fast", "--no-sync")
}

func startPostgres(ctx context.Context, settings []string, filler string, fillArgs ...string) (p Postgres, err error) {
	fillPath, err := PostgresProgram(filler)
	if err != nil {
		return p, err
	}
	if p.Server, err = newServer("postgres"); err != nil {
		return p, err
	}
	defer func() {
		if err != nil {
			p.Remove()
		}
	}()
	as, err := unprivileged(p.Dir)
	if err != nil {
		return p, err
	}
	data := filepath.Join(p.Dir, "data")
	if output, err := as(exec.CommandContext(ctx, fillPath, append(fillArgs, "--pgdata="+data)...)).CombinedOutput(); err != nil {
		return p, fmt.Errorf("%s: %w\n%s", filler, err, output)
	}

	args := []string{"-D", data, "-p", strconv.Itoa(p.Port), "-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories="}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	p.command = func() *exec.Cmd { return as(exec.Command(filepath.Join(filepath.Dir(fillPath), "postgres"), args...)) }
	p.ready = pingPostgres(p.URL("postgres"))
	return p, p.Start(ctx)
}

const pgBouncerConfig = `
[databases]
* = host=127.0.0.1 port=%d user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
%s
`

// StartPgBouncer starts a pooler in transaction mode in front of p, with the given name = value settings.
func (p Postgres) StartPgBouncer(ctx context.Context, settings string) (pooler Postgres, err error) {
	path, err := exec.LookPath("pgbouncer")
	if err != nil {
		if path, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			return pooler, Missing("PgBouncer", "pgbouncer", "pgbouncer")
		}
	}
	if pooler.Server, err = newServer("pgbouncer"); err != nil {
		return pooler, err
	}
	as, err := unprivileged(pooler.Dir)
	if err != nil {
		return pooler, err
	}
	config := fmt.Sprintf(pgBouncerConfig, p.Port, pooler.Port, settings)
	configPath := filepath.Join(pooler.Dir, "pgbouncer.ini")
	if err := os.WriteFile(configPath, []byte(config), 0o644); err != nil { //nolint:gosec // another user reads it
		return pooler, err
	}
	pooler.command = func() *exec.Cmd { return as(exec.Command(path, "pgbouncer.ini")) }
	pooler.ready = pingPostgres(pooler.URL("postgres"))
	return pooler, pooler.Start(ctx)
}

func pingPostgres(url string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := pgconn.Connect(ctx, url)
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	}
}

// unprivileged returns a way to run commands in dir as a user other than root, whom Postgres refuses.
func unprivileged(dir string) (func(*exec.Cmd) *exec.Cmd, error) {
	var credential *syscall.Credential
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		if err != nil {
			return nil, fmt.Errorf("find a user other than root to run Postgres: %w", err)
		}
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		if err := os.Chown(dir, uid, gid); err != nil {
			return nil, err
		}
		credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)} //nolint:gosec // ids fit
	}
	return func(cmd *exec.Cmd) *exec.Cmd {
		// On macOS, Postgres will not start without a locale.
		cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, append(os.Environ(), "LC_ALL=C"), &syscall.SysProcAttr{Credential: credential}
		return cmd
	}, nil
}
