package localstack

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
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

// A Redis saves nothing unless it is told to.
type Redis struct{ *Server }

// URL addresses it.
func (r Redis) URL() string { return "redis://" + r.Addr() }

// StartRedis starts an empty server with the given lines of configuration. One that has a line
// starting with "sentinel" is a Sentinel.
func StartRedis(ctx context.Context, lines ...string) (r Redis, err error) {
	path, err := RedisProgram()
	if err != nil {
		return r, err
	}
	if r.Server, err = newServer("redis"); err != nil {
		return r, err
	}
	args := []string{filepath.Join(r.Dir, "redis.conf")}
	config := "bind 127.0.0.1\nport " + strconv.Itoa(r.Port) + "\n" + strings.Join(lines, "\n") + "\n"
	if strings.Contains(config, "\nsentinel ") {
		args = append(args, "--sentinel")
	} else {
		config = "save \"\"\n" + config
	}
	r.command = func() *exec.Cmd { return exec.Command(path, args...) }
	r.ready = func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.Addr())
		if err != nil {
			return err
		}
		return conn.Close()
	}
	if err = os.WriteFile(args[0], []byte(config), 0o600); err == nil {
		err = r.Start(ctx)
	}
	if err != nil {
		r.Remove()
	}
	return r, err
}
