// Tailpost relays events from a Postgres outbox to Redis Streams, and lets operators look after them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/tailpost/tailpost/cmd/tailpost/internal/render"
)

const (
	// exitTrouble means that the command did its work, and found that something is wrong.
	exitTrouble = 1
	// exitFailure means that it could not do its work.
	exitFailure = 2
)

// errTrouble ends a command with exitTrouble. The command has itself printed what is wrong.
var errTrouble = errors.New("trouble was found")

func troubleIf(found bool) error {
	if found {
		return errTrouble
	}
	return nil
}

func main() {
	ctx, stopCatching := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// The first signal asks the command to stop. A second one is not caught, and so kills it.
	context.AfterFunc(ctx, stopCatching)

	err := rootCommand().Run(ctx, os.Args)
	if errors.Is(err, errTrouble) {
		os.Exit(exitTrouble)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "tailpost:", render.Lines(shortenLongLines(err.Error())))
		os.Exit(exitFailure)
	}
}

// shortenLongLines cuts the middle out of a line that repeats a huge value. The end stays, because it says what to do.
func shortenLongLines(text string) string {
	const (
		longestLine = 2000
		keptAtEnds  = 400
	)
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		runes := []rune(line)
		if len(runes) > longestLine {
			lines[i] = string(runes[:keptAtEnds]) + " … " + string(runes[len(runes)-keptAtEnds:])
		}
	}
	return strings.Join(lines, "\n")
}

func rootCommand() *cli.Command {
	root := &cli.Command{
		Name:  "tailpost",
		Usage: "relay events from a Postgres outbox to Redis Streams",
		Description: "Your services save events in a Postgres table, the outbox, and Tailpost copies them to Redis.\n\n" +
			"To see it work, run `tailpost demo`. To get local servers for development, run `tailpost dev`.\n" +
			"To use your own servers, set TAILPOST_DATABASE_URL and TAILPOST_REDIS_URL, and then run\n" +
			"`tailpost migrate up` and `tailpost relay`. When something is stuck, start with `tailpost status`.\n\n" +
			"A command exits with 0 if all is well, with 1 if it found a problem, and with 2 if it could not do its work.",
		Version:                         buildVersion(),
		EnableShellCompletion:           true,
		ConfigureShellCompletionCommand: func(completion *cli.Command) { completion.Hidden = false },
		Flags:                           globalFlags(),
		// The library would otherwise print some errors and exit by itself.
		ExitErrHandler: func(context.Context, *cli.Command, error) {},
		Commands: []*cli.Command{
			migrateCommand(),
			relayCommand(),
			pushCommand(),
			demoCommand(),
			devCommand(),
			statusCommand(),
			traceCommand(),
			eventsCommand(),
			waitCommand(),
			doctorCommand(),
			tailCommand(),
			streamCommand(),
			groupCommand(),
			dlqCommand(),
			parkedCommand(),
			emitCommand(),
			timerCommand(),
			replayCommand(),
			backfillCommand(),
			eraseCommand(),
			sourceCommand(),
			versionCommand(),
		},
	}
	applyConventions(root, "TAILPOST_")
	return root
}
