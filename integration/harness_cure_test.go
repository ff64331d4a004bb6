package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/creack/pty"

	"github.com/tailpost/tailpost/internal/consumer/group"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/redisrun"
)

var billingOfOrders = group.Name{Stream: "orders", Group: "billing"}

// A printedCure is one that an operator has been given, and that a test follows.
type printedCure struct {
	*env
	text string
	// consumers are the databases that the operator names with TAILPOST_CONSUMER_DATABASE_URL.
	consumers []*env
	// unrun has the cure's commands that have yet to be run.
	unrun []string
}

// untilCure waits until doctor, or a command that cannot reach some place, gives exactly this cure. The test fails
// unless it goes on to run each of the cure's commands.
func (e *env) untilCure(text string, consumers ...*env) *printedCure {
	e.Helper()
	c := e.awaitCure(text, consumers...)
	e.Cleanup(func() {
		if !e.Failed() && len(c.unrun) > 0 {
			e.T.Errorf("the test has not run %q", c.unrun)
		}
	})
	return c
}

// tryEachCure is for a cure whose commands are alternatives. For each, bringAbout causes the fault on a new stream,
// and returns the cure. That one command must then end the fault, which isCured confirms.
func (e *env) tryEachCure(prefix string, bringAbout func(stream string) string, isCured func(stream string)) {
	e.Helper()
	for i, commands := 0, 1; i < commands; i++ {
		stream := prefix + strings.Repeat("+", i)
		c := e.awaitCure(bringAbout(stream))
		commands = len(c.unrun)
		c.succeed(c.atTerminal(c.unrun[i]))
		isCured(stream)
	}
}

var commandInCure = regexp.MustCompile("`(tailpost [^`]*)`")

func (e *env) awaitCure(text string, consumers ...*env) *printedCure {
	e.Helper()
	c := &printedCure{env: e, text: text, consumers: consumers}
	for _, match := range commandInCure.FindAllStringSubmatch(text, -1) {
		c.unrun = append(c.unrun, match[1])
	}
	c.untilPrinted(true)
	return c
}

// run pastes the command that begins with these words after "tailpost", agrees if it asks, and returns its output.
func (c *printedCure) run(words string) string {
	c.Helper()
	return c.succeed(c.atTerminal(c.take(words)))
}

// take returns a command of the cure, and counts it as run.
func (c *printedCure) take(words string) string {
	c.Helper()
	i := slices.IndexFunc(c.unrun, func(line string) bool { return strings.HasPrefix(line, "tailpost "+words) })
	c.GreaterOrEqual(i, 0, "%q has no command %q left", c.text, words)
	line := c.unrun[i]
	c.unrun = slices.Delete(c.unrun, i, i+1)
	return line
}

// atTerminal prepares a shell in which an operator pastes the line, and answers yes to each question.
func (c *printedCure) atTerminal(line string) *exec.Cmd {
	keyboard, terminal, err := pty.Open()
	c.NoError(err)
	c.Cleanup(func() {
		_ = keyboard.Close()
		_ = terminal.Close()
	})
	_, err = keyboard.WriteString(strings.Repeat("y\n", 10))
	c.NoError(err)

	cmd := c.command("bash", "-c", line)
	cmd.Stdin = terminal
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(shared.binary)+":"+os.Getenv("PATH"))
	var urls []string
	for _, consumer := range c.consumers {
		urls = append(urls, consumer.dbURL)
	}
	if len(urls) > 0 {
		cmd.Env = append(cmd.Env, "TAILPOST_CONSUMER_DATABASE_URL="+strings.Join(urls, " "))
	}
	return cmd
}

// untilGone waits until the cure is no longer given.
func (c *printedCure) untilGone() {
	c.Helper()
	c.untilPrinted(false)
}

// untilGoneAt is untilGone for a cure that has the operator use other URLs.
func (c *printedCure) untilGoneAt(other *env, consumers ...*env) {
	c.Helper()
	moved := printedCure{env: other, text: c.text, consumers: consumers}
	moved.untilGone()
}

func (c *printedCure) untilPrinted(wanted bool) {
	c.Helper()
	var given []string
	defer func() {
		if c.Failed() {
			c.Logf("the cures were %q", given)
		}
	}()
	what := "the cure is " + c.text
	if !wanted {
		what = "the cure is no longer " + c.text
	}
	c.poll(what, 200*time.Millisecond, func() bool {
		given = c.allGiven()
		return slices.Contains(given, c.text) == wanted
	})
}

func (c *printedCure) allGiven() []string {
	servers := status.Servers{DB: c.db, Redis: redisrun.New(c.redis)}
	for _, consumer := range c.consumers {
		servers.Consumers = append(servers.Consumers, consumer.db)
	}
	var given []string
	for _, finding := range servers.Doctor(c.ctx) {
		if finding.Cure != "" {
			given = append(given, finding.Cure)
		}
	}

	// If either of these fails, doctor has given the cure for that.
	servers, err := servers.InNamespace(c.ctx)
	if err != nil {
		return given
	}
	reach, _ := servers.Reach(c.ctx, status.Scope{})
	for _, gap := range reach.Gaps {
		given = append(given, gap.Cure())
	}
	return given
}
