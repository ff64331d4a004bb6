package integration

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9/logging"
)

// What all tests share.
var shared struct {
	backend  backend
	postgres server
	admin    *pgxpool.Pool
	// binary is the built command.
	binary string
}

func TestMain(m *testing.M) {
	logging.Disable()
	if spec := os.Getenv(childVariable); spec != "" {
		os.Exit(runChild(spec))
	}
	// Most tests wait on a server most of the time. A -parallel flag still has the last word.
	_ = flag.Set("test.parallel", strconv.Itoa(min(3*runtime.NumCPU(), 12)))
	if err := withShared(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func withShared(ctx context.Context, m *testing.M) error {
	dir, err := os.MkdirTemp("", "tailpost-test-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	shared.binary = filepath.Join(dir, "tailpost")
	if output, err := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", shared.binary, "../cmd/tailpost").CombinedOutput(); err != nil {
		return fmt.Errorf("build the command: %w\n%s", err, output)
	}

	if shared.backend, err = pickBackend(ctx); err != nil {
		return err
	}
	// Autovacuum stays on, but no test needs this server to survive a power cut.
	if shared.postgres, err = shared.backend.postgres(ctx, "fsync=off", "full_page_writes=off", "max_connections=400", "max_prepared_transactions=4"); err != nil {
		return err
	}
	defer shared.postgres.remove()
	if shared.admin, err = pgxpool.New(ctx, shared.postgres.url); err != nil {
		return err
	}
	defer shared.admin.Close()
	m.Run()
	return nil
}
