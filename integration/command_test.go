package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestBadInputNamesTheValueAndTheNextStep(t *testing.T) {
	e := newEnv(t)
	for command, want := range map[string]string{
		"stream set orders --keep soon":    `--keep is "soon": write a time like`,
		"stream set orders --max-len 0":    "max_len is 0. Use 1 to",
		"stream set orders --shards 257":   "shards is 257. Use 1 to 256",
		"stream set orders --on-full drop": "on_full is 'drop'. Use hold or trim",
		"stream set orders:dlq --shards 2": `"orders:dlq" is reserved`,
		"stream set orders":                "nothing to set",
		"stream show missing":              `there is no stream "missing": see`,
		"group create orders tailpost:x":   `"tailpost:x" is reserved`,
		"group create orders":              "use `tailpost group create STREAM GROUP`",
		"stauts":                           `did you mean "status"?`,
		"status --colour":                  "see `tailpost status --help`",
		"replay missing":                   `stream "missing"`,
		"dlq show missing":                 "no dead letter matches",
		"relay --log-format xml":           `"xml": use text or json`,
		"emit orders x --deliver-at 1/2/3": `"1/2/3": write a time like`,
	} {
		o := e.try(strings.Fields(command)...)
		e.Equal(2, o.code, command)
		e.Contains(o.errors, want, command)
	}
	e.Zero(e.count(settingsRows))
	e.Regexp(`orders +250000 +7d +trim`, e.tailpost("stream", "set", "orders", "--max-len", "250,000", "--keep", "7d", "--on-full", "TRIM"))
}

func TestPasswordsAreNeverPrinted(t *testing.T) {
	e := newEnv(t)
	nowhere := e.freeAddress()
	for _, args := range [][]string{
		{"status", "--database-url", "postgres://me:s3cr3t@" + nowhere + "/db"},
		{"status", "--database-url", "postgres://me:s3cr3t%zz@" + nowhere + "/db"},
		{"status", "--database-url", "postgres://me:p/s3cr3t@" + nowhere + "/db"},
		{"doctor", "--database-url", "host=127.0.0.1 password=s3cr3t port=none"},
		{"status", "--redis-url", "redis://:s3cr3t@" + nowhere},
		{"status", "--redis-url", "redis://:p#s3cr3t@" + nowhere},
		{"status", "--redis-url", "redis://:s3cr3t@" + nowhere + "?colour=red"},
		{"status", "--redis-url", "http://:s3cr3t@" + nowhere},
		{"postgres://me:s3cr3t@" + nowhere},
		{"relay", "--help"},
		{"--help"},
	} {
		cmd := e.command(shared.binary, args...)
		if args[len(args)-1] == "--help" {
			cmd.Env = append(cmd.Env, "TAILPOST_DATABASE_URL=postgres://me:s3cr3t@db", "TAILPOST_REDIS_URL=redis://:s3cr3t@cache")
		}
		o := e.finish(cmd)
		e.NotEmpty(o.out + o.errors)
		e.NotContains(o.out+o.errors, "s3cr3t", args)
	}
}

func TestVersionAndCompletion(t *testing.T) {
	e := bareEnv(t)
	e.Regexp(`^tailpost \S+ \(go1`, e.tailpost("version"))
	e.Contains(e.tailpost("completion", "bash"), "complete ")
	e.Contains(e.tailpost("dlq", "--generate-shell-completion"), "discard")
}

func TestLocalDemoTalliesAndLeavesNothing(t *testing.T) {
	e := bareEnv(t)
	scratch, err := os.MkdirTemp("", "tailpost-demo-")
	e.NoError(err)
	defer os.RemoveAll(scratch)
	e.NoError(os.Chmod(scratch, 0o755)) //nolint:gosec // Postgres may run as another user
	cmd := e.command(shared.binary, "demo", "--keep")
	cmd.Env = append(cmd.Env, "TMPDIR="+scratch)
	demo := e.start(cmd)
	e.untilPrinted("TAILPOST_REDIS_URL")

	tally := regexp.MustCompile(`committed (\d+), (.*)`).FindStringSubmatch(e.log.String())
	e.Equal(fmt.Sprintf("published %s, billed %[1]s, lost 0, duplicated 0, dead 0", tally[1]), tally[2])
	restore := regexp.MustCompile(`lost in the restore (\d+), applied again (\d+)`).FindStringSubmatch(e.log.String())
	e.NotEqual("0", restore[1], "the restore must lose some of the ledger's lines")
	e.Equal(restore[1], restore[2])
	dashboard := regexp.MustCompile(`http://\S+`).FindString(e.log.String())
	e.untilStatus(dashboard, http.StatusOK)

	demo.End(syscall.SIGINT)
	e.Zero(demo.State().ExitCode())
	e.untilStatus(dashboard, 0)
	left, err := os.ReadDir(scratch)
	e.NoError(err)
	e.Empty(left)
}

func TestDemoNamesTheCommandThatInstallsAServer(t *testing.T) {
	e := bareEnv(t)
	cmd := e.command(shared.binary, "demo")
	cmd.Env = []string{"PATH=" + t.TempDir(), e.raceSetting}
	e.Regexp("Redis is not installed: run `.* install redis", e.finish(cmd).errors)
}

func TestShopTakesPaysAndBooksAnOrder(t *testing.T) {
	e := newEnv(t)
	program, err := build(e.ctx, "shop", "../examples/shop/cmd/shop", raceDetectorIsOn())
	e.NoError(err)
	address := e.freeAddress()
	cmd := e.command(program)
	cmd.Env = append(cmd.Env, "LISTEN="+address)
	shop := e.start(cmd)
	e.untilStatus("http://"+address+"/readyz", http.StatusOK)

	// The bank's first answer for this amount is an error.
	response, err := http.Post("http://"+address+"/orders", "", strings.NewReader(`{"customer": "ada", "cents": 1207}`))
	e.NoError(err)
	answer, err := io.ReadAll(response.Body)
	e.NoError(err)
	e.NoError(response.Body.Close())
	e.Contains(string(answer), `"status":"paid"`)
	e.until("it is paid and booked", func() bool { return e.count(`orders WHERE status = 'paid'`) == 1 && e.count("ledger") == 2 })
	e.Equal([]int{1207, -1207}, column[int](e, `SELECT cents FROM ledger ORDER BY cents DESC`))
	e.Equal(1, e.count(`tailpost.outbox e JOIN orders o ON e.headers ->> 'correlation_id' = o.id WHERE type = 'payment.accepted'`))
	e.Positive(e.timesPrinted(" attempt=1 "), "the first attempt has failed")

	response, err = http.Post("http://"+address+"/orders", "", strings.NewReader(`{"customer": "ada", "cents": 95000}`))
	e.NoError(err)
	answer, err = io.ReadAll(response.Body)
	e.NoError(err)
	e.NoError(response.Body.Close())
	e.Contains(string(answer), `"status":"declined"`)
	shop.End(syscall.SIGTERM)
	e.Zero(shop.State().ExitCode())
}
