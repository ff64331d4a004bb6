package localstack

import (
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

//go:embed guard.sh
var guardScript string

// A guard is a small process that outlives this one, to stop a server and delete its throwaway files. So nothing is
// left after a panic or a kill, or when a test binary ends, which has no last moment in which to clean up.
type guard struct {
	cmd *exec.Cmd
	// news is the guard's input. The system closes it when this process ends.
	news io.Writer
}

// startGuard takes the arguments that guard.sh describes.
func startGuard(signal syscall.Signal, pidFile, throwawayDir string) (*guard, error) {
	cmd := exec.Command("/bin/sh", "-c", guardScript, "tailpost-guard", strconv.Itoa(int(signal)), pidFile, throwawayDir)
	cmd.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// Whoever reads this process's output to its end, as `go test` does, then waits for the guard too.
	cmd.ExtraFiles = []*os.File{os.Stderr}
	news, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the process that cleans up after a server: %w", err)
	}
	return &guard{cmd: cmd, news: news}, nil
}

// watch tells the guard of the server's process, and later of its end, since its id may then be given to another.
func (g *guard) watch(server *Process) {
	g.tell("started", server.Pid())
	go func() {
		<-server.Exited()
		g.tell("ended", server.Pid())
	}()
}

func (g *guard) tell(news string, pid int) {
	_, _ = fmt.Fprintln(g.news, news, pid) // it fails only if the guard has been dismissed
}

// dismiss ends a guard that has nothing left to do.
func (g *guard) dismiss() {
	_ = g.cmd.Process.Kill() // it may have been dismissed before
	_ = g.cmd.Wait()
}
