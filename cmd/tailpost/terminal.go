package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// show prints a command's result: as JSON under --json, and otherwise by calling forPeople.
func show[T any](c *call, result T, forPeople func()) error {
	if c.Bool("json") {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	forPeople()
	return nil
}

// say prints a line of a result on standard output.
func (*call) say(format string, args ...any) {
	fmt.Println(render.Text(fmt.Sprintf(format, args...)))
}

// tell prints a line on standard error. It is not part of the result, so scripts do not get it.
func (*call) tell(format string, args ...any) {
	fmt.Fprintln(os.Stderr, render.Text(fmt.Sprintf(format, args...)))
}

// tellGaps names the places that a command could not reach. It returns errTrouble if there are any.
func (c *call) tellGaps(gaps []status.Gap) error {
	for _, line := range status.Describe(gaps) {
		c.tell("Not reached: %s.", line)
	}
	return troubleIf(len(gaps) > 0)
}

// confirm says what is about to happen, and asks. It returns nil only if the user agrees, or has given --yes.
func (c *call) confirm(ctx context.Context, format string, args ...any) error {
	c.tell(format, args...)
	if c.Bool("yes") {
		// A variable that was exported for one run is easily forgotten.
		if !isYesOnCommandLine() {
			prefix := strings.ToUpper(strings.ReplaceAll(c.FullName(), " ", "_"))
			c.tell("Warning: going ahead without asking, because %s_YES is set.", prefix)
		}
		return nil
	}
	if !isTerminal(os.Stdin) {
		return errors.New("nothing was done: add --yes to go ahead without a terminal")
	}

	fmt.Fprint(os.Stderr, "Go ahead? [y/N] ")
	answer := readAnswer(ctx)
	if answer != "y" && answer != "yes" {
		return errors.New("nothing was done")
	}
	return nil
}

func isYesOnCommandLine() bool {
	for _, arg := range os.Args {
		if arg == "-y" || strings.HasPrefix(strings.TrimLeft(arg, "-"), "yes") {
			return true
		}
	}
	return false
}

// readAnswer returns a line from the terminal, in lower case, or nothing if the user presses Ctrl-C.
func readAnswer(ctx context.Context) string {
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // After an error, what was typed so far is the answer.
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer
	case <-ctx.Done():
		return ""
	}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
