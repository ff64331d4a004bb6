package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
	"github.com/tailpost/tailpost/internal/ops/status"
)

// show prints a result as JSON, or for people.
func show[T any](c *call, result T, forPeople func(T)) error {
	if c.Bool("json") {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	forPeople(result)
	return nil
}

// say prints a line of a result.
func (*call) say(format string, args ...any) { fmt.Println(render.Text(fmt.Sprintf(format, args...))) }

// tell prints a line that is not part of the result, so that scripts do not get it.
func (*call) tell(format string, args ...any) {
	fmt.Fprintln(os.Stderr, render.Text(fmt.Sprintf(format, args...)))
}

// tellGaps names the places that a command could not reach, and has it exit with 1 if there are any.
func (c *call) tellGaps(gaps []status.Gap) error {
	for _, line := range status.Describe(gaps) {
		c.tell("Not reached: %s.", line)
	}
	return troubleIf(len(gaps) > 0)
}

// confirm says what is about to happen, and asks.
func (c *call) confirm(ctx context.Context, format string, args ...any) error {
	c.tell(format, args...)
	if c.Bool("yes") {
		if !slices.ContainsFunc(os.Args, func(arg string) bool { return arg == "-y" || strings.HasPrefix(strings.TrimLeft(arg, "-"), "yes") }) {
			c.tell("Warning: going ahead without asking, because %s_YES is set.", strings.ToUpper(strings.ReplaceAll(c.FullName(), " ", "_")))
		}
		return nil
	}
	if !isTerminal(os.Stdin) {
		return errors.New("nothing was done: add --yes to go ahead without a terminal")
	}
	fmt.Fprint(os.Stderr, "Go ahead? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was done")
}

// slowly says, every two seconds, that work is still going on.
func slowly[T any](c *call, doing string, work func() (T, error)) (T, error) {
	return inSteps(c, doing, func(func(float64)) (T, error) { return work() })
}

// inSteps is slowly for work that knows what share of it is done.
func inSteps[T any](c *call, doing string, work func(progress func(float64)) (T, error)) (T, error) {
	done, began := make(chan struct{}), time.Now()
	defer close(done)
	var share atomic.Value
	share.Store("")
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(2 * time.Second):
				c.tell("%s… %s%s", doing, time.Since(began).Round(time.Second), share.Load())
			}
		}
	}()
	return work(func(done float64) { share.Store(fmt.Sprintf(", %.0f%%", 100*done)) })
}

// doInSteps is inSteps for work that has no result.
func (c *call) doInSteps(doing string, work func(progress func(float64)) error) error {
	_, err := inSteps(c, doing, func(progress func(float64)) (struct{}, error) { return struct{}{}, work(progress) })
	return err
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
