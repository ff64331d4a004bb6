package localstack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tailpost/tailpost/internal/support/pause"
)

// patience is how long a server may take to start, or to stop cleanly.
const patience = time.Minute

// A kind is what differs between the programs that a Server can be.
type kind struct {
	name string
	// stopSignal ends it after it has saved its data, and crashSignal ends it at once.
	stopSignal  syscall.Signal
	crashSignal syscall.Signal
	// pidFile, unless empty, is a file below its directory that it removes when it has ended.
	pidFile string
}

// A Server is a program with a directory and a port, which it keeps over restarts.
type Server struct {
	*Process
	Dir  string
	Port int
	// LogPath is the file that has its output.
	LogPath string

	kind  kind
	guard *guard
	// isShared means that it runs until this process ends. It then has no Process: see startShared.
	isShared bool
	command  func() *exec.Cmd
	ready    func(context.Context) error
}

// A Home is where a server keeps its data between runs, and how it is reached.
type Home struct {
	// Dir is made if it is missing. LogPath is outside it, since Dir may be another user's.
	Dir      string
	LogPath  string
	Port     int
	Password string
}

// newThrowaway prepares a server whose directory lasts until Remove, or until this process ends.
func newThrowaway(kind kind) (*Server, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "tailpost-"+kind.name+"-")
	if err != nil {
		return nil, err
	}
	s := &Server{Dir: dir, Port: port, LogPath: filepath.Join(dir, "log"), kind: kind}
	s.guard, err = startGuard(kind.crashSignal, s.pidFile(), dir)
	if err != nil {
		_ = os.Remove(dir) // it is empty
		return nil, err
	}
	return s, nil
}

// newLasting prepares a server whose directory stays.
func newLasting(kind kind, home Home) (*Server, error) {
	s := &Server{Dir: home.Dir, Port: home.Port, LogPath: home.LogPath, kind: kind}
	var err error
	s.guard, err = startGuard(kind.crashSignal, s.pidFile(), "")
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Server) pidFile() string {
	if s.kind.pidFile == "" {
		return ""
	}
	return filepath.Join(s.Dir, s.kind.pidFile)
}

// Addr is the server's host and port.
func (s *Server) Addr() string { return Loopback(s.Port) }

// Start starts the server, or starts it again, and waits until it answers.
func (s *Server) Start(ctx context.Context) error {
	log, err := os.OpenFile(s.LogPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command()
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.Dir = s.Dir
	if s.isShared {
		return s.startShared(ctx, cmd)
	}
	process, err := start(cmd, s.kind.crashSignal)
	if err != nil {
		return explainRefusal(cmd, err)
	}
	s.Process = process
	s.guard.watch(process)
	return s.awaitReady(ctx, cmd.Path, process.hasExited)
}

// startShared leaves the server to its guard alone. No goroutine waits for it, because a test that looks for leaked
// goroutines would find that one.
func (s *Server) startShared(ctx context.Context, cmd *exec.Cmd) error {
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		return explainRefusal(cmd, err)
	}
	s.guard.tell("started", cmd.Process.Pid)
	hasExited := func() bool {
		exited, _ := syscall.Wait4(cmd.Process.Pid, nil, syscall.WNOHANG, nil) // an error leaves it to the timeout
		return exited > 0
	}
	err := s.awaitReady(ctx, cmd.Path, hasExited)
	if err != nil {
		_ = cmd.Process.Signal(s.kind.crashSignal) // it may have ended by itself
	}
	return err
}

func (s *Server) awaitReady(ctx context.Context, program string, hasExited func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := s.ready(ctx)
		if err == nil {
			return nil
		}
		pause.For(ctx, 10*time.Millisecond)
		if hasExited() {
			return fmt.Errorf("%s stopped while starting:\n%s", program, s.endOfLog())
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%s does not answer: %w\n%s", program, err, s.endOfLog())
		}
	}
}

func (s *Server) endOfLog() []byte {
	const mostBytes = 2000
	output, _ := os.ReadFile(s.LogPath) // it only adds to another error
	return output[max(len(output)-mostBytes, 0):]
}

// Crash stops the server without letting it save anything.
func (s *Server) Crash() {
	if s.Process != nil {
		s.End(s.kind.crashSignal)
	}
}

// Close stops the server for good, and keeps its data.
func (s *Server) Close() {
	if s.Process != nil {
		s.Signal(s.kind.stopSignal)
		select {
		case <-s.exited:
		case <-time.After(patience):
			s.Crash()
		}
	}
	s.guard.dismiss()
}

// Remove stops a throwaway server and deletes its data.
func (s *Server) Remove() {
	s.Crash()
	_ = os.RemoveAll(s.Dir) // it is in the temporary directory
	s.guard.dismiss()
}
