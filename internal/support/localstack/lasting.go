package localstack

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/tailpost/tailpost/internal/support/pause"
)

// These servers keep their data between runs. Close stops them.

// OpenPostgres starts the server that lives in home, and makes it first if it has to.
func OpenPostgres(ctx context.Context, home Home) (Postgres, error) {
	_, err := os.Stat(home.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = makePostgresHome(ctx, home)
	}
	if err != nil {
		return Postgres{}, err
	}
	if err := checkPostgresVersion(ctx, home.Dir); err != nil {
		return Postgres{}, err
	}

	server, err := newLasting(postgresKind, home)
	if err != nil {
		return Postgres{}, err
	}
	p := Postgres{Server: server, password: home.Password}
	if err := p.launch(ctx, nil); err != nil {
		p.Close()
		return Postgres{}, err
	}
	return p, nil
}

// makePostgresHome works under another name, so that a run which is cut short leaves no half of a server.
func makePostgresHome(ctx context.Context, home Home) error {
	draft := home.Dir + ".new"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	if err := os.Mkdir(draft, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := initData(ctx, draft, home.Password); err != nil {
		return err
	}
	return os.Rename(draft, home.Dir)
}

var majorVersion = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// checkPostgresVersion fails if the installed Postgres cannot read the data in dir.
func checkPostgresVersion(ctx context.Context, dir string) error {
	text, err := os.ReadFile(filepath.Join(dataIn(dir), "PG_VERSION"))
	if err != nil {
		return fmt.Errorf("%w: to start afresh, delete %s", err, filepath.Dir(dir))
	}
	stored := strings.TrimSpace(string(text))

	program, err := PostgresProgram("postgres")
	if err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, program, "--version").Output()
	if err != nil {
		return fmt.Errorf("ask %s for its version: %w", program, err)
	}
	installed := majorVersion.FindStringSubmatch(string(output))
	if installed == nil || installed[1] == stored {
		return nil // A server that does not tell its version will speak for itself.
	}
	return fmt.Errorf("the data in %s is of Postgres %s, but %s is version %s: set TAILPOST_POSTGRES_BIN to the "+
		"folder that has the programs of version %[2]s or, to start afresh, delete %[5]s",
		dir, stored, program, installed[1], filepath.Dir(dir))
}

// AwaitFormerPostgres gives a server in dir a little time to end, as it does when the process that started it has been
// killed. If the machine itself was stopped, the file that it waits for stays, and the next server replaces it.
func AwaitFormerPostgres(ctx context.Context, dir string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for ctx.Err() == nil {
		if _, err := os.Stat(filepath.Join(dir, postgresKind.pidFile)); err != nil {
			return
		}
		pause.For(ctx, 20*time.Millisecond)
	}
}

// OpenRedis starts the server that lives in home, and makes it first if it has to.
func OpenRedis(ctx context.Context, home Home) (Redis, error) {
	if err := os.MkdirAll(home.Dir, 0o700); err != nil {
		return Redis{}, err
	}
	server, err := newLasting(redisKind, home)
	if err != nil {
		return Redis{}, err
	}
	r := Redis{Server: server, password: home.Password}
	if err := r.launch(ctx, []string{"appendonly yes"}); err != nil {
		r.Close()
		return Redis{}, err
	}
	return r, nil
}
