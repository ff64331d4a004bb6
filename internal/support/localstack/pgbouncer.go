package localstack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

var pgBouncerKind = kind{name: "pgbouncer", stopSignal: syscall.SIGTERM, crashSignal: syscall.SIGKILL}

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
func (p Postgres) StartPgBouncer(ctx context.Context, settings string) (Postgres, error) {
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil {
		return Postgres{}, Missing("PgBouncer", "pgbouncer", "pgbouncer")
	}
	server, err := newThrowaway(pgBouncerKind)
	if err != nil {
		return Postgres{}, err
	}
	pooler := Postgres{Server: server}
	err = pooler.launchPgBouncer(ctx, program, fmt.Sprintf(pgBouncerConfig, p.Port, pooler.Port, settings))
	if err != nil {
		pooler.Remove()
		return Postgres{}, err
	}
	return pooler, nil
}

func (p Postgres) launchPgBouncer(ctx context.Context, program, config string) error {
	configPath := filepath.Join(p.Dir, "pgbouncer.ini")
	if err := os.WriteFile(configPath, []byte(config), 0o644); err != nil { //nolint:gosec // another user reads it
		return err
	}
	owner, err := findAccount()
	if err != nil {
		return err
	}
	if err := owner.give(p.Dir); err != nil {
		return err
	}
	p.command = func() *exec.Cmd { return owner.command(p.Dir, program, "pgbouncer.ini") }
	p.ready = pingPostgres(p.URL("postgres"))
	return p.Start(ctx)
}
