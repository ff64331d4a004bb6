package localstack

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// RedisProgram finds the server: $TAILPOST_REDIS_SERVER, or Redis or Valkey on the PATH.
var RedisProgram = sync.OnceValues(func() (string, error) {
	return findRedis(os.Getenv("TAILPOST_REDIS_SERVER"))
})

var tooOld = regexp.MustCompile(`v=([0-5]\.|6\.0\.)\S*`)

func findRedis(named string) (_ string, err error) {
	if named != "" {
		return exec.LookPath(named)
	}
	err = Missing("Redis", "redis-server", "redis")
	for _, name := range []string{"redis-server", "valkey-server"} {
		path, absent := exec.LookPath(name)
		if absent != nil {
			continue
		}
		version, _ := exec.Command(path, "--version").Output() //nolint:noctx // it returns at once
		if old := tooOld.Find(version); old != nil {
			err = fmt.Errorf("%s is version %s, and 6.2 or later is needed: install a newer one from packages.redis.io, or Valkey, "+
				"or set TAILPOST_REDIS_SERVER to one", path, old[2:])
			continue
		}
		return path, nil
	}
	return "", err
}

var redisKind = kind{name: "redis", stopSignal: syscall.SIGTERM, crashSignal: syscall.SIGKILL}

// A Redis saves nothing unless it is told to.
type Redis struct {
	*Server
	// password is empty if the server asks for none.
	password string
}

// URL addresses it.
func (r Redis) URL() string {
	if r.password == "" {
		return "redis://" + r.Addr()
	}
	return "redis://default:" + r.password + "@" + r.Addr()
}

// StartRedis starts an empty server with the given lines of configuration. One that has a line
// starting with "sentinel" is a Sentinel.
func StartRedis(ctx context.Context, lines ...string) (Redis, error) {
	return startThrowawayRedis(ctx, "", lines)
}

// StartPrivateRedis starts an empty server with a random password.
func StartPrivateRedis(ctx context.Context) (Redis, error) {
	return startThrowawayRedis(ctx, rand.Text(), nil)
}

func startThrowawayRedis(ctx context.Context, password string, lines []string) (Redis, error) {
	server, err := newThrowaway(redisKind)
	if err != nil {
		return Redis{}, err
	}
	r := Redis{Server: server, password: password}
	if err := r.launch(ctx, lines); err != nil {
		r.Remove()
		return Redis{}, err
	}
	return r, nil
}

// launch starts the server for the first time in this process.
func (r Redis) launch(ctx context.Context, lines []string) error {
	program, err := RedisProgram()
	if err != nil {
		return err
	}
	configPath := filepath.Join(r.Dir, "redis.conf")
	args := []string{configPath}
	config := "bind 127.0.0.1\nport " + strconv.Itoa(r.Port) + "\n" + strings.Join(lines, "\n") + "\n"
	if strings.Contains(config, "\nsentinel ") {
		args = append(args, "--sentinel")
	} else {
		config = "save \"\"\n" + config
	}
	if r.password != "" {
		config += "requirepass " + r.password + "\n"
	}
	if err := os.WriteFile(configPath, []byte(config), 0o600); err != nil {
		return err
	}

	r.command = func() *exec.Cmd { return exec.Command(program, args...) }
	r.ready = func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.Addr())
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return r.Start(ctx)
}

// CheckPrograms names all that has to be installed before Postgres and Redis can be started.
func CheckPrograms() error {
	_, postgresErr := PostgresProgram("initdb")
	_, redisErr := RedisProgram()
	return errors.Join(postgresErr, redisErr)
}
