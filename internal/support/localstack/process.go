// Package localstack runs servers from local programs, on loopback: throwaway ones for the demo, the tests and the
// benchmarks, and ones that keep their data for `tailpost dev`.
package localstack

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// A Process is a running program. It does not outlive this one, where the system can see to that.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts cmd in a process group of its own, so that Ctrl-C reaches only its parent.
func Start(cmd *exec.Cmd) (*Process, error) {
	return start(cmd, syscall.SIGKILL)
}

// start is Start with the signal that the process gets when this one ends.
func start(cmd *exec.Cmd, lastSignal syscall.Signal) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	dieWithParent(cmd.SysProcAttr, lastSignal)
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The parent, to Linux, is the thread. Keep it for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // State has the outcome
			close(p.exited)
		}
	}()
	return p, <-started
}

// Pid is the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

func (p *Process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// State waits for the process to end, and says how it did.
func (p *Process) State() *os.ProcessState {
	<-p.exited
	return p.cmd.ProcessState
}

// Signal signals the process, unless it has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// End signals the process, and waits for it to end.
func (p *Process) End(signal syscall.Signal) {
	p.Signal(signal)
	p.Signal(syscall.SIGCONT)
	<-p.exited
}

// Missing is the error for a program that is not installed.
func Missing(program, debian, homebrew string) error {
	if runtime.GOOS == "darwin" {
		return fmt.Errorf("%s is not installed: run `brew install %s`", program, homebrew)
	}
	return fmt.Errorf("%s is not installed: run `sudo apt-get install %s`", program, debian)
}
