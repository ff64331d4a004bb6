package tailposttest_test

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/tailpost/tailpost/consumerkit"
	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/tailposttest"
)

// endingVariable makes the test below play the binary that ends, in the way that it names.
const endingVariable = "TAILPOSTTEST_ENDING"

func TestNothingOutlastsTheTestBinary(t *testing.T) {
	if ending := os.Getenv(endingVariable); ending != "" {
		startAndEnd(t, ending)
		return
	}
	for _, ending := range []string{"return", "exit"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			// Under root, Postgres's user could not enter a t.TempDir.
			dir, err := os.MkdirTemp("", "tailposttest-")
			require.NoError(t, err)
			defer os.RemoveAll(dir)
			require.NoError(t, os.Chmod(dir, 0o711)) //nolint:gosec // see above

			cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^TestNothingOutlastsTheTestBinary$")
			cmd.Env = append(os.Environ(), endingVariable+"="+ending, "TMPDIR="+dir, "TAILPOST_TEST_DATABASE_URL=")
			output, _ := cmd.CombinedOutput()
			require.Regexp(t, `level=INFO .* group=workers`, string(output), "the consumer's lines are in the test's log")

			addresses := regexp.MustCompile(`serves on (\S+)`).FindAllStringSubmatch(string(output), -1)
			require.Len(t, addresses, 2, "%s", output)
			for _, address := range addresses {
				listener, err := net.Listen("tcp", address[1])
				require.NoError(t, err, "the server has let go of its port")
				require.NoError(t, listener.Close())
			}
			left, err := os.ReadDir(dir)
			require.NoError(t, err)
			require.Empty(t, left)
		})
	}
}

func startAndEnd(t *testing.T, ending string) {
	r := start(t)
	r.run(r.config("orders"), record)
	r.write(event("orders", "a"))
	r.Settle()
	t.Log("Redis serves on", r.Redis.Options().Addr)
	t.Log("Postgres serves on", localstack.Loopback(int(r.DB.Config().ConnConfig.Port)))
	if ending == "exit" {
		os.Exit(3) // as at a timeout, no cleanup runs
	}
}

// It is not parallel, so it is the first to need the shared Postgres.
func TestNoGoroutineOutlastsATest(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	t.Run("stack", func(t *testing.T) { tailposttest.Start(t).Settle() })
}

func TestNamedServerIsUsedAndLeftAsItWas(t *testing.T) {
	server, err := localstack.StartPostgres(t.Context(), "fsync=off")
	require.NoError(t, err)
	defer server.Remove()
	t.Setenv("TAILPOST_TEST_DATABASE_URL", server.URL("postgres"))

	t.Run("stack", func(t *testing.T) {
		require.EqualValues(t, server.Port, tailposttest.Start(t).DB.Config().ConnConfig.Port)
	})
	conn, err := pgx.Connect(t.Context(), server.URL("postgres"))
	require.NoError(t, err)
	defer conn.Close(t.Context())
	var databases int
	require.NoError(t, conn.QueryRow(t.Context(), `SELECT count(*) FROM pg_database`).Scan(&databases))
	require.Equal(t, 3, databases, "postgres and the two templates")
}

// BenchmarkStart measures a stack that is not the first, without its removal.
func BenchmarkStart(b *testing.B) {
	tailposttest.Start(b)
	for b.Loop() {
		test := &briefTest{TB: b}
		tailposttest.Start(test)
		b.StopTimer()
		test.end()
		b.StartTimer()
	}
}

// BenchmarkWholeTest also runs a consumer, settles one event, and removes the stack.
func BenchmarkWholeTest(b *testing.B) {
	tailposttest.Start(b)
	for b.Loop() {
		test := &briefTest{TB: b}
		stack := tailposttest.Start(test)
		config := consumerkit.Config{DB: stack.DB, Redis: stack.Redis, Stream: "orders", Group: "workers"}
		consumer, err := consumerkit.New(config, func(context.Context, pgx.Tx, consumerkit.Message) error { return nil })
		require.NoError(b, err)
		stack.Run(consumer)
		_, err = stack.DB.Exec(b.Context(), `SELECT tailpost.emit('orders', '{}')`)
		require.NoError(b, err)
		stack.Settle()
		test.end()
	}
}

// A briefTest lasts for one turn of a benchmark.
type briefTest struct {
	testing.TB
	cleanups []func()
}

func (b *briefTest) Cleanup(cleanup func()) { b.cleanups = append(b.cleanups, cleanup) }
func (*briefTest) Output() io.Writer        { return io.Discard }

func (b *briefTest) end() {
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
}
