// Package localstack runs throwaway servers from local programs, on loopback, for the demo, the
// tests and the benchmarks.
package localstack

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/tailpost/tailpost/internal/support/pause"
)

// A Process is a running program. It does not outlive this one, where the system can see to that.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts cmd in a process group of its own, so that Ctrl-C reaches only its parent.
func Start(cmd *exec.Cmd) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	dieWithParent(cmd.SysProcAttr)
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

// A Server is a program with a scratch directory and a port, which it keeps over restarts.
type Server struct {
	*Process
	Dir  string
	Port int

	command func() *exec.Cmd
	ready   func(context.Context) error
}

func newServer(name string) (*Server, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "tailpost-"+name+"-")
	return &Server{Dir: dir, Port: port}, err
}

// Addr is the server's host and port.
func (s *Server) Addr() string { return "127.0.0.1:" + strconv.Itoa(s.Port) }

// Start starts the server, or starts it again, and waits until it answers.
func (s *Server) Start(ctx context.Context) error {
	logPath := filepath.Join(s.Dir, "log")
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command()
	cmd.Stdout, cmd.Stderr, cmd.Dir = log, log, s.Dir
	process, err := Start(cmd)
	if err != nil {
		return err
	}
	s.Process = process

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for err = s.ready(ctx); err != nil && pause.For(ctx, 10*time.Millisecond); err = s.ready(ctx) {
		select {
		case <-s.exited:
			output, _ := os.ReadFile(logPath)
			return fmt.Errorf("%s stopped while starting:\n%s", cmd.Path, output[max(len(output)-2000, 0):])
		default:
		}
	}
	return err
}

// Crash stops the server without letting it save anything.
func (s *Server) Crash() {
	if s.Process == nil {
		return
	}
	if filepath.Base(s.cmd.Path) == "postgres" {
		s.End(syscall.SIGQUIT) // SIGKILL would orphan its children
	} else {
		s.End(syscall.SIGKILL)
	}
}

// Remove stops the server and deletes its data.
func (s *Server) Remove() {
	s.Crash()
	_ = os.RemoveAll(s.Dir) // it is in the temporary directory
}

// taken holds a UDP socket on each port that has been given out, so that no other process's FreePort
// picks it while its server is down.
var taken sync.Map

// FreePort picks a port below those that the system gives to outgoing connections, so none can
// take it during a restart. The port 10,000 above, a Cluster node's second, is free too.
func FreePort() (int, error) {
	free := func(port int) bool {
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:"+strconv.Itoa(port))
		return err == nil && listener.Close() == nil
	}
	for range 1000 {
		port := 10_000 + rand.IntN(10_000) //nolint:gosec // no secret
		claim, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp", "127.0.0.1:"+strconv.Itoa(port))
		if err != nil {
			continue
		}
		taken.Store(port, claim)
		if free(port) && free(port+10_000) {
			return port, nil
		}
	}
	return 0, errors.New("no free port on 127.0.0.1")
}

// Missing is the error for a program that is not installed.
func Missing(program, debian, homebrew string) error {
	if runtime.GOOS == "darwin" {
		return fmt.Errorf("%s is not installed: run `brew install %s`", program, homebrew)
	}
	return fmt.Errorf("%s is not installed: run `sudo apt-get install %s`", program, debian)
}
