package integration

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/tailpost/tailpost/internal/support/localstack"
)

// command prepares a program that sees this env's servers, and none that the user has set.
func (e *env) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "TAILPOST_") && !strings.HasPrefix(v, "TAILPOST_POSTGRES_BIN=") && !strings.HasPrefix(v, "TAILPOST_REDIS_SERVER=")
	})
	cmd.Env = append(cmd.Env, "TAILPOST_DATABASE_URL="+e.dbURL, "TAILPOST_REDIS_URL="+e.redisURL, e.raceSetting)
	return cmd
}

func (e *env) start(cmd *exec.Cmd) *localstack.Process {
	if cmd.Stdout == nil {
		cmd.Stdout = e.log
	}
	cmd.Stderr = e.log
	p, err := localstack.Start(cmd)
	e.NoError(err)
	e.Cleanup(func() { p.End(syscall.SIGKILL) })
	return p
}

// A relayProcess is `tailpost relay`.
type relayProcess struct {
	*localstack.Process
	url string
}

func (e *env) spawnRelay(name string, flags ...string) relayProcess {
	return e.spawnRelayFrom(shared.binary, name, flags...)
}

// spawnPlainRelay runs a relay without the race detector, which would make it many times slower and larger.
func (e *env) spawnPlainRelay(name string) relayProcess {
	binary, err := plainBinary()
	e.NoError(err)
	return e.spawnRelayFrom(binary, name)
}

func (e *env) spawnRelayFrom(binary, name string, flags ...string) relayProcess {
	address := e.freeAddress()
	cmd := e.command(binary, append([]string{"relay", "--listen", address}, flags...)...)
	cmd.Env = append(cmd.Env, "POD_NAME="+name)
	return relayProcess{e.start(cmd), "http://" + address}
}

func (e *env) freeAddress() string {
	port, err := localstack.FreePort()
	e.NoError(err)
	return "127.0.0.1:" + strconv.Itoa(port)
}

// get returns status 0 if nothing answers.
func (e *env) get(url string) (status int, body string) {
	request, err := http.NewRequestWithContext(e.ctx, http.MethodGet, url, nil)
	e.NoError(err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

// scrape reads a metric that has no labels.
func (e *env) scrape(url, name string) (n int) {
	e.until(url+" serves "+name, func() bool {
		_, metrics := e.get(url + "/metrics")
		_, rest, found := strings.Cut(metrics, "\n"+name+" ")
		text, _, _ := strings.Cut(rest, "\n")
		number, _ := strconv.ParseFloat(text, 64)
		n = int(number)
		return found
	})
	return n
}

func (e *env) untilStatus(url string, want int) {
	e.Helper()
	e.until(url+" answers "+strconv.Itoa(want), func() bool { status, _ := e.get(url); return status == want })
}

// An outcome is how a command ended.
type outcome struct {
	code        int
	out, errors string
}

func (e *env) finish(cmd *exec.Cmd) outcome {
	var out, errors bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errors
	if err := cmd.Run(); cmd.ProcessState == nil {
		e.NoError(err)
	}
	return outcome{cmd.ProcessState.ExitCode(), out.String(), errors.String()}
}

// try runs tailpost.
func (e *env) try(args ...string) outcome { return e.finish(e.command(shared.binary, args...)) }

// tailpost runs it, requires success, and returns what it printed.
func (e *env) tailpost(args ...string) string {
	e.Helper()
	return e.succeed(e.command(shared.binary, args...))
}

func (e *env) succeed(cmd *exec.Cmd) string {
	e.Helper()
	o := e.finish(cmd)
	e.Zero(o.code, "%v: %s%s", cmd.Args, o.out, o.errors)
	return o.out
}

// ask runs tailpost with --json, whether or not it finds trouble.
func ask[T any](e *env, args ...string) (result T) {
	e.Helper()
	o := e.try(append(args, "--json")...)
	e.NoError(json.Unmarshal([]byte(o.out), &result), o.errors)
	return result
}

// postgresTool runs one of Postgres's client programs.
func (e *env) postgresTool(name, input string, args ...string) string {
	e.Helper()
	path, err := localstack.PostgresProgram(name)
	e.NoError(err)
	cmd := e.command(path, args...)
	cmd.Stdin = strings.NewReader(input)
	return e.succeed(cmd)
}
