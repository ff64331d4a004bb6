// Package dev runs a Postgres and a Redis for development, which keep their data and their addresses in a folder.
package dev

import (
	"context"
	"fmt"
	"strings"

	"github.com/tailpost/tailpost/internal/support/localstack"
	"github.com/tailpost/tailpost/internal/support/shell"
)

const database = "postgres"

// Servers are the two, while they run.
type Servers struct {
	Ports Ports
	// Password is that of both servers, and is meant for the dashboard too. Only the user can read its file.
	Password string

	folder   folder
	postgres localstack.Postgres
	redis    localstack.Redis
}

// Start starts the servers of a folder, and makes them at the first run. A port that is zero stays as it was.
func Start(ctx context.Context, dir string, asked Ports) (*Servers, error) {
	if err := localstack.CheckPrograms(); err != nil {
		return nil, err
	}
	folder, err := openFolder(dir)
	if err != nil {
		return nil, err
	}
	s := &Servers{folder: folder}
	if err := s.start(ctx, asked); err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

func (s *Servers) start(ctx context.Context, asked Ports) error {
	localstack.AwaitFormerPostgres(ctx, s.folder.path(postgresName))
	var err error
	s.Ports, err = s.folder.choosePorts(asked)
	if err != nil {
		return err
	}
	s.Password, err = s.folder.loadPassword()
	if err != nil {
		return err
	}
	s.postgres, err = localstack.OpenPostgres(ctx, s.home(postgresName, s.Ports.Postgres))
	if err != nil {
		return err
	}
	s.redis, err = localstack.OpenRedis(ctx, s.home(redisName, s.Ports.Redis))
	return err
}

func (s *Servers) home(name string, port int) localstack.Home {
	return localstack.Home{
		Dir:      s.folder.path(name),
		LogPath:  s.folder.path(name + ".log"),
		Port:     port,
		Password: s.Password,
	}
}

// Dir is the folder's absolute path.
func (s *Servers) Dir() string { return s.folder.dir }

// PasswordFile is where the password is kept.
func (s *Servers) PasswordFile() string { return s.folder.path(passwordName) }

// DatabaseURL has the password.
func (s *Servers) DatabaseURL() string { return s.postgres.URL(database) }

// RedisURL has the password.
func (s *Servers) RedisURL() string { return s.redis.URL() }

// Exports returns the lines that set the two variables in a shell. They read the password from its file, so that it
// shows in no terminal, history or log.
func (s *Servers) Exports() []string {
	readPassword := "$(" + shell.Line("cat", s.PasswordFile()) + ")"
	export := func(variable, url string) string {
		return fmt.Sprintf(`export %s="%s"`, variable, strings.Replace(url, s.Password+"@", readPassword+"@", 1))
	}
	return []string{export("TAILPOST_DATABASE_URL", s.DatabaseURL()), export("TAILPOST_REDIS_URL", s.RedisURL())}
}

// Watch returns an error if either server ends, and nil when ctx does.
func (s *Servers) Watch(ctx context.Context) error {
	select {
	case <-s.postgres.Exited():
		return fmt.Errorf("the Postgres server has stopped (%s): see %s", s.postgres.State(), s.postgres.LogPath)
	case <-s.redis.Exited():
		return fmt.Errorf("the Redis server has stopped (%s): see %s", s.redis.State(), s.redis.LogPath)
	case <-ctx.Done():
		return nil
	}
}

// Stop lets the servers save their data and end, and frees the folder.
func (s *Servers) Stop() {
	if s.redis.Server != nil {
		s.redis.Close()
	}
	if s.postgres.Server != nil {
		s.postgres.Close()
	}
	s.folder.close()
}
