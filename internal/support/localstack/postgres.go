package localstack

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

var postgresKind = kind{
	name:       "postgres",
	stopSignal: syscall.SIGINT,
	// SIGKILL would orphan its children, and leave its shared memory behind.
	crashSignal: syscall.SIGQUIT,
	pidFile:     "data/postmaster.pid",
}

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

// A Postgres has the superuser postgres.
type Postgres struct {
	*Server
	// password is empty if the server trusts whoever connects.
	password string
}

// URL addresses one of its databases.
func (p Postgres) URL(database string) string {
	user := url.User("postgres")
	if p.password != "" {
		user = url.UserPassword("postgres", p.password)
	}
	return "postgres://" + user.String() + "@" + p.Addr() + "/" + database + "?sslmode=disable"
}

// StartPostgres starts an empty server with the given name=value settings. It asks for no password.
func StartPostgres(ctx context.Context, settings ...string) (Postgres, error) {
	return startThrowaway(ctx, settings, func(p *Postgres) error { return initData(ctx, p.Dir, "", "--no-sync") })
}

// StartSharedPostgres starts an empty server with a random password. It cannot be stopped, and goes with its data when
// this process ends. The caller must keep the result until then.
func StartSharedPostgres(ctx context.Context, settings ...string) (Postgres, error) {
	return startThrowaway(ctx, settings, func(p *Postgres) error {
		p.isShared = true
		p.password = rand.Text()
		return initData(ctx, p.Dir, p.password, "--no-sync")
	})
}

// StartStandby starts a streaming standby of p.
func (p Postgres) StartStandby(ctx context.Context, settings ...string) (Postgres, error) {
	prepare := func(standby *Postgres) error { return p.copyData(ctx, standby.Dir, "--write-recovery-conf") }
	return startThrowaway(ctx, settings, prepare)
}

// StartCopy starts a server on a copy of p's files. It recovers as after a crash that lost all later writes.
func (p Postgres) StartCopy(ctx context.Context, settings ...string) (Postgres, error) {
	return startThrowaway(ctx, settings, func(other *Postgres) error { return p.copyData(ctx, other.Dir) })
}

// startThrowaway starts a server on the data that prepare puts in its directory.
func startThrowaway(ctx context.Context, settings []string, prepare func(*Postgres) error) (Postgres, error) {
	server, err := newThrowaway(postgresKind)
	if err != nil {
		return Postgres{}, err
	}
	p := Postgres{Server: server}
	err = prepare(&p)
	if err == nil {
		err = p.launch(ctx, settings)
	}
	if err != nil {
		p.Remove()
		return Postgres{}, err
	}
	return p, nil
}

// launch starts the server for the first time in this process.
func (p Postgres) launch(ctx context.Context, settings []string) error {
	program, err := PostgresProgram("postgres")
	if err != nil {
		return err
	}
	owner, err := findAccount()
	if err != nil {
		return err
	}
	args := []string{"-D", dataIn(p.Dir), "-p", strconv.Itoa(p.Port)}
	for _, setting := range append([]string{"listen_addresses=127.0.0.1", "unix_socket_directories="}, settings...) {
		args = append(args, "-c", setting)
	}
	p.command = func() *exec.Cmd { return owner.command(p.Dir, program, args...) }
	p.ready = pingPostgres(p.URL("postgres"))
	return p.Start(ctx)
}

func dataIn(dir string) string { return filepath.Join(dir, "data") }

// initData fills a new directory with the data of an empty server. With no password, that server trusts everyone.
func initData(ctx context.Context, dir, password string, args ...string) error {
	args = append(args, "--username=postgres", "--encoding=UTF8", "--locale=C")
	if password == "" {
		return fillData(ctx, dir, "initdb", append(args, "--auth=trust"))
	}

	// Any user could read a password among the arguments.
	passwordFile := filepath.Join(dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		return err
	}
	defer os.Remove(passwordFile)
	owner, err := findAccount()
	if err != nil {
		return err
	}
	if err := owner.give(passwordFile); err != nil {
		return err
	}
	return fillData(ctx, dir, "initdb", append(args, "--auth=scram-sha-256", "--pwfile="+passwordFile))
}

func (p Postgres) copyData(ctx context.Context, dir string, args ...string) error {
	args = append(args, "--dbname="+p.URL("postgres"), "--checkpoint=fast", "--no-sync")
	return fillData(ctx, dir, "pg_basebackup", args)
}

// fillData gives dir to the user who runs Postgres, and runs a program that makes a server's data in it.
func fillData(ctx context.Context, dir, name string, args []string) error {
	program, err := PostgresProgram(name)
	if err != nil {
		return err
	}
	owner, err := findAccount()
	if err != nil {
		return err
	}
	if err := owner.give(dir); err != nil {
		return err
	}

	var output bytes.Buffer
	cmd := owner.command(dir, program, append(args, "--pgdata="+dataIn(dir))...)
	cmd.Stdout = &output
	cmd.Stderr = &output
	process, err := Start(cmd)
	if err != nil {
		return explainRefusal(cmd, err)
	}
	select {
	case <-process.Exited():
	case <-ctx.Done():
		process.End(syscall.SIGKILL)
		return fmt.Errorf("%s: %w", name, ctx.Err())
	}
	if !process.State().Success() {
		return fmt.Errorf("%s: %s\n%s", name, process.State(), &output)
	}
	return nil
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
