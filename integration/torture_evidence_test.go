package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tailpost/tailpost/internal/support/localstack"
)

// keepEvidence saves what a failed run has done and left behind, since no seed repeats an interleaving.
// The files outlast the test if it has the flag -artifacts. Call it while the servers still run.
func (w *torture) keepEvidence() {
	if !w.Failed() {
		return
	}
	status := w.try(w.withAllDatabases("status")...)
	w.Logf("status says:\n%s%s", status.out, status.errors)
	w.saveArtifact("faults.txt", w.story())
	w.saveArtifact("log.txt", w.log.String())
	w.saveArtifact("redis.txt", w.describeRedis())

	dumper, err := localstack.PostgresProgram("pg_dump")
	w.NoError(err)
	for i, database := range w.databases() {
		dump := w.finish(w.command(dumper, "--data-only", database.dbURL))
		w.saveArtifact(fmt.Sprintf("database-%d.sql", i), dump.out+dump.errors)
	}
}

func (w *torture) saveArtifact(name, text string) {
	w.NoError(os.WriteFile(filepath.Join(w.ArtifactDir(), name), []byte(text), 0o600))
}

// describeRedis lists each key with its contents.
func (w *torture) describeRedis() string {
	var text strings.Builder
	for _, key := range w.redis.Keys(w.ctx, "*").Val() {
		var command []any
		switch w.redis.Type(w.ctx, key).Val() {
		case "stream":
			command = []any{"xinfo", "stream", key, "full", "count", 0}
		case "hash":
			command = []any{"hgetall", key}
		case "zset":
			command = []any{"zrange", key, 0, -1}
		default:
			command = []any{"get", key}
		}
		fmt.Fprintln(&text, w.redis.Do(w.ctx, command...))
	}
	return text.String()
}
