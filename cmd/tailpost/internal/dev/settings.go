package dev

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/tailpost/tailpost/internal/support/localstack"
)

// Ports are those of the three servers, on 127.0.0.1.
type Ports struct {
	Postgres  int `json:"postgres"`
	Redis     int `json:"redis"`
	Dashboard int `json:"dashboard"`
}

// choosePorts takes each port from those that are asked for, or else from the last run's, or else picks a free one.
// It remembers them for the next run.
//
// A port that is taken is an error. To move to another unasked would leave the user's variables leading to a stranger.
func (f folder) choosePorts(asked Ports) (Ports, error) {
	last, err := f.readPorts()
	if err != nil {
		return Ports{}, err
	}
	postgres, postgresErr := choosePort(cmp.Or(asked.Postgres, last.Postgres), "--postgres-port")
	redis, redisErr := choosePort(cmp.Or(asked.Redis, last.Redis), "--redis-port")
	dashboard, dashboardErr := choosePort(cmp.Or(asked.Dashboard, last.Dashboard), "--dashboard-port")
	if err := errors.Join(postgresErr, redisErr, dashboardErr); err != nil {
		return Ports{}, err
	}
	if postgres == redis || postgres == dashboard || redis == dashboard {
		return Ports{}, fmt.Errorf("the ports of Postgres, Redis and the dashboard would be %d, %d and %d: "+
			"give each one of its own", postgres, redis, dashboard)
	}

	ports := Ports{Postgres: postgres, Redis: redis, Dashboard: dashboard}
	text, err := json.Marshal(ports)
	if err != nil {
		return Ports{}, err
	}
	return ports, f.write(portsName, text)
}

func choosePort(wanted int, flag string) (int, error) {
	if wanted == 0 {
		return localstack.FreePort()
	}
	if err := localstack.CheckPort(wanted); err != nil {
		return 0, fmt.Errorf("%w: stop the program that has port %d, or move to another with %s", err, wanted, flag)
	}
	return wanted, nil
}

// readPorts returns zeros before the first run.
func (f folder) readPorts() (Ports, error) {
	text, err := os.ReadFile(f.path(portsName))
	if errors.Is(err, fs.ErrNotExist) {
		return Ports{}, nil
	}
	if err != nil {
		return Ports{}, err
	}
	var ports Ports
	if err := json.Unmarshal(text, &ports); err != nil {
		return Ports{}, fmt.Errorf("read %s: %w: delete that file, and new ports are chosen", f.path(portsName), err)
	}
	return ports, nil
}

// plainPassword matches what needs no quoting in a URL, or in Redis's configuration.
var plainPassword = regexp.MustCompile(`^\w+$`)

// loadPassword returns the password of all three servers, and makes it at the first run.
func (f folder) loadPassword() (string, error) {
	text, err := os.ReadFile(f.path(passwordName))
	password := strings.TrimSpace(string(text))
	if err == nil && plainPassword.MatchString(password) {
		return password, nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if _, err := os.Stat(f.path(postgresName)); err == nil {
		return "", fmt.Errorf("%s no longer has the password of Postgres: put it back or, to start afresh, delete %s",
			f.path(passwordName), f.dir)
	}
	password = rand.Text()
	return password, f.write(passwordName, []byte(password+"\n"))
}
