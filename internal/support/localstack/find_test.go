package localstack

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func onlyOnPath(t *testing.T, name, script string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700)) //nolint:gosec // a program
	t.Setenv("PATH", dir)
	return dir
}

func TestInitdbWithoutAServerIsPassedOver(t *testing.T) {
	dir := onlyOnPath(t, "initdb", "")
	t.Setenv("TAILPOST_POSTGRES_BIN", "")
	path, err := PostgresProgram("initdb")
	require.NotEqual(t, dir, filepath.Dir(path))
	require.True(t, err != nil || filepath.Base(path) == "initdb")
}

func TestRedisThatIsTooOldIsNamedWithItsCure(t *testing.T) {
	onlyOnPath(t, "redis-server", "echo Redis server v=6.0.16 sha=0")
	_, err := findRedis("")
	require.ErrorContains(t, err, "is version 6.0.16, and 6.2 or later is needed: install")
}
