package localstack

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// RedisProgram finds the server: $TAILPOST_REDIS_SERVER, or Redis or Valkey on the PATH.
func RedisProgram() (string, error) {
	if path := os.Getenv("TAILPOST_REDIS_SERVER"); path != "" {
		return exec.LookPath(path)
	}
	for _, name := range []string{"redis-server", "valkey-server"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", Missing("Redis", "redis-server", "redis")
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
