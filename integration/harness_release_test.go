package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/tailpost/tailpost/internal/support/localstack"
)

// A release is a commit whose stored data every later one must open.
type release struct {
	commit string
	// data is the folder that has its dump, and the source of a consumer to build against it.
	data string

	built    sync.Once
	buildErr error
}

// The releases, by their schema versions.
var (
	release4 = &release{commit: "18ad9a6", data: "testdata/release4"}
	release6 = &release{commit: "7e5468f", data: "testdata/release6"}
)

// With -trimpath, the build cache serves although the folder is a new one each time.
const buildReleaseScript = `
	dir=$1 commit=$2 data=$3
	mkdir "$dir"
	git -C .. archive "$commit" | tar -x -C "$dir"
	cp -R "$data/consumer" testdata/producer "$dir/cmd"
	cd "$dir"
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -o bin/ ./cmd/tailpost ./cmd/consumer ./cmd/producer`

// fileOf returns the path of a file of the release, or of a program in its folder "bin".
func (e *env) fileOf(r *release, path string) string {
	dir := filepath.Join(shared.dir, r.commit)
	r.built.Do(func() {
		script := exec.Command("bash", "-ec", buildReleaseScript, "", dir, r.commit, r.data)
		script.Stderr = os.Stderr
		r.buildErr = script.Run()
	})
	e.NoError(r.buildErr, "build commit %s, which a shallow clone lacks", r.commit)
	return filepath.Join(dir, path)
}

// tailpostOf runs the release's command, and requires success.
func (e *env) tailpostOf(r *release, args ...string) {
	e.Helper()
	e.succeed(e.command(e.fileOf(r, "bin/tailpost"), args...))
}

// spawnOf starts one of the release's programs: tailpost, consumer or producer.
func (e *env) spawnOf(r *release, program string, args ...string) *localstack.Process {
	cmd := e.command(e.fileOf(r, "bin/"+program), args...)
	cmd.Env = append(cmd.Env, "POD_NAME=released")
	return e.start(cmd)
}
