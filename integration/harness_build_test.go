package integration

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
)

// raceDetectorIsOn reports whether the tests were built with -race.
func raceDetectorIsOn() bool {
	info, found := debug.ReadBuildInfo()
	return found && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// build compiles a program into the shared folder, and returns its path.
func build(ctx context.Context, name, source string, race bool) (string, error) {
	path := filepath.Join(shared.dir, name)
	// Linking takes half as long without the debugger's tables. Stacks still have names and lines.
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", fmt.Sprint("-race=", race), "-o", path, source}
	output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", source, err, output)
	}
	return path, nil
}

// plainBinary is the command without the race detector, for tests that measure it or give it a great deal to do.
var plainBinary = sync.OnceValues(func() (string, error) {
	if !raceDetectorIsOn() {
		return shared.binary, nil
	}
	return build(context.Background(), "tailpost-plain", "../cmd/tailpost", false)
})

// watchForRaces returns a setting for the environment of the test's processes. With it, a data race in any of them
// fails the test, even if the test ignores that process's output and exit code.
func watchForRaces(t *testing.T) (setting string) {
	t.Helper()
	prefix := filepath.Join(shared.dir, "race-"+rand.Text())
	t.Cleanup(func() {
		// The detector adds the process id to the prefix. Glob fails only on a bad pattern.
		reports, _ := filepath.Glob(prefix + ".*")
		for _, path := range reports {
			report, err := os.ReadFile(path)
			if err != nil {
				t.Error(err)
			}
			t.Errorf("a process of this test had a data race:\n%s", report)
		}
	})
	// By default the detector sleeps for a second whenever a process exits.
	return fmt.Sprintf("GORACE=halt_on_error=1 atexit_sleep_ms=0 log_path=%q", prefix)
}
