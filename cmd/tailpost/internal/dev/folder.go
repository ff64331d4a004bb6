package dev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// The names in a folder.
const (
	lockName     = "tailpost-dev.lock"
	portsName    = "ports.json"
	passwordName = "password"
	postgresName = "postgres"
	redisName    = "redis"
)

// DefaultDir returns the folder that is used unless another is named.
func DefaultDir() (string, error) {
	if os.Geteuid() == 0 {
		// Postgres then runs as another user, who may not enter root's home.
		return "/var/lib/tailpost-dev", nil
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "tailpost-dev"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: give a folder for the data with --dir", err)
	}
	return filepath.Join(home, ".local", "state", "tailpost-dev"), nil
}

// A folder has all that is kept between runs. One process has it at a time.
type folder struct {
	dir string
	// lock is held while it is open. The system releases it however this process ends.
	lock *os.File
}

func openFolder(dir string) (folder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return folder{}, err
	}
	if err := prepareDir(dir); err != nil {
		return folder{}, fmt.Errorf("%w: give another folder with --dir", err)
	}

	lock, err := os.OpenFile(filepath.Join(dir, lockName), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return folder{}, err
	}
	err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		return folder{dir: dir, lock: lock}, nil
	}
	_ = lock.Close() // nothing was written
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return folder{}, fmt.Errorf("another `tailpost dev` is using %s: use that one, stop it, or give another --dir", dir)
	}
	return folder{}, fmt.Errorf("lock %s: %w", dir, err)
}

// prepareDir makes the directory if it is missing, and keeps other users from reading it. It refuses one that has
// someone else's files.
func prepareDir(dir string) error {
	mode := os.FileMode(0o700)
	if os.Geteuid() == 0 {
		mode = 0o711 // Postgres's user has to pass through.
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}

	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	stat, hasOwner := info.Sys().(*syscall.Stat_t)
	if hasOwner && int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user", dir)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	isOurs := slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Name() == lockName })
	if len(entries) > 0 && !isOurs {
		return fmt.Errorf("%s has files that `tailpost dev` did not make", dir)
	}
	return os.Chmod(dir, mode)
}

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

// write replaces a file whole, or not at all.
func (f folder) write(name string, content []byte) error {
	draft := f.path(name + ".new")
	file, err := os.OpenFile(draft, os.O_CREATE|os.O_TRUNC|os.O_WRONLY|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(draft, f.path(name))
}

func (f folder) close() {
	_ = f.lock.Close() // nothing was written
}
